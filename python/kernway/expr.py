"""Tensor expressions and their schedules, built from Python. `docs/expressions.md` describes the language.

    program = expr.Program()
    x = program.input("x", "f32", ["n", "d"])
    k = program.axis("k", x.shape[1])
    norms = program.compute("norms", [x.shape[0]], lambda i: expr.sqrt(expr.sum(x[i, k] ** 2, k)))
    program.output(norms)
    program.on_cpu(norms).parallel("i")
    session = kernway.load(program)

A program is the text of a `.kw` file, which `str` gives, and the compiler checks it.
"""

import builtins
import inspect
import math
import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .errors import InvalidModelError, LimitError

__all__ = ["Array", "Axis", "Expr", "Program", "Schedule"]
__all__ += ["abs", "acos", "asin", "atan", "ceil", "clamp", "cos", "erf", "exp", "floor", "gelu", "isnan", "log"]
__all__ += ["maximum", "minimum", "round", "sigmoid", "sin", "sqrt", "tan", "tanh", "where"]
__all__ += ["all", "any", "argmax", "argmin", "max", "mean", "min", "product", "sum"]

Value: TypeAlias = "Expr | int | float | bool"
Loop: TypeAlias = "Expr | str"

# How tightly each operator binds, as in Python.
_CONDITIONAL, _NOT, _COMPARISON, _SIGN, _POWER, _ATOM = 0, 3, 4, 11, 12, 13
_BINDINGS = {"or": 1, "and": 2, "|": 5, "^": 6, "&": 7, "<<": 8, ">>": 8, "+": 9, "-": 9, "**": _POWER}
_BINDINGS |= dict.fromkeys(["*", "/", "//", "%"], 10) | dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], _COMPARISON)
# That of a whole file.
_MOST_CHARACTERS = 1 << 20


def _operator(sign: str, is_reversed: bool = False) -> Callable[["Expr", Value], "Expr"]:
    return (
        (lambda self, other: _binary(other, sign, self))
        if is_reversed
        else lambda self, other: _binary(self, sign, other)
    )


class Expr:
    """One value: a size, an axis, an element of a tensor, or arithmetic on those.

    Python's `and`, `or`, `not` and `if` cannot see into one: use `&`, `|`, `~` and `where`.
    """

    # Keeps numpy's scalars from taking an operator for themselves.
    __array_ufunc__ = None

    def __init__(self, text: str, binding: int = _ATOM, is_condition: bool = False) -> None:
        if len(text) > _MOST_CHARACTERS:
            raise LimitError("the expression is too long when written out; make a tensor of a part that it repeats")
        self._text, self._binding, self._is_condition = text, binding, is_condition

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")

    def __eq__(self, other: Value) -> "Expr":  # type: ignore[override]
        return _binary(self, "==", other)

    def __ne__(self, other: Value) -> "Expr":  # type: ignore[override]
        return _binary(self, "!=", other)

    def __neg__(self) -> "Expr":
        return Expr(f"-{_text(self, _POWER)}", _SIGN)

    def __invert__(self) -> "Expr":
        return Expr(f"not {_text(self, _COMPARISON)}", _NOT, is_condition=True)

    def __abs__(self) -> "Expr":
        return abs(self)

    def __bool__(self) -> NoReturn:
        raise TypeError("an expression is not true or false until it runs; use expr.where, &, | and ~")

    def astype(self, dtype: Any) -> "Expr":
        return _function(_type_name(dtype))(self)

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__


class Axis(Expr):
    """What a reduction runs over."""

    def __init__(self, name: str, extent: Value) -> None:
        super().__init__(_name(name))
        self._declaration = f"{name} < {_text(extent, _COMPARISON + 1)}"


class Array:
    """A tensor of a program. Indexing it gives an element; one with no axes is read as `array[()]`."""

    def __init__(self, name: str, shape: Sequence[Value]) -> None:
        self.name, self.shape = _name(name), tuple(shape)

    def __getitem__(self, index: "Value | tuple[Value, ...]") -> Expr:
        parts = index if isinstance(index, tuple) else (index,)
        return Expr(f"{self.name}[{_listed(parts)}]" if parts else self.name)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"tensor {self.name} has no elements until it runs; index it with an axis")


