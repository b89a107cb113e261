"""The names that programs import from `onnxruntime.capi`."""

from . import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
