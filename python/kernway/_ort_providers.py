"""ONNX Runtime's execution providers as devices."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _native
from ._devices import Device, resolve
from .errors import InputTypeError, InvalidInputError

CPU = "CPUExecutionProvider"
_KINDS = {
    "CUDAExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    "ROCMExecutionProvider": "hip",
    "MIGraphXExecutionProvider": "hip",
    "WebGpuExecutionProvider": "wgpu",
    "OpenCLExecutionProvider": "opencl",
    CPU: "cpu",
}
# Programs take the first that is available, so those that may well be a slow stand-in for a GPU are left out.
_LISTED = ["CUDAExecutionProvider", "ROCMExecutionProvider"]

Provider: TypeAlias = str | Device | tuple[str | Device, Mapping[str, Any]]


@dataclass(frozen=True)
class Choice:
    provider: str
    options: dict[str, str]
    device: Device
    precision: str


def get_all_providers() -> list[str]:
    return list(_KINDS)


def get_available_providers() -> list[str]:
    return [*filter(_is_here, _LISTED), CPU]


def get_device() -> str:
    return "GPU" if any(map(_is_here, _LISTED)) else "CPU"


def _is_here(provider: str) -> bool:
    return provider == CPU or (provider in _KINDS and bool(_native.local_devices(_KINDS[provider])))


def choose(providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None) -> Choice:
    """The first of `providers` that this machine has, or the CPU. A device's own name is a provider too."""
    if isinstance(providers, str | Device):
        raise InputTypeError(f"providers must be a list, such as [{providers!r}]")
    providers = list(providers or [])
    if options and len(options) != len(providers):
        raise InvalidInputError("provider_options must have one entry for each of the providers")
    for position, entry in enumerate(providers):
        name, given = entry if isinstance(entry, tuple | list) else (entry, options[position] if options else {})
        own = {key: str(value) for key, value in (given or {}).items()}
        if isinstance(name, Device) or name in ("cpu", "cuda") or ":" in name or "/" in name:
            return Choice(str(name), own, resolve(name), _precision(own))
        if _is_here(name):
            device = "cpu" if name == CPU else f"{_KINDS[name]}:{own.setdefault('device_id', '0')}"
            return Choice(name, own, Device(device), _precision(own))
        available = ", ".join(get_available_providers())
        warnings.warn(f"provider {name!r} is not available, and is passed over; there are {available}", stacklevel=4)
    return Choice(CPU, {}, Device("cpu"), "f32")


def _precision(options: dict[str, str]) -> str:
    switches = {"trt_fp16_enable": "f16", "trt_bf16_enable": "bf16", "use_tf32": "tf32"}
    chosen = (precision for key, precision in switches.items() if options.get(key, "").lower() in ("1", "true"))
    return options.get("precision") or next(chosen, "f32")
