"""What callers may pass as a model and as options for compiling, in the forms that the extension takes."""

import operator
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypedDict

from . import _native
from ._arrays import Feed
from ._devices import Device, Path
from .errors import InputTypeError, InvalidInputError, UnsupportedError
from .expr import Program


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Model: TypeAlias = Path | bytes | bytearray | memoryview | ModelProto | Program


class CompileOptions(TypedDict, total=False):
    """The keywords of `compile`, which `load`, `emit` and `tune` take too."""

    targets: str | Iterable[str]
    """Without any, the device decides. A module with several picks the best as it loads."""
    precision: str
    """`f32`, `tf32`, `f16` or `bf16`: what products, convolutions and attention read."""
    shapes: Mapping[str, Sequence[int]]
    """Fixes inputs' shapes. Other free dimensions stay free."""
    values: Feed
    """Compiles in inputs that decide the model's structure. Each run must still give them."""
    libraries: str | Iterable[str]
    """Outside libraries, such as `cublas`, which get the operators that they can take."""
    operators: Mapping[str, Path | Program]
    """Tensor expressions that stand for ONNX operators, by `domain.Type`."""
    keep_cache: bool
    """Keeps a decoder's past keys and values on the device: see `Session.run_cached`."""
    records: Path | None
    """A file of tuning records in place of the user's own, or `None` for no records."""
    cache: bool
    """Whether to use the compile cache, as is the default."""


@dataclass
class Settings:
    device: Device
    targets: list[str]
    precision: str
    libraries: list[str]
    shapes: list[tuple[str, list[int]]]
    values: Feed
    operators: list[tuple[str, Path]]
    keep_cache: bool
    records: Path | None
    no_tuning: bool


def source_of(model: Model) -> tuple[Path | bytes | Program, bool]:
    """A local file, bytes or a program, after any download; and whether it is a module."""
    if isinstance(model, str | os.PathLike):
        return _native.locate(model)
    if isinstance(model, Program):
        return model, False
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model), bytes(model[: len(_native.MODULE_MAGIC)]) == _native.MODULE_MAGIC
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString(), False
    raise InputTypeError(f"a model must be a path, bytes, an onnx.ModelProto or a Program, not {type(model).__name__}")


@contextmanager
def as_file(source: Path | bytes | Program) -> Iterator[Path]:
    if not isinstance(source, bytes | Program):
        yield source
        return
    name, data = ("model.onnx", source) if isinstance(source, bytes) else ("program.kw", str(source).encode())
    with tempfile.TemporaryDirectory(prefix="kernway-") as folder:
        path = os.path.join(folder, name)
        with open(path, "wb") as file:
            file.write(data)
        yield path


@contextmanager
def model_file(model: Model) -> Iterator[Path]:
    source, is_module = source_of(model)
    if is_module:
        raise UnsupportedError("this is already compiled; pass the model that it was made from")
    with as_file(source) as path:
        yield path


@contextmanager
def settings(device: Device, options: CompileOptions) -> Iterator[Settings]:
    for name in options.keys() - CompileOptions.__annotations__.keys():
        raise TypeError(f"there is no option {name!r}; there are {', '.join(CompileOptions.__annotations__)}")
    with ExitStack() as files:
        operators = options.get("operators", {})
        yield Settings(
            device=device,
            targets=_names(options.get("targets", ())),
            precision=options.get("precision", "f32"),
            libraries=_names(options.get("libraries", ())),
            shapes=[(name, _shape(name, shape)) for name, shape in (options.get("shapes") or {}).items()],
            values=options.get("values") or {},
            operators=[(name, files.enter_context(as_file(program))) for name, program in operators.items()],
            keep_cache=options.get("keep_cache", False),
            records=options.get("records"),
            no_tuning=options.get("records", "") is None,
        )


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _shape(name: str, shape: Any) -> list[int]:
    try:
        extents = [operator.index(extent) for extent in shape]
    except TypeError:
        raise InputTypeError(f"the shape of {name!r} must be whole numbers, not {shape!r}") from None
    if not all(0 <= extent < 1 << 63 for extent in extents):
        raise InvalidInputError(f"the shape of {name!r} is {shape!r}; give sizes, or leave it out to keep it free")
    return extents
