"""Reductions, running sums and normalisations."""

from collections.abc import Iterator
from itertools import product
from math import inf

import numpy as np

from .model import Case, Input, Op, weights


def cases() -> Iterator[Case]:
    yield from reductions()
    yield from normalisations()


def reductions() -> Iterator[Case]:
    for kind in "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp".split():
        name, x = f"Reduce{kind}", Input("n", 3, "s", low=0.5 if kind == "LogSum" else -1.5, high=1.5)
        yield Case(Op(name, x, axes=[1]), 11)
        yield Case(Op(name, x, [-1, 0], keepdims=0))
        yield Case(Op(name, x, keepdims=0))
    yield Case(Op("ReduceSum", Input("n", 3), noop_with_empty_axes=1), 13)
    yield Case(Op("ReduceSum", Input("n", 0, 3), [1]))
    yield Case(Op("ReduceLogSumExp", Input("s", 7, low=500, high=510), [1]), title="ReduceLogSumExp of large values")
    for kind, dtype in product("Sum Mean Max Min Prod L1".split(), [np.int32, np.int64]):
        yield Case(Op(f"Reduce{kind}", Input("s", 5, dtype=dtype, low=-9, high=9), [1]))
    for name in ["ReduceMax", "ReduceMin"]:
        yield Case(Op(name, Input("s", 2, dtype=bool), [1]))
    for name, axis, last in product(["ArgMax", "ArgMin"], [0, -1], [0, 1]):
        yield Case(Op(name, Input("s", 3, "t", among=[-1, 0, 2]), axis=axis, keepdims=last, select_last_index=last))
    yield Case(Op("ArgMax", Input("s", 4, dtype=np.int32)), 11)
    for axis, exclusive, reverse in product([0, -1], [0, 1], [0, 1]):
        yield Case(Op("CumSum", Input("s", "t"), axis, exclusive=exclusive, reverse=reverse))
    yield Case(Op("CumSum", Input("n", "s", dtype=np.int64), np.int32(1)), 11)


def normalisations() -> Iterator[Case]:
    for name, opset in product(["Softmax", "LogSoftmax", "Hardmax"], [11, 13]):
        yield Case(Op(name, Input("n", 3, "s")), opset)
        for axis in [0, 1, -1]:
            yield Case(Op(name, Input("n", 3, "s"), axis=axis), opset)
    yield Case(Op("Softmax", Input("s", 40, among=[-inf, 0, 1, 1000])), title="Softmax of extremes")
    scale, shift, mean, variance = weights(6), weights(6, low=0), weights(6, high=0), weights(6, low=0.1)
    for x in [Input("n", 6, "s"), Input("n", 6, "h", "w"), Input("n", 6, 2, 3, "t")]:
        yield Case(Op("BatchNormalization", x, scale, shift, mean, variance, epsilon=0.01), 15)
        yield Case(Op("InstanceNormalization", x, scale, shift))
        yield Case(Op("GroupNormalization", x, scale, shift, num_groups=3, epsilon=0.01))
    yield Case(Op("BatchNormalization", Input("n", 6), scale, shift, mean, variance, momentum=0.8), 11)
    x = Input("n", "s", 4, 6)
    yield Case(Op("LayerNormalization", x, scale), 17)
    yield Case(Op("LayerNormalization", x, scale, shift, epsilon=0.1, outputs=3))
    yield Case(Op("LayerNormalization", x, weights(4, 6), Input(4, 6), axis=2, stash_type=1))
    yield Case(Op("RMSNormalization", x, scale), 23)
    yield Case(Op("RMSNormalization", x, weights(4, 6), axis=-2, epsilon=0.1), 23)
    for axis, p in product([1, -1], [1, 2]):
        yield Case(Op("LpNormalization", Input("s", 2, 3, among=[0, 0, 1, -2]), axis=axis, p=p))
    yield Case(Op("LRN", Input("n", 7, "s", "t"), size=3))
    yield Case(Op("LRN", Input("n", 7, "s", "t"), size=5, alpha=0.3, beta=0.6, bias=2.0))
