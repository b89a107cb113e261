"""Operators that move, select or generate elements."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .model import Case, Input, Op, weights

LAST, FIRST = 2**63 - 1, -(2**63)


def cases() -> Iterator[Case]:
    yield from reshapes()
    yield from slices()
    yield from pads()
    yield from gathers()
    yield from scatters()
    yield from generated()


def reshapes() -> Iterator[Case]:
    x = Input("n", 4, "s", 6)
    for shape in [[-1], [0, -1], [0, 0, -1, 2, 3], [-1, 24], [0, 4, 0, 1, 6]]:
        yield Case(Op("Reshape", x, shape), 11)
    yield Case(Op("Reshape", Input(0, 3, 4), [3, 4, 0], allowzero=1))
    yield Case(Op("Reshape", Input(1, 1), np.zeros(0, np.int64)))
    for axis in [0, 1, 3, 4, -1]:
        yield Case(Op("Flatten", x, axis=axis))
    yield Case(Op("Transpose", x))
    for permutation in [[0, 2, 1, 3], [0, 2, 3, 1], [3, 0, 1, 2]]:
        yield Case(Op("Transpose", x, perm=permutation))
    yield Case(Op("Squeeze", Input(1, "s", 1, 3)))
    yield Case(Op("Squeeze", Input(1, "s", 1, 3), axes=[-2]), 11)
    yield Case(Op("Squeeze", Input(1, "s", 1, 3), [2, 0]))
    yield Case(Op("Unsqueeze", Input("s", 3), axes=[3, 0]), 11)
    yield Case(Op("Unsqueeze", Input("s", 3), [-1, 1]))
    for shape in [[1], [2, 1, 1, 5], [4, 1, 1]]:
        yield Case(Op("Expand", Input(4, "s", 1), shape))
    for repeats in [[1, 1, 1], [2, 1, 3], [1, 4, 2], [0, 1, 1]]:
        yield Case(Op("Tile", Input("s", 1, 3), repeats))
    yield Case(Op("Concat", Input("n", 2), axis=0))
    yield Case(Op("Concat", Input("n", "s", 3), Input("n", "t", 3), Input("n", 0, 3), axis=1))
    yield Case(Op("Concat", Input("n", 3, dtype=np.int64), Input("n", 18, dtype=np.int64), axis=-1), 11)
    for mode, block in product(["DCR", "CRD"], [2, 3]):
        yield Case(Op("DepthToSpace", Input("n", 36, "s", "t"), blocksize=block, mode=mode))
    yield Case(Op("SpaceToDepth", Input("n", 3, 4, 6), blocksize=2))


def slices() -> Iterator[Case]:
    forward = [
        (0, 1),
        (1, LAST),
        (0, -1),
        (-1, LAST),
        (2, 8),
        (-8, -2),
        (-8, LAST),
        (0, 8),
        (8, LAST),
        (4, 2),
        (FIRST, 3),
    ]
    for (start, end), step in product(forward, [1, 3]):
        yield Case(Op("Slice", Input(2, "s"), [start], [end], [-1], [step]))
    for (start, end), step in product([(-1, FIRST), (LAST, 0), (8, 1), (-2, -8), (3, -1), (0, FIRST)], [-1, -2]):
        yield Case(Op("Slice", Input("s", 2), [start], [end], [0], [step]))
    yield Case(Op("Slice", Input("h", "w", 3), [1, 2], [5, -1]), 11)
    yield Case(Op("Slice", Input("h", "w", 3), *(np.array(part, np.int32) for part in ([1, 0], [3, 99], [2, 0]))))
    yield Case(Op("Split", Input("n", 6), outputs=3, axis=1), 11)
    yield Case(Op("Split", Input("n", 6), outputs=2, axis=-1, split=[2, 4]), 11)
    yield Case(Op("Split", Input(6, "n"), [1, 0, 5], outputs=3), 13)
    yield Case(Op("Split", Input("s", 2), outputs=3, num_outputs=3))


def pads() -> Iterator[Case]:
    x = Input("n", 2, "h", "w")
    for mode in ["constant", "reflect", "edge", "wrap"]:
        yield Case(Op("Pad", x, [0, 0, 1, 2, 0, 0, 3, 0], mode=mode))
        yield Case(Op("Pad", x, [4, 1], None, [-2], mode=mode))
        yield Case(Op("Pad", x, [0, 0, -1, 2, 0, 0, 2, -2], mode=mode))
    yield Case(Op("Pad", x, [1, 0, 0, 1, 0, 2, 0, 1], 1.5), 11)
    yield Case(Op("Pad", Input(3, "s"), [-4, 0, 2, 0], 1.5))
    yield Case(Op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], Input()))
    yield Case(Op("Pad", Input("s", dtype=np.int64), [2, 1], -7))


def indices(*shape: int | str, below: int, dtype: Any = np.int64) -> Input:
    return Input(*shape, dtype=dtype, low=-below, high=below)


def gathers() -> Iterator[Case]:
    x = Input("s", 4, "t")
    chosen = [0, -1, [2], [[0, -3], [1, 1]], indices(below=3), indices("n", 5, below=3, dtype=np.int32)]
    for axis, index in product([0, 1, -1], chosen):
        yield Case(Op("Gather", x, index, axis=axis))
    yield Case(Op("Gather", weights(50, 24), indices("n", "s", below=50)), 11)
    yield Case(Op("Gather", Input("s", dtype=bool), indices(0, below=3)))
    for axis in [0, 1, -1]:
        yield Case(Op("GatherElements", x, indices("s", 4, "t", below=3), axis=axis))
        yield Case(Op("GatherElements", x, indices(2, 3, 1, below=3, dtype=np.int32), axis=axis), 11)
    for depth in [1, 2, 3]:
        yield Case(Op("GatherND", x, indices("n", 2, depth, below=3)))
    yield Case(Op("GatherND", x, indices(2, below=3)), 11)
    yield Case(Op("GatherND", x, indices("s", 6, 1, below=3), batch_dims=1))
    yield Case(Op("GatherND", x, indices("s", 4, 1, below=3), batch_dims=2))


def scatters() -> Iterator[Case]:
    yield Case(Op("ScatterND", Input(5, "s"), [[3], [-5]], Input(2, "s")), 11)
    yield Case(Op("ScatterND", Input(3, 4), [[[0, 1], [2, -1]]], Input(1, 2), reduction="none"))
    every_other = Op("Unsqueeze", Op("Range", 1, 3000, 2), [1])
    yield Case(Op("ScatterND", Input(3000), every_other, Input(1500)))
    for axis in [0, -1]:
        yield Case(Op("ScatterElements", Input("h", "w"), [[1, 0, 2], [0, -1, 1]], Input(2, 3), axis=axis), free=False)


def generated() -> Iterator[Case]:
    x = Input("n", 3, "s")
    ranges: list[dict[str, Any]] = [{}, {"start": 1}, {"end": -1}, {"start": -9, "end": 9}, {"start": 2, "end": 1}]
    for bounds in ranges:
        yield Case(Op("Shape", x, **bounds))
    yield Case(Op("Size", x))
    yield Case(Op("ConstantOfShape", Op("Shape", x)))
    for element in [TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL, TensorProto.DOUBLE, TensorProto.UINT8]:
        value = helper.make_tensor("value", element, [1], [1])
        yield Case(Op("ConstantOfShape", Op("Shape", x), value=value), title=f"ConstantOfShape of type {element}")
    typed = helper.make_tensor("value", TensorProto.FLOAT, [2], [1.5, -2])
    values: list[dict[str, Any]] = [{"value": typed}, {"value_float": 1.5}, {"value_floats": [1.0, 2.0]}]
    for form in [*values, {"value_int": 3}, {"value_ints": [3, -4]}]:
        yield Case(Op("Mul", Input("s", 2), Op("CastLike", Op("Constant", **form), 1.0)))
    length = Op("Size", Input("s"))
    for limits in [(0, length, 1), (7, length, 2), (length, 0, -3), (3, -4, -2), (0.5, 3.2, 0.25)]:
        yield Case(Op("Range", *limits), 11)
    yield Case(Op("Range", 0.0, Op("CastLike", length, 1.0), 1.0))
    for axis in [0, 1, -1]:
        yield Case(Op("OneHot", indices("n", "s", below=6), 4, [-1.0, 2.0], axis=axis))
    for upper, offset in product([0, 1], [None, -2, indices(below=3)]):
        yield Case(Op("Trilu", Input("n", "s", "t"), offset, upper=upper))
    yield Case(Op("EyeLike", Input("s", "t")))
    yield Case(Op("EyeLike", Input("s", "t"), k=-1, dtype=TensorProto.INT64))
