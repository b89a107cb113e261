"""An ONNX graph that grows from PyTorch's nodes, and the table of how each operator is spelled in it."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .._ort_types import number_of
from . import _protobuf

Lowering: TypeAlias = Callable[..., Any]

LOWERINGS: dict[Any, Lowering] = {}
DTYPES = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
DTYPES |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_ON_REALS = {"ToFloat": "Identity", "OpaqueUnaryFn_sqrt": "Sqrt", "Add": "Add", "Mul": "Mul"}
_ON_REALS |= {"FloatTrueDiv": "Div", "IntTrueDiv": "Div", "Pow": "Pow", "FloatPow": "Pow"}


class NoForm(Exception):
    """This use of an operator is left to PyTorch."""


def require(holds: object) -> None:
    if not holds:
        raise NoForm


def lowers(names: str) -> Callable[[Lowering], Lowering]:
    """The function gets a `Graph`, and then every argument of the operator in its schema's order.

    It returns the name of the result, or a tuple of them, in which those that it lacks are `None` or left off the end.
    """

    def register(lowering: Lowering) -> Lowering:
        for name in names.split():
            space, _, rest = name.rpartition("::")
            packet, _, overload = rest.partition(".")
            found = getattr(getattr(getattr(torch.ops, space or "aten"), packet, None), overload or "default", None)
            # Releases of PyTorch differ in what they have.
            if found is not None:
                LOWERINGS[found] = lowering
        return lowering

    return register


def element(dtype: torch.dtype) -> int:
    return number_of(str(dtype).removeprefix("torch."))


def widened(dtype: torch.dtype) -> torch.dtype:
    """16-bit floats are `float32` inside a graph, and are rounded where the model casts and where they leave."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def is_whole(number: Any) -> bool:
    return isinstance(number, int) or (not isinstance(number, float) and bool(number.is_integer))


def formula(size: Any) -> Any:
    """A size as an `int`, or as a sympy expression, which can be compared without adding a guard."""
    size = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(size) if getattr(size, "is_number", False) else size


@dataclass(frozen=True)
class Value:
    name: str
    dtype: torch.dtype
    shape: tuple[Any, ...]
    # Its type in PyTorch, which may be narrower.
    declared: torch.dtype | None = None

    @staticmethod
    def like(name: str, fake: Any) -> "Value":
        return Value(name, widened(fake.dtype), tuple(map(formula, fake.shape)), fake.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)


