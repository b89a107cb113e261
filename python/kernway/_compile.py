"""Compiling, and the modules that it makes."""

import os
from typing import Any, Unpack

from . import _native
from ._devices import Device, Path, resolve
from ._session import Session
from ._settings import CompileOptions, Model, as_file, model_file, settings, source_of
from ._stamps import Stamp
from .errors import FileError, UnsupportedError

__all__ = ["CompileOptions", "Module", "compile", "emit", "load"]

# The cache knows the compiler by this file, which an upgrade replaces under a running process.
_COMPILER = Stamp(_native.__file__)


class Module:
    """A compiled model: code for one or more targets, and weights. It pickles.

    A module holds native code, so load only those that you would trust as programs.
    """

    def __init__(self, native: _native.Module) -> None:
        self._native = native

    @staticmethod
    def open(path: Path) -> "Module":
        """Maps a `.kwm` file, and verifies all of it but the weights. It needs no LLVM."""
        return Module(_native.Module.open(path))

    @staticmethod
    def from_bytes(data: bytes | bytearray | memoryview) -> "Module":
        """Copies and verifies what `to_bytes` gave, or the contents of a `.kwm` file."""
        return Module(_native.Module.from_bytes(data if isinstance(data, bytes) else memoryview(data).tobytes()))

    def to_bytes(self) -> bytes:
        return self._native.to_bytes()

    def save(self, path: Path) -> None:
        """Writes the whole module, or leaves `path` as it was."""
        self._native.save(path)

    def verify(self) -> None:
        """Reads all the weights of an opened file, and compares them with its checksum."""
        self._native.verify()

    @property
    def targets(self) -> list[str]:
        return self._native.targets()

    def load(self, device: str | Device = "cpu", threads: int | None = None) -> Session:
        """Makes it ready to run. By default it uses all the cores that the process, or the node, may use."""
        return Session(self, device, threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return Module.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<kernway.Module for {', '.join(self.targets)}>"


def compile(model: Model, *, device: str | Device = "cpu", **options: Unpack[CompileOptions]) -> Module:
    """Compiles an `.onnx` or `.kw` file, `hf://OWNER/REPO[/FILE]`, ONNX bytes, a `ModelProto` or a `Program`.

    What has been compiled before comes from the compile cache. A module, given with no options, is just opened.
    """
    source, is_module = source_of(model)
    if is_module and isinstance(source, str | os.PathLike | bytes):
        if asked := [name for name, value in options.items() if value and value != "f32" and name != "cache"]:
            raise UnsupportedError(f"this is already compiled; {', '.join(asked)} need the model that it was made from")
        return Module.from_bytes(source) if isinstance(source, bytes) else Module.open(source)
    if (records := options.get("records")) and not os.path.exists(records):
        raise FileError(f"there are no records at {records}; kernway.tune writes them")
    library = _native.__file__ if options.get("cache", True) and _COMPILER.is_current() else None
    with settings(resolve(device), options) as chosen:
        if isinstance(source, bytes):
            return Module(_native.compile(source, chosen, library))
        with as_file(source) as path:
            return Module(_native.compile(path, chosen, library))


def load(
    model: Model | Module, device: str | Device = "cpu", threads: int | None = None, **options: Unpack[CompileOptions]
) -> Session:
    """Compiles `model` for `device`, unless it is a module, and loads it there."""
    device = resolve(device)
    if not isinstance(model, Module):
        return compile(model, device=device, **options).load(device, threads)
    if options:
        raise UnsupportedError(f"this is already compiled; {', '.join(options)} need the model that it was made from")
    return model.load(device, threads)


def emit(model: Model, stage: str, *, device: str | Device = "cpu", **options: Unpack[CompileOptions]) -> str:
    """The compiler's state at a stage, such as `plan`, `kir` or `asm`, as text for reading."""
    with model_file(model) as path, settings(resolve(device), options) as chosen:
        return _native.emit(path, chosen, stage)
