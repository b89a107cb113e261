"""PyTorch's elementwise operators and reductions in ONNX. Operands are cast to the type that PyTorch computes in."""

import math
from typing import Any

import torch

from ._graph import Graph, Value, is_whole, lowers, require, widened

_ON_FLOATS = """acos:Acos acosh:Acosh asin:Asin asinh:Asinh atan:Atan atanh:Atanh ceil:Ceil cos:Cos cosh:Cosh erf:Erf
    exp:Exp floor:Floor hardswish:HardSwish log:Log reciprocal:Reciprocal round:Round sigmoid:Sigmoid sin:Sin sinh:Sinh
    expm1:Expm1 log1p:Log1p sqrt:Sqrt tan:Tan tanh:Tanh"""


def _pairs(table: str) -> list[list[str]]:
    return [pair.split(":") for pair in table.split()]


def _overloads(name: str) -> str:
    return f"{name} {name}.Tensor {name}.Scalar"


def _plain(name: str, operator: str, needs_floats: bool = False) -> None:
    @lowers(_overloads(name))
    def lower(g: Graph, *operands: Any) -> str:
        require(g.dtype.is_floating_point if needs_floats else g.dtype != torch.bool)
        return g.op(operator, *map(g.cast, operands))


def _comparison(name: str, operator: str) -> None:
    @lowers(_overloads(name))
    def lower(g: Graph, left: Value, right: Any) -> str:
        dtype = torch.result_type(*map(_stand_in, (left, right)))
        sides = [g.cast(side, torch.uint8 if dtype == torch.bool else widened(dtype)) for side in (left, right)]
        sides = [g.rounded(side, dtype) for side in sides]
        return g.op("Not", g.op("Equal", *sides)) if operator == "Unequal" else g.op(operator, *sides)


def _logical(name: str, operator: str) -> None:
    lowers(f"logical_{name}")(lambda g, *operands: g.op(operator, *map(g.cast, operands)))
    lowers(_overloads(f"bitwise_{name}"))(
        lambda g, *operands: g.op(operator if g.dtype == torch.bool else f"Bitwise{operator}", *map(g.cast, operands))
    )


def _stand_in(value: Any) -> Any:
    """All that type promotion looks at."""
    if isinstance(value, Value):
        return torch.empty([1] * min(value.rank, 1), dtype=value.declared or value.dtype, device="meta")
    return value if isinstance(value, int | float | complex) else 0 if is_whole(value) else 0.0


for _name, _operator in _pairs(_ON_FLOATS):
    _plain(_name, _operator, needs_floats=True)
for _name, _operator in _pairs("abs:Abs neg:Neg relu:Relu div:Div maximum:Max minimum:Min"):
    _plain(_name, _operator)
for _name, _operator in _pairs("eq:Equal ne:Unequal lt:Less le:LessOrEqual gt:Greater ge:GreaterOrEqual"):
    _comparison(_name, _operator)
for _name, _operator in _pairs("and:And or:Or xor:Xor not:Not"):
    _logical(_name, _operator)


def _sum(g: Graph, operator: str, left: Any, right: Any, alpha: Any) -> str:
    require(g.dtype != torch.bool)
    return g.op(operator, g.cast(left), g.cast(right) if alpha == 1 else g.op("Mul", g.cast(right), g.cast(alpha)))


