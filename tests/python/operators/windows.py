"""Convolutions, pools and Resize."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from .model import Case, Input, Op, weights

IMAGE, SIGNAL = Input("n", 4, "h", "w"), Input("n", 4, "h")
AUTO_PADS = ["VALID", "SAME_UPPER", "SAME_LOWER"]


def cases() -> Iterator[Case]:
    yield from convolutions()
    yield from transposed_convolutions()
    yield from pools()
    yield from resizes()


def convolutions() -> Iterator[Case]:
    forms: list[dict[str, Any]] = [
        {},
        {"pads": [1, 1, 1, 1], "kernel_shape": [3, 3]},
        {"pads": [0, 2, 3, 1], "strides": [2, 3]},
        {"pads": [4, 4, 4, 4]},
        {"dilations": [2, 3], "pads": [2, 1, 0, 3]},
    ]
    for form, (groups, outputs) in product(forms, [(1, 19), (2, 6), (4, 4), (4, 8)]):
        yield Case(Op("Conv", IMAGE, weights(outputs, 4 // groups, 3, 3), weights(outputs), group=groups, **form))
    for mode, stride in product(AUTO_PADS, [1, 2, 3]):
        yield Case(Op("Conv", IMAGE, weights(5, 4, 2, 3), auto_pad=mode, strides=[stride, stride]), 11)
    for kernel, stride in [((1, 1), 1), ((1, 1), 2), ((1, 7), 1), ((4, 4), 4)]:
        yield Case(Op("Conv", IMAGE, weights(5, 4, *kernel), strides=[stride, stride]))
    yield Case(Op("Conv", IMAGE, Input(3, 4, 3, 3), Input(3)))
    yield Case(Op("Conv", SIGNAL, weights(6, 4, 3), weights(6), pads=[2, 1], strides=[2]))
    yield Case(Op("Conv", SIGNAL, weights(6, 2, 3), dilations=[2], group=2))
    yield Case(Op("Conv", SIGNAL, weights(4, 1, 4), auto_pad="SAME_LOWER", group=4))


def transposed_convolutions() -> Iterator[Case]:
    forms: list[dict[str, Any]] = [
        {},
        {"strides": [2, 2]},
        {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2]},
        {"strides": [4, 4]},
        {"strides": [2, 1], "dilations": [3, 2]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
    ]
    for form, groups in product(forms, [1, 2]):
        yield Case(Op("ConvTranspose", IMAGE, weights(4, 3, 3, 2), weights(3 * groups), group=groups, **form))
    for shape in [[8, 10], [9, 11], [10, 12]]:
        yield Case(Op("ConvTranspose", Input("n", 2, 4, 5), weights(2, 3, 3, 3), strides=[2, 2], output_shape=shape))
    yield Case(Op("ConvTranspose", SIGNAL, weights(4, 2, 4), strides=[2], pads=[1, 1]), 11)


def pools() -> Iterator[Case]:
    forms: list[dict[str, Any]] = [
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [3, 2], "pads": [0, 0, 2, 1]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [2, 3], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 1, 1, 1]},
        *({"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": mode} for mode in AUTO_PADS),
    ]
    for form in forms:
        yield Case(Op("MaxPool", IMAGE, **form))
        for counted in [0, 1]:
            yield Case(Op("AveragePool", IMAGE, count_include_pad=counted, **form))
    for name in ["MaxPool", "AveragePool"]:
        yield Case(Op(name, SIGNAL, kernel_shape=[3], strides=[2], pads=[1, 0]), 11)
    yield Case(Op("MaxPool", Input("n", 2, "h", "w", dtype=np.uint8, low=0, high=256), kernel_shape=[2, 2]))
    for name, x in product(["GlobalAveragePool", "GlobalMaxPool"], [SIGNAL, IMAGE, Input("n", 2, 3, "s", 2)]):
        yield Case(Op(name, x))


def resizes() -> Iterator[Case]:
    def sized(height: int, width: int, **form: Any) -> Op:
        return Op("Resize", IMAGE, None, None, [height, width], axes=[2, 3], **form)

    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for mode, transform in product(["nearest", "linear", "cubic"], transforms):
        form: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transform}
        yield Case(Op("Resize", IMAGE, None, [1, 1, 2.0, 0.75], **form))
        yield Case(sized(1, 16, **form))
    for rounding in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]:
        form = {"nearest_mode": rounding, "coordinate_transformation_mode": "asymmetric"}
        yield Case(Op("Resize", IMAGE, None, [1, 1, 2.0, 4.0], **form), 13)
    unused = np.zeros(0, np.float32)
    yield Case(Op("Resize", IMAGE, unused, [1, 1, 2.0, 3.0], coordinate_transformation_mode="tf_half_pixel_for_nn"), 11)
    yield Case(Op("Resize", Input(1, 2, "h", "w"), unused, unused, [1, 2, 5, 20], mode="linear"), 11)
    yield Case(Op("Resize", IMAGE, None, [1, 1, 1.7, 0.6], mode="linear"), free=False)
    yield Case(Op("Resize", SIGNAL, None, [1, 1, 2.5], mode="linear"))
    yield Case(Op("Resize", Input("n", 2, 3, "s", "t"), None, [1, 1, 2.0, 2.0, 2.0], mode="linear"))
    yield Case(Op("Resize", Input("s", "t", dtype=np.int32), None, [2.0, 3.0]))
    yield Case(sized(16, 5, mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1))
    for policy in ["not_larger", "not_smaller"]:
        yield Case(sized(16, 16, mode="linear", keep_aspect_ratio_policy=policy), free=False)