class Program:
    """Tensors and their schedules. It starts empty, or with the text of a `.kw` file."""

    def __init__(self, text: str = "") -> None:
        self._lines = [text] if text else []
        self._steps: dict[str, list[str]] = {"cpu": [], "gpu": []}
        self._loops = 0

    def input(self, name: str, dtype: Any, shape: Sequence["Value | str"]) -> Array:
        """An input, whose `dtype` is numpy's or as in `f32`. A string in its shape names a size that stays free."""
        array = Array(name, [Expr(_name(extent)) if isinstance(extent, str) else extent for extent in shape])
        self._lines.append(f"input {name}: {_type_name(dtype)}" + (f"[{_listed(array.shape)}]" if shape else ""))
        return array

    def parameter(self, name: str, default: float) -> Expr:
        """A constant that an ONNX attribute can set, when the program stands for an operator."""
        self._lines.append(f"param {_name(name)} = {_text(default)}")
        return Expr(name)

    def axis(self, name: str, extent: Value) -> Axis:
        return Axis(name, extent)

    def compute(self, name: str, shape: Sequence[Value], element: Callable[..., Value]) -> Array:
        """A tensor whose elements are `element(i, j, ...)`. Its loops have the names of that function's parameters."""
        parameters = inspect.signature(element).parameters.values()
        names = [parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]
        names = [*names, *(f"i{axis}" for axis in range(len(names), len(shape)))][: len(shape)]
        axes = [*map(Axis, names, shape)]
        head = f"{_name(name)}[{', '.join(axis._declaration for axis in axes)}]" if axes else _name(name)
        self._lines.append(f"{head} = {_text(element(*axes))}")
        return Array(name, shape)

    def define(self, text: str) -> None:
        """Adds lines of the `.kw` language, such as a `reducer`, a `sort` or a `call`. `Array` reads their tensors."""
        self._lines.append(text)

    def output(self, *arrays: Array) -> None:
        self._lines.append(f"output {', '.join(array.name for array in arrays)}")

    def on_cpu(self, array: Array | str) -> "Schedule":
        return Schedule(self, "cpu", array)

    def on_gpu(self, array: Array | str) -> "Schedule":
        return Schedule(self, "gpu", array)

    def __str__(self) -> str:
        schedules = [f"schedule {kind}:\n  " + "\n  ".join(steps) for kind, steps in self._steps.items() if steps]
        return "\n".join(self._lines + schedules) + "\n"


class Schedule:
    """Adds steps for one tensor on one kind of device. A loop is an axis, its name, or what a step returned."""

    def __init__(self, program: Program, kind: str, array: Array | str) -> None:
        self._program, self._kind, self.name = program, kind, _tensor(array)

    def knob(self, *values: int) -> str:
        """A factor that `kernway.tune` chooses among `values`. The first is the default."""
        name = self._fresh("knob")
        self._program._steps[self._kind].append(f"knob {name} = {_listed(values)}")
        return name

    def split(self, loop: Loop, factor: int | str) -> tuple[str, str]:
        outer, inner = self._step("split", [loop, factor], ["outer", "inner"])
        return outer, inner

    def tile(self, i: Loop, j: Loop, rows: int | str, columns: int | str) -> tuple[str, str, str, str]:
        io, jo, ii, ji = self._step("tile", [i, j, rows, columns], ["outer", "outer", "inner", "inner"])
        return io, jo, ii, ji

    def fuse(self, *loops: Loop) -> str:
        return self._step("fuse", loops, ["fused"])[0]

    def reorder(self, *loops: Loop) -> None:
        self._step("reorder", loops)

    def parallel(self, *loops: Loop) -> None:
        self._step("parallel", loops)

    def bind_blocks(self, *loops: Loop) -> None:
        self._step("bind", [*loops, "blocks"])

    def bind_threads(self, *loops: Loop) -> None:
        self._step("bind", [*loops, "threads"])

    def vectorize(self, loop: Loop) -> None:
        self._step("vectorize", [loop])

    def unroll(self, *loops: Loop) -> None:
        self._step("unroll", loops)

    def inline(self) -> None:
        self._step("inline", [])

    def compute_at(self, host: "Schedule | Array | str", loop: Loop) -> None:
        self._step("compute_at", [_tensor(host), loop])

    def layout(self, *axes: Loop) -> None:
        self._step("layout", axes)

    def cache_read(self, array: Array | str) -> "Schedule":
        return Schedule(self._program, self._kind, self._step("cache_read", [_tensor(array)], ["copy"])[0])

    def cache_write(self) -> "Schedule":
        return Schedule(self._program, self._kind, self._step("cache_write", [], ["local"])[0])

    def rfactor(self, loop: Loop) -> "Schedule":
        return Schedule(self._program, self._kind, self._step("rfactor", [loop], ["parts"])[0])

    def _fresh(self, stem: str) -> str:
        self._program._loops += 1
        return f"{stem}_{self._program._loops}"

    def _step(self, step: str, arguments: Sequence["Loop | int"], stems: Sequence[str] = ()) -> list[str]:
        results = [*map(self._fresh, stems)]
        words = [_name(argument) if isinstance(argument, str) else _text(argument) for argument in arguments]
        call = f"{self.name}.{step}({', '.join(words)})"
        self._program._steps[self._kind].append(f"{', '.join(results)} = {call}" if results else call)
        return results