lowers("add.Tensor add.Scalar")(lambda g, *operands: _sum(g, "Add", *operands))
lowers("sub.Tensor sub.Scalar")(lambda g, *operands: _sum(g, "Sub", *operands))
lowers("mul.Tensor mul.Scalar")(lambda g, *sides: g.op("And" if g.dtype == torch.bool else "Mul", *map(g.cast, sides)))
lowers("rsqrt")(lambda g, x: g.op("Reciprocal", g.op("Sqrt", g.cast(x))))
lowers("silu")(lambda g, x: g.op("Mul", x, g.op("Sigmoid", x)))
lowers("gelu")(lambda g, x, approximate: g.op("Gelu", x, approximate=approximate))
lowers("hardsigmoid")(lambda g, x: g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
lowers("isnan")(lambda g, x: g.op("IsNaN", g.cast(x, x.dtype if x.dtype.is_floating_point else torch.float32)))
lowers("where.self")(lambda g, condition, *sides: g.op("Where", g.cast(condition, torch.bool), *map(g.cast, sides)))


@lowers("sign")
def _sign(g: Graph, x: Value) -> str:
    require(g.dtype.is_signed)
    above, below = (g.convert(g.op(side, x, g.cast(0)), torch.bool, g.dtype) for side in ("Greater", "Less"))
    return g.op("Sub", above, below)


@lowers("fmod.Tensor fmod.Scalar")
def _fmod(g: Graph, x: Any, divisor: Any) -> str:
    return g.op("Mod", g.cast(x), g.cast(divisor), fmod=1)


@lowers("remainder.Tensor remainder.Scalar")
def _remainder(g: Graph, x: Any, divisor: Any) -> str:
    require(not g.dtype.is_floating_point)
    return g.op("Mod", g.cast(x), g.cast(divisor))


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide(g: Graph, x: Any, divisor: Any, mode: str | None) -> str:
    require(mode is None or not g.dtype.is_floating_point)
    x, divisor = g.cast(x), g.cast(divisor)
    return g.op("Div", g.op("Sub", x, g.op("Mod", x, divisor)) if mode == "floor" else x, divisor)


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(g: Graph, base: Any, exponent: Any) -> str:
    require(g.dtype.is_floating_point or exponent == 2)
    return (
        g.op("Pow", g.cast(base), g.cast(exponent)) if g.dtype.is_floating_point else g.op("Mul", *[g.cast(base)] * 2)
    )


@lowers("clamp clamp.Tensor hardtanh")
def _clamp(g: Graph, x: Value, low: Any, high: Any) -> str:
    require(g.dtype != torch.bool)
    raised = g.cast(x) if low is None else g.op("Max", g.cast(x), g.cast(low))
    return raised if high is None else g.op("Min", raised, g.cast(high))


@lowers("_to_copy prims::convert_element_type")
def _convert(g: Graph, x: Value, dtype: torch.dtype | None, *_: Any) -> str:
    # Out of range, PyTorch wraps by way of int64 where ONNX saturates.
    if x.dtype.is_floating_point and g.dtype in (torch.uint8, torch.int8, torch.int16):
        return g.convert(g.cast(x, torch.int64), torch.int64, g.dtype)
    return g.rounded(g.cast(x), dtype) if dtype else g.cast(x)


def _reduce(g: Graph, operator: str, x: Value, axes: Any, keeps: bool, dtype: torch.dtype | None = None) -> str:
    require(x.rank > 0 and 0 not in x.shape and (dtype or g.dtype) != torch.bool)
    axes = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return g.op(operator, g.cast(x, dtype), g.constant([axis % x.rank for axis in axes]), keepdims=int(keeps))


lowers("sum.dim_IntList")(lambda g, x, axes, keeps, _: _reduce(g, "ReduceSum", x, axes, keeps))
lowers("mean.dim")(lambda g, x, axes, keeps, _: _reduce(g, "ReduceMean", x, axes, keeps))
lowers("mean")(lambda g, x, _: _reduce(g, "ReduceMean", x, None, False))
lowers("prod.dim_int")(lambda g, x, axis, keeps, _: _reduce(g, "ReduceProd", x, axis, keeps))
lowers("amax max")(lambda g, x, axes=None, keeps=False: _reduce(g, "ReduceMax", x, axes, keeps))
lowers("amin min")(lambda g, x, axes=None, keeps=False: _reduce(g, "ReduceMin", x, axes, keeps))


@lowers("any any.dim any.dims")
def _any(g: Graph, x: Value, axes: Any = None, keeps: bool = False) -> str:
    require(axes != [])
    truths = Value(g.cast(x, torch.bool), torch.bool, x.shape)
    return g.convert(_reduce(g, "ReduceMax", truths, axes, keeps, torch.int32), torch.int32, g.dtype)


def _position(g: Graph, operator: str, x: Value, axis: int | None, keeps: bool) -> str:
    require(x.rank > 0 and 0 not in x.shape and x.dtype != torch.bool)
    if axis is None:
        return g.reshape(g.op(operator, g.reshape(x, [-1]), axis=0))
    return g.op(operator, x, axis=axis, keepdims=int(keeps))


lowers("argmax")(lambda g, *arguments: _position(g, "ArgMax", *arguments))
lowers("argmin")(lambda g, *arguments: _position(g, "ArgMin", *arguments))
lowers("max.dim")(lambda g, *arguments: (_reduce(g, "ReduceMax", *arguments), _position(g, "ArgMax", *arguments)))
lowers("min.dim")(lambda g, *arguments: (_reduce(g, "ReduceMin", *arguments), _position(g, "ArgMin", *arguments)))


@lowers("cumsum")
def _running_sum(g: Graph, x: Value, axis: int, _: Any) -> str:
    require(x.rank > 0 and g.dtype != torch.bool)
    return g.op("CumSum", g.cast(x), g.constant(axis))


@lowers("var.correction var_mean.correction")
def _variance(g: Graph, x: Value, axes: Any, correction: Any, keeps: bool) -> tuple[str, str]:
    mean = _reduce(g, "ReduceMean", x, axes, True)
    centred = g.op("Sub", x, mean)
    total = _reduce(g, "ReduceSum", Value(g.op("Mul", centred, centred), x.dtype, x.shape), axes, keeps)
    count = g.cast(math.prod(x.shape[axis] for axis in axes or range(x.rank)))
    freedom = g.op("Max", g.op("Sub", count, g.cast(1 if correction is None else correction)), g.cast(0))
    return g.op("Div", total, freedom), g.reshape(mean)


@lowers("topk")
def _top(g: Graph, x: Value, count: Any, axis: int, is_largest: bool, _: bool) -> list[str]:
    require(x.rank > 0 and x.dtype != torch.bool)
    return g.ops(2, "TopK", x, g.size(count), axis=axis, largest=int(is_largest))
