"""ONNX Runtime's options. Those that choose how it optimises or logs are kept, and change nothing."""

import logging
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from . import _native
from .errors import InvalidInputError, UnsupportedError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _dimensions: dict[str, int] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """An input whose dimensions are then all known is compiled for that shape."""
        self._dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The dimension stays free, and so takes this size among others."""

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> NoReturn:
        remedy = "write the operators as tensor expressions, and pass them to kernway.load as `operators`"
        raise UnsupportedError(f"ONNX Runtime's operator libraries, such as {path}, cannot be loaded; {remedy}")

    def add_initializer(self, name: str, value: Any) -> NoReturn:
        raise UnsupportedError("weights are compiled in, and cannot be replaced; change them in the model")

    def add_external_initializers(self, names: list[str], values: list[Any]) -> NoReturn:
        raise UnsupportedError("external weights cannot be given in memory; pass the model as a file beside them")


class RunOptions(_native.RunOptions):
    def __init__(self) -> None:
        self.logid = ""
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidInputError(f"no entry {key!r} has been added")
    return entries[key]


def set_default_logger_severity(level: int) -> None:
    """Sets the level of the logger `kernway`: from 0, for all, to 4."""
    if level not in range(5):
        raise InvalidInputError(f"a severity is from 0 to 4, not {level!r}")
    logging.getLogger("kernway").setLevel(logging.DEBUG + 10 * level)


def set_default_logger_verbosity(level: int) -> None:
    """Kernway's log has only severities."""


def enable_telemetry_events() -> None:
    """Kernway has no telemetry."""


def disable_telemetry_events() -> None:
    """Kernway has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Kernway finds NVIDIA's libraries when it needs them."""