def _name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InvalidModelError(f"{name!r} is not a name; use letters, digits and _")
    return name


def _tensor(array: Schedule | Array | str) -> str:
    return _name(array if isinstance(array, str) else array.name)


def _type_name(dtype: Any) -> str:
    if isinstance(dtype, str) and re.fullmatch(r"bool|[iu](8|16|32|64)|f(16|32|64)|bf16", dtype):
        return dtype
    return str(np.dtype(dtype).name).replace("float", "f").replace("uint", "u").replace("int", "i")


def _text(value: Any, binding: int = _CONDITIONAL) -> str:
    """In brackets, unless it binds at least as tightly as `binding`."""
    if isinstance(value, Expr):
        text, own = value._text, value._binding
    elif isinstance(value, bool | np.bool_):
        text, own = str(bool(value)).lower(), _ATOM
    elif isinstance(value, numbers.Real):
        text = str(int(value)) if isinstance(value, numbers.Integral) else repr(float(value))
        own = _SIGN if math.copysign(1, value) < 0 else _ATOM
    else:
        raise TypeError(f"an expression is made of numbers and tensors' elements, not a {type(value).__name__}")
    return text if own >= binding else f"({text})"


def _listed(values: Sequence[Value]) -> str:
    return ", ".join(map(_text, values))


def _binary(left: Value, sign: str, right: Value) -> Expr:
    # Between conditions, the right is then not read where the left decides.
    if builtins.any(isinstance(side, Expr) and side._is_condition for side in (left, right)):
        sign = {"&": "and", "|": "or"}.get(sign, sign)
    binding = _BINDINGS[sign]
    on_left = binding + (binding in (_COMPARISON, _POWER))
    return Expr(f"{_text(left, on_left)} {sign} {_text(right, binding + 1)}", binding, binding <= _COMPARISON)


def _function(name: str) -> Callable[..., Expr]:
    return lambda *arguments: Expr(f"{name}({_listed(arguments)})", is_condition=name in ("bool", "isnan"))


def _reduction(name: str) -> Callable[..., Expr]:
    def reduce(value: Value, *axes: Axis) -> Expr:
        if not axes or not builtins.all(isinstance(axis, Axis) for axis in axes):
            raise TypeError(f"{name} takes a value, and then the axes to run over, which Program.axis makes")
        declarations = ", ".join(axis._declaration for axis in axes)
        return Expr(f"{name}({_text(value)} for {declarations})", is_condition=name in ("any", "all"))

    return reduce


def where(condition: Value, then: Value, otherwise: Value) -> Expr:
    """The side that is not taken reads nothing."""
    return Expr(f"{_text(then, 1)} if {_text(condition, 1)} else {_text(otherwise)}", _CONDITIONAL)


abs, floor, ceil, round, sqrt, exp, log = map(_function, "abs floor ceil round sqrt exp log".split())
sin, cos, tan, asin, acos, atan, tanh = map(_function, "sin cos tan asin acos atan tanh".split())
erf, sigmoid, gelu, isnan, minimum, maximum, clamp = map(_function, "erf sigmoid gelu isnan min max clamp".split())
sum, product, mean, max, min = map(_reduction, "sum product mean max min".split())
any, all, argmax, argmin = map(_reduction, "any all argmax argmin".split())
