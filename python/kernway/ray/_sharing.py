"""One compile for each kind of hardware, shared through the object store.

Actors ask for the target that they find, so a machine that joins later needs no foresight.
"""

import os
from typing import Any, Unpack

import ray

from .._compile import Module, compile
from .._session import Session
from .._settings import CompileOptions, Model, source_of
from .._stamps import Stamp
from ..errors import FileError, UnsupportedError
from ._hardware import Place, beside_this_process, best_targets


class Source:
    """A model and its options, in a form that means the same in another process of this machine."""

    def __init__(self, model: Model | Module, options: CompileOptions) -> None:
        for name in options.keys() - CompileOptions.__annotations__.keys():
            raise TypeError(f"there is no option {name!r}; compiling has {', '.join(CompileOptions.__annotations__)}")
        if options.get("keep_cache"):
            raise UnsupportedError("keep_cache holds one text's state, and Ray sends each batch to any actor")
        source, is_module = (model.to_bytes(), True) if isinstance(model, Module) else source_of(model)
        if isinstance(source, str | os.PathLike) and not os.path.isfile(source):
            raise FileError(f"there is no model at {os.fspath(source)}")
        # Another machine, which may have to stand in for this one, can fetch this name for itself.
        self.model = model if isinstance(model, str) and model.startswith("hf://") else _absolute(source)
        self.stamp = Stamp(self.model) if isinstance(self.model, str) and os.path.isabs(self.model) else None
        self.is_for_any_hardware = is_module or bool(options.get("targets"))
        self.options = options.copy()
        if "records" in options:
            self.options["records"] = _absolute(options["records"])
        if "operators" in options:
            self.options["operators"] = {name: _absolute(file) for name, file in options["operators"].items()}


def _absolute(value: Any) -> Any:
    return os.path.abspath(value) if isinstance(value, str | os.PathLike) else value


class Compiler:
    """An actor that takes one request at a time, so nothing is compiled twice. It owns the stored modules."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stored: dict[str | None, Any] = {}

    def module_for(self, place: Place) -> list[Any]:
        """The module's reference, in a list so that Ray passes it on without fetching it."""
        target = None if self._source.is_for_any_hardware else place.target
        if target not in self._stored:
            self._stored[target] = ray.put(self._compile(target, place.device.partition(":")[0]))
        return [self._stored[target]]

    def _compile(self, target: str | None, kind: str) -> Module:
        model, options = self._source.model, self._source.options.copy()
        if self._source.stamp:
            self._source.stamp.check_model()
        if target is None:
            return compile(model, **options)
        # Tuning records and true cache sizes come only with a device.
        for device, own_target in best_targets(kind).items():
            if own_target == target:
                return compile(model, device=device, **options)
        options["targets"] = target
        return compile(model, **options)


class SharedModel:
    """A model that any task or actor of the cluster can load. It is small, so pass it as an argument.

    It takes what `kernway.compile` does. Compiling happens on this machine, once for each target that is asked for.
    """

    def __init__(self, model: Model | Module, **options: Unpack[CompileOptions]) -> None:
        source = Source(model, options)
        compiler: Any = ray.remote(Compiler)
        self._compiler = compiler.options(max_restarts=-1, max_task_retries=2, **beside_this_process()).remote(source)

    def load(self) -> Session:
        """In a task or an actor, loads it on the GPU that Ray has assigned, or else on as many cores."""
        place = Place.here()
        [stored] = ray.get(self._compiler.module_for.remote(place))
        module: Module = ray.get(stored)
        return module.load(place.device, place.threads)
