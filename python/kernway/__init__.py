"""Compile ONNX models and tensor expressions to native code, and run them on any device, here or on a node.

`kernway.InferenceSession` stands in for ONNX Runtime's. `docs/python.md` is the manual.
"""

import atexit

from . import _native, capi, expr
from ._compile import CompileOptions, Module, compile, emit, load
from ._devices import Device, DeviceInfo, devices
from ._native import Cache, Tensor
from ._ort_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._ort_providers import get_all_providers, get_available_providers, get_device
from ._ort_session import InferenceSession, ModelMetadata, NodeArg
from ._ort_values import IOBinding, OrtValue
from ._session import Port, Profile, Session, Step
from ._tuning import TuningRecord, TuningReport, tune
from .errors import (
    Error,
    FileError,
    InputTypeError,
    InternalError,
    InvalidInputError,
    InvalidModelError,
    InvalidModuleError,
    LimitError,
    TerminatedError,
    UnavailableError,
    UnsupportedError,
)

__version__ = _native.__version__

atexit.register(_native.await_abandoned)

__all__ = [
    "Cache",
    "CompileOptions",
    "Device",
    "DeviceInfo",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputTypeError",
    "InternalError",
    "InvalidInputError",
    "InvalidModelError",
    "InvalidModuleError",
    "LimitError",
    "ModelMetadata",
    "Module",
    "NodeArg",
    "OrtValue",
    "Port",
    "Profile",
    "RunOptions",
    "Session",
    "SessionOptions",
    "Step",
    "Tensor",
    "TerminatedError",
    "TuningRecord",
    "TuningReport",
    "UnavailableError",
    "UnsupportedError",
    "capi",
    "compile",
    "devices",
    "disable_telemetry_events",
    "emit",
    "enable_telemetry_events",
    "expr",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "load",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "tune",
]
