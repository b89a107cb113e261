"""ONNX Runtime's `OrtValue` and `IOBinding`."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import Array
from ._native import RunOptions, Tensor
from ._ort_types import dtype_of, number_of, type_text
from ._session import Session
from .errors import InputTypeError, InvalidInputError, UnsupportedError

_DLPACK_CUDA = 2


@dataclass(frozen=True)
class CudaPointer:
    """Elements that the caller keeps alive on a CUDA device."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    index: int
    address: int

    @property
    def _kernway_cuda_pointer(self) -> tuple[str, tuple[int, ...], int, int]:
        return self.dtype.name, self.shape, self.index, self.address

    def data_ptr(self) -> int:
        return self.address


class OrtValue:
    """A numpy array, a `Tensor`, or another library's tensor; or as a run's output, a list of them or `None`.

    One that is made for a GPU waits on the host, and moves there at its first run.
    """

    def __init__(self, value: Any, device_type: str = "cpu") -> None:
        self._value, self._device_type = value, device_type.lower()
        self._session: Session | None = None
        self._has_lent_address = False
        if isinstance(value, Tensor):
            self._device_type = value.device.rpartition("/")[2].partition(":")[0]

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """On the CPU it shares the array's memory."""
        if not isinstance(numpy_obj, np.ndarray):
            raise InputTypeError(f"an OrtValue is made from a numpy array, not a {type(numpy_obj).__name__}")
        return OrtValue(numpy_obj if device_type == "cpu" else numpy_obj.copy(), device_type)

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return OrtValue(np.zeros(shape, dtype_of(element_type)), device_type)

    @staticmethod
    def from_dlpack(data: Any, /) -> "OrtValue":
        is_on_gpu = data.__dlpack_device__()[0] == _DLPACK_CUDA
        return OrtValue(data, "cuda") if is_on_gpu else OrtValue(np.from_dlpack(data))

    def numpy(self) -> Array:
        if isinstance(self._value, Tensor | np.ndarray):
            return np.asarray(self._value)
        if not hasattr(self._value, "__dlpack__"):
            raise UnsupportedError("only a tensor that is not a bare pointer can become an array")
        return np.from_dlpack(self._value, device="cpu")

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source = data.numpy() if isinstance(data, OrtValue) else data
        self._check_fits(source, "the new data")
        if self._device_type == "cpu":
            np.copyto(self.numpy(), source)
        elif self._is_replaceable():
            self._value = source.copy()
        elif isinstance(self._value, Tensor) and self._session:
            self._session.upload(source)._copy_to_gpu(self.data_ptr())
        else:
            raise UnsupportedError("this memory on a GPU must be updated through the library that holds its address")

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        if isinstance(self._value, list):
            return type_text(self._value[0].dtype.name if self._value else None, is_sequence=True)
        return type_text(self._dtype_name())

    def element_type(self) -> int:
        return number_of(self._dtype_name())

    def device_name(self) -> str:
        return self._device_type

    def data_ptr(self) -> int:
        if not isinstance(self._value, np.ndarray):
            address, self._has_lent_address = int(self._value.data_ptr()), True
            return address
        if self._device_type != "cpu":
            raise UnsupportedError("this value has no address on the GPU before a run; bind the value itself")
        return self._value.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * int(self._value.dtype.itemsize)

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return self.has_value() and not self.is_tensor_sequence()

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy().astype(dtype or self.numpy().dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self._value.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._value.__dlpack_device__()

    def _kernway_input(self) -> Any:
        return self._value

    def _is_replaceable(self) -> bool:
        return isinstance(self._value, Tensor | np.ndarray) and not self._has_lent_address

    def _dtype_name(self) -> str:
        return str(self._value.dtype).removeprefix("torch.")

    def _check_fits(self, source: Array | Tensor, what: str) -> None:
        found, wanted = (source.dtype.name, list(source.shape)), (self._dtype_name(), self.shape())
        if found != wanted:
            raise InvalidInputError(f"{what} is {found[0]}{found[1]}, but its OrtValue is {wanted[0]}{wanted[1]}")

    def _settle(self, session: Session) -> "OrtValue":
        if self._device_type != "cpu" and hasattr(session, "module"):
            self._session = session
            if isinstance(self._value, np.ndarray):
                self._value = session.upload(self._value)
        return self

    def _receive(self, result: Tensor, name: str) -> None:
        self._check_fits(result, f"output {name!r}")
        if self._device_type == "cpu":
            np.copyto(self.numpy(), result.numpy())
        elif self._is_replaceable():
            self._value = result
        elif getattr(self._value, "is_contiguous", lambda: True)():
            result._copy_to_gpu(self.data_ptr())
        else:
            raise InvalidInputError(f"output {name!r} is bound to a tensor on a GPU that is not contiguous")


class IOBinding:
    """Inputs and outputs that stay bound from run to run. An output bound to memory is copied there."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # Each goes into a value, or to a type of device.
        self._outputs: dict[str, OrtValue | str] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """The elements must stay at `buffer_ptr`. On the CPU nothing can check that they are there."""
        self._inputs[name] = _value_at(name, device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = device_type.lower()
        elif element_type is None or shape is None:
            raise InvalidInputError(f"output {name!r} is bound to a pointer, and so needs element_type and shape")
        else:
            self._outputs[name] = _value_at(name, device_type, device_id, element_type, shape, buffer_ptr)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        def copy(value: Any) -> Any:
            return [*map(copy, value)] if isinstance(value, list) else OrtValue(value).numpy().copy()

        return [copy(result._value) if result.has_value() else None for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run waits for its inputs by itself."""

    def synchronize_outputs(self) -> None:
        """A run returns only once its outputs are written."""

    def _run(self, options: RunOptions | None) -> None:
        if not self._outputs:
            raise InvalidInputError("no output is bound; call bind_output first")
        inputs = {name: value._settle(self._session) for name, value in self._inputs.items()}
        results = self._session.run_on_device(list(self._outputs), inputs, options)
        self._results = []
        for (name, place), result in zip(self._outputs.items(), results, strict=True):
            if isinstance(place, OrtValue):
                place._receive(result, name)
                self._results.append(place._settle(self._session))
            else:
                self._results.append(
                    OrtValue(result.numpy() if place == "cpu" and isinstance(result, Tensor) else result)
                )


def _value_at(name: str, device_type: str, index: int, element_type: Any, shape: Sequence[int], start: int) -> OrtValue:
    dtype, shape = dtype_of(element_type), tuple(shape)
    if min(shape, default=0) < 0 or (not start and 0 not in shape):
        raise InvalidInputError(f"{name!r} is bound to shape {shape} at address {start}, which cannot be")
    if device_type.lower() == "cuda":
        return OrtValue(CudaPointer(dtype, shape, index, start), "cuda")
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"{name!r} is bound to a pointer on {device_type}; use cpu or cuda, or bind an OrtValue")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(start) if start else bytearray()
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))
