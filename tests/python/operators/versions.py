"""The forms of old opsets, functions that a model defines, and sparse constants."""

from collections.abc import Iterator

import numpy as np
from onnx import helper, numpy_helper, parser

from .model import Case, Input, Op, weights

IMAGE = Input("n", 2, "h", "w")

FUNCTIONS = [
    parser.parse_function(f'<domain: "local", opset_import: ["": 21, "local": 1]{overload}> {text}')
    for overload, text in [
        ("", "Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }"),
        (', overload: "negated"', "Leak (x) => (y) { t = Neg (x) y = local.Leak <slope = 0.5> (t) }"),
        ("", "Twice <by> (x) => (y, t) { t = local.Leak <slope: float = @by> (x) y = local.Leak (t) }"),
        ("", "Bound (x, low, high) => (y) { y = Clip (x, low, high) }"),
        (
            "",
            """Choose <which> (x) => (y) {
                c = Constant <value_int: int = @which> ()
                b = Cast <to = 9> (c)
                y = If (b) <
                    then_branch = yes () => (t) { t = local.Leak (x) },
                    else_branch = no () => (t) { t = Abs (x) }
                >
            }""",
        ),
    ]
]


def cases() -> Iterator[Case]:
    yield from old_forms()
    yield from retired()
    yield from functions()
    values = numpy_helper.from_array(weights(3))
    for places in [[1, 2, 5], [[0, 1], [1, 0], [1, 2]]]:
        sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(places)), [2, 3])
        added = Op("Add", Input("n", 2, 3), Op("Constant", sparse_value=sparse))
        yield Case(added, title=f"a sparse Constant at {places}")


def retired() -> Iterator[Case]:
    for name in ["Affine", "ParametricSoftplus", "ScaledTanh"]:
        yield Case(Op(name, IMAGE, alpha=1.5, beta=0.75), 9)
    yield Case(Op("Scale", IMAGE, scale=2.5), 9)
    yield Case(Op("ImageScaler", IMAGE, scale=0.5, bias=[1.0, -2.0]), 9)
    yield Case(Op("Crop", Input("n", 2, 6, 7), border=[1, 2, 3, 0]), 9)
    yield Case(Op("Crop", Input("n", 2, 6, 7), border=[2, 1, 0, 0], scale=[3, 4]), 9)
    yield Case(Op("DynamicSlice", IMAGE, np.array([1]), np.array([1000]), np.array([2])), 9)


def old_forms() -> Iterator[Case]:
    yield Case(Op("Slice", IMAGE, starts=[1, -4], ends=[1000, -1], axes=[2, 3]), 9)
    yield Case(Op("Slice", Input(4, "s"), starts=[1], ends=[3]), 7)
    yield Case(Op("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, 3, -1], value=1.5), 7)
    yield Case(Op("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, 3, 1], mode="reflect"), 10)
    yield Case(Op("Clip", IMAGE, min=-1.0, max=0.5), 7)
    yield Case(Op("Clip", IMAGE, min=0.0), 10)
    for mode in ["nearest", "linear"]:
        yield Case(Op("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode), 7)
        yield Case(Op("Upsample", IMAGE, [1, 1, 3.0, 2.0], mode=mode), 9)
        yield Case(Op("Resize", IMAGE, [1, 1, 0.75, 2.5], mode=mode), 10)
    for shape, spatial in [((2,), 1), ((2, 3), 0)]:
        statistics = [weights(*shape), weights(*shape, low=0), weights(*shape, high=0), weights(*shape, low=0.1)]
        yield Case(Op("BatchNormalization", Input("n", 2, 3), *statistics, spatial=spatial), 7)
    yield Case(Op("Dropout", IMAGE, ratio=0.3), 7)
    yield Case(Op("Softmax", IMAGE, axis=2), 7)
    yield Case(Op("Gemm", Input("n", 3), weights(4, 3), weights(4), transB=1), 7)
    yield Case(Op("Split", IMAGE, axis=1, split=[1, 1], outputs=2), 7)
    yield Case(Op("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 1, 1, 1]), 7)
    yield Case(Op("TopK", Input("n", 9), k=3, outputs=2), 9)


def functions() -> Iterator[Case]:
    x = Input("n", 5)
    calls = [
        Op("Leak", Op("Leak", x, domain="local"), domain="local", slope=2.0),
        Op("Leak", x, domain="local", overload="negated"),
        Op("Twice", x, domain="local", by=3.0, outputs=2),
        Op("Bound", x, None, 1.0, domain="local"),
        Op("Bound", x, -1.0, domain="local"),
        Op("Choose", Op("Choose", x, domain="local", which=1), domain="local", which=1),
    ]
    for call in calls:
        yield Case(call, functions=FUNCTIONS)
