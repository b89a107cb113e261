"""ONNX Runtime's `InferenceSession`."""

import copy
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._arrays import Feed
from ._compile import Module, compile
from ._devices import Path
from ._ort_options import SessionOptions
from ._ort_providers import CPU, Provider, choose
from ._ort_types import type_text
from ._ort_values import IOBinding, OrtValue
from ._session import Profile, Session, _restore
from ._settings import CompileOptions, Model, source_of
from ._stamps import Stamp
from .errors import Error, InvalidInputError, InvalidModelError

# How many compiles for particular shapes and values stay loaded.
_MOST_SPECIALIZED = 16


@dataclass
class NodeArg:
    """An input or an output as the model declares it. A free dimension is its name, or `None`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class _Specializations(dict[Any, Session]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Specializations, ()


class InferenceSession(Session):
    """Stands in for `onnxruntime.InferenceSession`.

    A model that cannot be compiled for all shapes at once is compiled for those that each run brings.
    """

    def __init__(
        self,
        path_or_bytes: Model | Module,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._options = copy.deepcopy(sess_options) if sess_options else SessionOptions()
        source, is_module = (path_or_bytes, True) if isinstance(path_or_bytes, Module) else source_of(path_or_bytes)
        self._source = os.path.abspath(source) if isinstance(source, str | os.PathLike) else source
        self._is_onnx = not is_module and (
            isinstance(source, bytes) or (isinstance(self._source, str) and not self._source.lower().endswith(".kw"))
        )
        self._stamp = Stamp(self._source) if isinstance(self._source, str) else None
        self._metadata, self._lacks_rank = ModelMetadata("", "", "", "", "", 0, {}), False
        self._inputs: list[NodeArg] = []
        self._outputs: list[NodeArg] = []
        self._overrides: dict[str, Sequence[int]] = {}
        self._last_inputs: Feed | None = None
        self._events: list[dict[str, Any]] = []
        self._start_ns = time.time_ns()
        if self._is_onnx and isinstance(self._source, str | bytes):
            self._read_declarations(self._source)
        self.set_providers(providers, provider_options)
        if self._options.optimized_model_filepath:
            self._save_model(self._options.optimized_model_filepath)
        if self._options.enable_profiling:
            vars(self)["run"] = self._run_and_record

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        choice, threads = choose(providers, provider_options), max(self._options.intra_op_num_threads, 0) or None
        module = self._source if isinstance(self._source, Module) else None
        try:
            if not isinstance(self._source, Module):
                options = CompileOptions(precision=choice.precision, shapes=self._overrides)
                module = compile(self._unchanged(self._source), device=choice.device, **options)
        except Error as error:
            lacks_rank = self._lacks_rank and isinstance(error, InvalidInputError)
            if not (self._is_onnx and (lacks_rank or error.needs_fixed_shapes or error.inputs_to_fix)):
                raise
        if module is None:
            self.device, self._threads = choice.device, threads
            self._hold_model()
        else:
            Session.__init__(self, module, choice.device, threads)
        self._choice, self._specializations = choice, _Specializations()
        self._fixed_inputs: list[str] = []
        if not self._is_onnx:
            self._inputs, self._outputs = ([*map(_port_as_argument, ports)] for ports in self._describe()[:2])
        elif module is not None:
            for declared, port in zip(self._outputs, self._describe()[1], strict=False):
                _complete(declared, _port_as_argument(port))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None are: every initializer is compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {self._choice.provider: dict(self._choice.options)} | ({} if self._choice.provider == CPU else {CPU: {}})

    def get_session_options(self) -> SessionOptions:
        return self._options

    def enable_fallback(self) -> None:
        """A run that fails always raises: it is never tried again on another device."""

    def disable_fallback(self) -> None:
        """A run that fails always raises: it is never tried again on another device."""

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: _native.RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise InvalidInputError("the binding belongs to another session")
        iobinding._run(run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: _native.RunOptions | None = None,
    ) -> list[OrtValue]:
        return [*map(OrtValue, self.run(output_names, input_dict_ort_values, run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: _native.RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which then calls `callback(outputs, user_data, error_text)`."""

        def work() -> None:
            try:
                outputs, failure = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work).start()

    def profile(self, inputs: Feed, seconds: float = 1.0) -> Profile:
        return Session.profile(self if hasattr(self, "module") else self._specialized(inputs) or self, inputs, seconds)

    def get_profiling_start_time_ns(self) -> int:
        return self._start_ns

    def end_profiling(self) -> str:
        """Writes a trace of the runs so far, and of each kernel on the last one's inputs. Returns the file's name."""
        if vars(self).pop("run", None) is None:
            return ""
        at = (time.time_ns() - self._start_ns) / 1e3
        for step in self.profile(self._last_inputs, 0.0).steps if self._last_inputs is not None else []:
            details = {"op_name": step.kernel, "nodes": step.nodes, "provider": self._choice.provider}
            self._note("Node", f"{step.kernel}_kernel_time", at, step.seconds * 1e6, details)
            at += step.seconds * 1e6
        path = f"{self._options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        with open(f"{path}.part", "w") as file:
            json.dump(self._events, file)
        os.replace(f"{path}.part", path)
        return path

    def _run_and_record(self, output_names: Any, input_feed: Feed, run_options: Any = None) -> list[Any]:
        start = time.time_ns()
        outputs = type(self).run(self, output_names, input_feed, run_options)
        self._note("Session", "model_run", (start - self._start_ns) / 1e3, (time.time_ns() - start) / 1e3, {})
        self._last_inputs = dict(input_feed)
        return outputs

    def _note(self, category: str, name: str, start: float, duration: float, details: dict[str, Any]) -> None:
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append(
            {"cat": category, "name": name, "ph": "X", "ts": start, "dur": duration, "args": details, **place}
        )

    def _save_model(self, path: Path) -> None:
        """What was optimised is in the compile cache, under the model as it is."""
        if isinstance(self._source, str):
            if not (os.path.exists(path) and os.path.samefile(self._source, path)):
                shutil.copyfile(self._source, f"{path}.part")
                os.replace(f"{path}.part", path)
        elif isinstance(self._source, bytes):
            with open(f"{path}.part", "wb") as file:
                file.write(self._source)
            os.replace(f"{path}.part", path)
        else:
            self.module.save(path)

    def _read_declarations(self, source: str | bytes) -> None:
        try:
            (*texts, properties), inputs, outputs = _native.describe(source)
        except InvalidModelError:
            # The compiler explains a bad file better.
            return
        self._metadata = ModelMetadata(*texts, dict(properties))  # type: ignore[call-arg]
        self._lacks_rank = any(shape is None for _, _, shape, _, _ in inputs)
        fixed = self._options._dimensions
        for declarations, arguments in (inputs, self._inputs), (outputs, self._outputs):
            for name, dtype, shape, *form in declarations:
                axes = [] if form[0] else shape or []
                extents = [fixed.get(text, text or None) if size is None or size < 0 else size for size, text in axes]
                arguments.append(NodeArg(name, type_text(dtype, *form), extents))
        self._sequences = tuple(output.name for output in self._outputs if "seq(" in output.type)
        for argument in self._inputs if fixed else []:
            sizes = [extent for extent in argument.shape if isinstance(extent, int)]
            if sizes and sizes == argument.shape:
                self._overrides[argument.name] = sizes

    def _unchanged(self, source: Model) -> Model:
        if self._stamp:
            self._stamp.check_model()
        return source

    def _hold_model(self) -> None:
        """Every compile is still to come, and programs remove a temporary model once they have its session."""
        if isinstance(self._source, str):
            with open(self._source, "rb") as file:
                model = file.read()
            # External data is named by this key, and is found only from a path.
            if b"location" not in model:
                self._source, self._stamp = model, None

    def _output_names(self) -> list[str]:
        return [output.name for output in self._outputs]

    def _specialized(self, inputs: Feed) -> Session | None:
        if not self._is_onnx or isinstance(self._source, Module):
            return None
        tensors = self._tensors(inputs)
        shapes = {
            name: tuple(value.shape if hasattr(value, "shape") else np.shape(value)) for name, value in tensors.items()
        }
        while True:
            values = {name: self._value_of(name, tensors[name]) for name in self._fixed_inputs if name in tensors}
            key = tuple(sorted(shapes.items())), tuple(value.tobytes() for value in values.values())
            if session := self._specializations.get(key):
                return session
            try:
                options = CompileOptions(precision=self._choice.precision, shapes=shapes, values=values)
                module = compile(self._unchanged(self._source), device=self.device, **options)
            except InvalidModelError as error:
                raise InvalidInputError(f"the model cannot take inputs of shapes {shapes}: {error}") from None
            except Error as error:
                if not (wanted := [name for name in error.inputs_to_fix if name in tensors and name not in values]):
                    raise
                self._fixed_inputs = [*dict.fromkeys(self._fixed_inputs + wanted)]
                continue
            state = {"module": module, "device": self.device, "_threads": self._threads, "_sequences": self._sequences}
            self._specializations[key] = session = _restore(Session, state)
            for oldest in list(self._specializations)[:-_MOST_SPECIALIZED]:
                self._specializations.pop(oldest, None)
            return session

    def _tensors(self, inputs: Feed) -> dict[str, Any]:
        """By the compiler's names, in which a sequence is `NAME.0`, `NAME.1` and so on."""
        tensors: dict[str, Any] = {}
        for argument in self._inputs:
            value = inputs.get(argument.name)
            value = value._kernway_input() if isinstance(value, OrtValue) else value
            if value is None and not argument.type.startswith("optional"):
                raise InvalidInputError(f"input {argument.name!r} is missing; the inputs given are {list(inputs)}")
            if isinstance(value, list | tuple) and "seq(" in argument.type:
                tensors |= {f"{argument.name}.{index}": part for index, part in enumerate(value)}
            elif value is not None:
                tensors[argument.name] = value
        return tensors

    def _value_of(self, name: str, value: Any) -> Any:
        if hasattr(value, "__dlpack__"):
            return OrtValue(value).numpy()
        declared = next((argument.type for argument in self._inputs if argument.name == name), "")
        kinds = {type_text(dtype): dtype for dtype in ("float32", "float64", "int32", "int64", "bool")}
        return np.asarray(value, kinds.get(declared))


def _port_as_argument(port: tuple[str, str, list[int | str], str]) -> NodeArg:
    name, dtype, shape, kind = port
    return NodeArg(name, type_text(dtype, kind == "sequence", kind == "optional"), [*shape])


def _complete(declared: NodeArg, inferred: NodeArg) -> None:
    """Adds what the compiler has worked out, as ONNX Runtime adds what its shape inference has."""
    if "undefined" in declared.type:
        declared.type = inferred.type
    if "seq(" not in declared.type and len(declared.shape) in (0, len(inferred.shape)):
        pairs = zip(declared.shape or [None] * len(inferred.shape), inferred.shape, strict=True)
        declared.shape = [
            found if isinstance(found, int) else said or (found if str(found).isidentifier() else None)
            for said, found in pairs
        ]
