"""Kernway as an `onnx.backend`, for ONNX's test runner and for code that is written against that interface."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._ort_providers import get_available_providers
from ._ort_session import InferenceSession
from .errors import InvalidInputError, UnavailableError

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the model's order, or the only input. The outputs index by name too."""
        if not isinstance(inputs, Mapping):
            names = [argument.name for argument in self.session.get_inputs()]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise InvalidInputError(f"the model takes {len(names)} inputs, {names}, but {len(values)} were given")
            inputs = dict(zip(names, values, strict=True))
        outputs = base.namedtupledict("Outputs", [argument.name for argument in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    """A device is `CPU`, `CUDA`, `CUDA:1` and so on, or any of Kernway's own names."""

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise UnavailableError(f"this machine has no device {device}; kernway.devices() lists those that it has")
        options = {"precision": kwargs.get("precision", "f32")}
        return BackendRep(InferenceSession(model, providers=[(device if "/" in device else device.lower(), options)]))

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        feed = dict(inputs if isinstance(inputs, Mapping) else zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in feed.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = {node.domain: 1, "": kwargs.pop("opset_version", onnx.defs.onnx_opset_version())}
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.run_model(model, arrays, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        if device.upper().partition(":")[0] == "CUDA":
            return "CUDAExecutionProvider" in get_available_providers()
        return device.upper() == "CPU" or ":" in device or "/" in device


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
