"""Arithmetic, comparison, logic, casts and activations."""

from collections.abc import Iterator
from itertools import product
from math import inf, nan
from typing import Any

import numpy as np
from onnx import helper

from .model import Case, Input, Op, weights


def cases() -> Iterator[Case]:
    yield from unary()
    yield from activations()
    yield from binary()
    yield from powers()
    yield from casts()


def unary() -> Iterator[Case]:
    for name in "Abs Neg Floor Ceil Exp Sin Cos Tanh Erf Sinh Cosh Asinh Sign Identity".split():
        yield Case(Op(name, Input("n", 37)), 13)
    for name in "Sqrt Log Reciprocal Acosh".split():
        yield Case(Op(name, Input("n", 37, low=1, high=50)), 11)
    for name in "Tan Atanh".split():
        yield Case(Op(name, Input("n", 37, low=-0.99, high=0.99)))
    for name in "Sinh Asinh Atanh".split():
        yield Case(Op(name, Input("s", low=-1e-4, high=1e-4)), title=f"{name} near zero")
    for name, dtype in product(["Abs", "Neg", "Sign"], [np.int32, np.int64]):
        yield Case(Op(name, Input("s", 3, dtype=dtype)))
    yield Case(Op("Round", Input("s", 9, among=[-2.5, -1.5, -0.5, 0.4, 0.5, 1.5, 2.5, 2.6])))
    yield Case(Op("Not", Input("s", dtype=bool)))
    yield Case(Op("BitwiseNot", Input("s", dtype=np.int32, low=-99, high=99)))
    special = Input("s", 9, among=[-inf, inf, nan, 0, 1])
    yield Case(Op("IsNaN", special))
    for negative, positive in product([0, 1], repeat=2):
        yield Case(Op("IsInf", special, detect_negative=negative, detect_positive=positive))


def activations() -> Iterator[Case]:
    x = Input("n", 3, 13, low=-6, high=6)
    plain = (
        "Relu Sigmoid HardSwish HardSigmoid LeakyRelu Elu Selu Celu Softplus Softsign Mish Gelu ThresholdedRelu Shrink"
    )
    for name in plain.split():
        yield Case(Op(name, x))
    for name in "LeakyRelu Elu Celu ThresholdedRelu".split():
        yield Case(Op(name, x, alpha=1.7), 12)
    yield Case(Op("Swish", x), 24)
    yield Case(Op("Swish", x, alpha=1.702), 24)
    yield Case(Op("HardSigmoid", x, alpha=1 / 6, beta=0.4))
    yield Case(Op("Selu", x, alpha=2.0, gamma=3.0))
    yield Case(Op("Shrink", x, bias=0.3, lambd=1.5))
    yield Case(Op("Gelu", x, approximate="tanh"))
    yield Case(Op("Softplus", Input("s", 9, low=-200, high=200)), title="Softplus of large values")
    for slope in [weights(1), weights(3, 1), Input(13)]:
        yield Case(Op("PRelu", x, slope))
    for bounds in [(), (0.0,), (None, 1.0), (0.0, 6.0), (2.0, -1.0), (Input(high=0), Input(low=0))]:
        yield Case(Op("Clip", x, *bounds), 11)
    yield Case(Op("Clip", Input("s", dtype=np.int64), -1, 1))
    yield Case(Op("Dropout", x, ratio=0.3), 11)
    yield Case(Op("Dropout", x, 0.3, False, outputs=2))


def binary() -> Iterator[Case]:
    shapes: list[Any] = [(("n", 3, "s"), ("n", 3, "s")), (("n", 1, "s"), (3, 1)), ((), ("s", 2)), ((0, 3), (1, 3))]
    for name, (left, right) in product(["Add", "Sub", "Mul", "Div"], shapes):
        yield Case(Op(name, Input(*left), Input(*right, low=0.5)), 14)
    divisors: list[float] = [-7, -2, 1, 3, 5]
    for name, dtype in product(["Add", "Sub", "Mul", "Div", "Mod"], [np.int32, np.int64, np.float64]):
        fmod: dict[str, Any] = {"fmod": 1} if name == "Mod" and dtype == np.float64 else {}
        yield Case(
            Op(name, Input("s", 4, dtype=dtype, low=-30, high=30), Input(4, dtype=dtype, among=divisors), **fmod)
        )
    for dtype in [np.float32, np.int32]:
        yield Case(
            Op("Mod", Input("s", 4, dtype=dtype, low=-30, high=30), Input(4, dtype=dtype, among=divisors), fmod=1)
        )
    for name in ["Add", "Mul", "Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        yield Case(Op(name, Input("s", 4, dtype=np.uint8, low=0, high=256), Input(4, dtype=np.uint8, low=1, high=256)))
    for name in ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]:
        yield Case(Op(name, Input("s", 7, among=[0, 1, 2, nan]), Input(7, among=[0, 1, 2])))
        yield Case(Op(name, Input("s", 1, dtype=np.int64), Input("t", dtype=np.int64)))
    for name in ["And", "Or", "Xor", "Equal"]:
        yield Case(Op(name, Input("s", 1, dtype=bool), Input("t", dtype=bool)))
    for name, count in product(["Sum", "Mean", "Min", "Max"], [1, 3]):
        yield Case(Op(name, *[Input("n", 1, 4), Input(3, 1), Input(4)][:count]))
    yield Case(Op("Max", Input("s", dtype=np.int64), 0))
    yield Case(Op("Where", Input("s", 1, dtype=bool), Input("n", 1, 4), -1.5))
    yield Case(Op("Where", Input("s", dtype=bool), 7, Input("s", dtype=np.int64)))


def powers() -> Iterator[Case]:
    for exponent in [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, -1.0, -2.0, 2, [[[2.0]]]]:
        yield Case(Op("Pow", Input("s", 3), exponent))
    yield Case(Op("Pow", Input("s", 3, low=0), 0.5), 11)
    yield Case(Op("Pow", Input("s", 3, low=0.1), Input(3)))
    yield Case(Op("Pow", Input("s", 3, dtype=np.int64), 2))
    for exponent in [0.5, 5.0]:
        yield Case(Op("Pow", Input("s", 3, dtype=np.int64, low=0, high=99), exponent))
    yield Case(Op("Pow", Input("s", 9, dtype=np.int64), Input(9, dtype=np.int64, low=0, high=20)))


def casts() -> Iterator[Case]:
    dtypes = [np.dtype(name) for name in "bool uint8 int8 int16 uint32 int32 int64 float32 float64".split()]
    for source, target in product([np.dtype(np.float32), np.dtype(np.int64)], dtypes):
        x = Input("s", 3, dtype=source, low=0 if target.kind == "u" else -100, high=100)
        yield Case(Op("Cast", x, to=helper.np_dtype_to_tensor_dtype(target)))
    for source in dtypes[:6]:
        yield Case(Op("CastLike", Input("s", 3, dtype=source, low=0, high=100), 1.0))
    half = weights(3).astype(np.float16)
    yield Case(Op("Add", Input("s", 3), Op("CastLike", half, 1.0)), title="weights stored as f16")