class Graph:
    """While a node is lowered, `shape` and `dtype` are those of its first result, and `arguments` are its own."""

    def __init__(self, symbols: Mapping[Any, object]) -> None:
        self.nodes: list[bytes] = []
        self.constants: list[bytes] = []
        self.inputs: dict[str, tuple[int, list[int | str]]] = {}
        # The free sizes that no input has as an extent. Each comes as an empty input of shape [size, 0].
        self.carried: dict[str, Any] = {}
        self.shape: tuple[Any, ...] = ()
        self.dtype = torch.float32
        self.arguments: dict[str, Any] = {}
        self._symbols, self._origin, self._count = symbols, "input", 0
        self._sizes: dict[Any, str] = {}

    def add_inputs(self, inputs: Mapping[str, tuple[Any, Sequence[int]]]) -> list[Value]:
        """Each is a fake tensor, and the order in which its axes will be given."""
        shapes = {name: [formula(fake.shape[axis]) for axis in order] for name, (fake, order) in inputs.items()}
        for name, shape in shapes.items():
            self.inputs[name] = element(inputs[name][0].dtype), [s if isinstance(s, int) else str(s) for s in shape]
            for axis, size in enumerate(shape):
                if size in self._symbols and size not in self._sizes:
                    self._sizes[size] = self.op("Shape", name, start=axis, end=axis + 1)
        values = []
        for (name, (fake, order)), shape in zip(inputs.items(), shapes.values(), strict=True):
            # An extent such as 2*n has a name of its own so far.
            if not all(isinstance(size, int) or size in self._symbols for size in shape):
                name = self.reshape(name, shape)
            name = self.transpose(name, [order.index(axis) for axis in range(len(order))])
            name = self.convert(name, fake.dtype, widened(fake.dtype))
            values.append(Value.like(name, fake))
        return values

    def lower(self, node: Node, values: Mapping[Node, Any]) -> Any:
        """A `Value`, or a list of them and `None`s. `values` holds those of the node's tensors."""
        if node.target is operator.getitem:
            return values[node.args[0]][node.args[1]]
        fakes = node.meta["val"] if isinstance(node.meta["val"], list | tuple) else [node.meta["val"]]
        self._origin, self.dtype, self.shape = node.name, widened(fakes[0].dtype), tuple(map(formula, fakes[0].shape))
        given, named = map_arg((node.args, node.kwargs), lambda one: values[one] if one in values else _number(one))
        self.arguments = {
            parameter.name: given[at] if at < len(given) else named.get(parameter.name, parameter.default_value)
            for at, parameter in enumerate(node.target._schema.arguments)
        }
        names = LOWERINGS[node.target](self, *self.arguments.values())
        names = [*([names] if isinstance(names, str) else names), *[None] * len(fakes)]
        results = [Value.like(name, fake) if name else None for name, fake in zip(names, fakes, strict=False)]
        return results if fakes is node.meta["val"] else results[0]

    def op(self, operator: str, *inputs: Value | str, **attributes: Any) -> str:
        return self.ops(1, operator, *inputs, **attributes)[0]

    def ops(self, results: int, operator: str, *inputs: Value | str, **attributes: Any) -> list[str]:
        for value in attributes.values():
            require(
                all(isinstance(part, int | float | str) for part in (value if isinstance(value, list) else [value]))
            )
        outputs = [self._fresh() for _ in range(results)]
        names = [value.name if isinstance(value, Value) else value for value in inputs]
        self.nodes.append(_protobuf.node(outputs[0], operator, names, outputs, attributes))
        return outputs

    def constant(self, value: Any, dtype: torch.dtype = torch.int64) -> str:
        numbers = np.asarray(value)
        require(numbers.dtype.kind in "biuf")
        with np.errstate(over="ignore", invalid="ignore"):
            array = numbers.astype(str(dtype).removeprefix("torch."))
        require(dtype.is_floating_point or dtype == torch.bool or np.array_equal(array, numbers))
        self.constants.append(_protobuf.tensor(name := self._fresh(), element(dtype), array.shape, array.tobytes()))
        return name

    def cast(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """A tensor, a number or a size, as a tensor of `dtype`, which by default is the result's."""
        dtype = dtype or self.dtype
        if isinstance(value, Value):
            return self.convert(value.name, value.dtype, dtype)
        if isinstance(value, int | float | complex):
            return self.constant(value, dtype)
        if not value.is_integer:
            return self.convert(self._real(value), torch.float64, dtype)
        return self.convert(self.op("Squeeze", self.size(value), self.constant([0])), torch.int64, dtype)

    def convert(self, name: str, source: torch.dtype, dtype: torch.dtype) -> str:
        return name if source == dtype else self.op("Cast", name, to=element(dtype))

    def rounded(self, name: str, dtype: torch.dtype) -> str:
        return self.convert(self.convert(name, widened(dtype), dtype), dtype, widened(dtype))

    def reshape(self, value: Value | str, shape: Sequence[Any] | None = None) -> str:
        return self.op("Reshape", value, self.sizes(self.shape if shape is None else shape), allowzero=1)

    def expand(self, value: Value | str, shape: Sequence[Any] | None = None) -> str:
        return self.op("Expand", value, self.sizes(self.shape if shape is None else shape))

    def transpose(self, name: str, order: Sequence[int]) -> str:
        return name if list(order) == sorted(order) else self.op("Transpose", name, perm=list(order))

    def sizes(self, sizes: Sequence[Any]) -> str:
        if all(isinstance(formula(size), int) for size in sizes):
            return self.constant(np.array([*map(formula, sizes)], np.int64))
        return self.op("Concat", *map(self.size, sizes), axis=0)

    def size(self, size: Any) -> str:
        """A list of one."""
        size = formula(size)
        if size not in self._sizes:
            self._sizes[size] = self._evaluate(size)
        return self._sizes[size]

    def _evaluate(self, size: Any) -> str:
        if isinstance(size, int):
            return self.constant([size])
        if size in self._symbols:
            self.inputs[name := f"size_{size}"] = element(torch.uint8), [str(size), 0]
            self.carried[name] = size
            return self.op("Shape", name, start=0, end=1)
        require(getattr(size, "is_integer", False) and size.args)
        kind, parts = type(size).__name__, [*map(self.size, size.args)]
        if kind in ("Pow", "PowByNatural") and size.args[1] in range(1, 9):
            kind, parts = "Mul", parts[:1] * int(size.args[1])
        if kind in ("FloorDiv", "CleanDiv"):
            # ONNX's division rounds towards zero.
            if not (size.args[0].is_nonnegative and size.args[1].is_nonnegative):
                parts[0] = self.op("Sub", parts[0], self.op("Mod", *parts))
            kind = "Div"
        kind = {"PythonMod": "Mod"}.get(kind, kind)
        require(kind in ("Add", "Mul", "Div", "Mod", "Max", "Min"))
        return functools.reduce(lambda left, right: self.op(kind, left, right), parts)

    def _real(self, number: Any) -> str:
        """A float that depends on free sizes, such as `1 / sqrt(n)`."""
        if number.is_number:
            return self.constant(float(number), torch.float64)
        if number.is_integer:
            return self.cast(number, torch.float64)
        kind = type(number).__name__
        require(kind in _ON_REALS)
        parts = [*map(self._real, number.args)]
        if len(parts) == 1:
            return self.op(_ON_REALS[kind], *parts)
        return functools.reduce(lambda left, right: self.op(_ON_REALS[kind], left, right), parts)

    def _fresh(self) -> str:
        self._count += 1
        return f"{self._origin}/{self._count}"


def _number(node: Node) -> Any:
    value = node.meta.get("val")
    if isinstance(value, torch.SymFloat):
        return float(value.node.expr) if value.node.expr.is_number else value.node.expr
    require(isinstance(value, int | torch.SymInt))
    return formula(value)
