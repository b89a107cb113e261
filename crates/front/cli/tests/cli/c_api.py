"""The C API through ctypes, so that its results can be compared with ONNX Runtime's. LIBRARY is set beforehand."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import helper

FREE = c_size_t(-1).value


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_uint32),
        ("rank", c_size_t),
        ("shape", POINTER(c_size_t)),
        ("data", c_void_p),
        ("bytes", c_size_t),
    )


class Port(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_uint32),
        ("kind", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_size_t)),
        ("dimensions", POINTER(c_char_p)),
    )


lib = ctypes.CDLL(globals()["LIBRARY"])
lib.kernway_last_error.restype = c_char_p
lib.kernway_outputs_new.restype = c_void_p
lib.kernway_outputs_count.restype = lib.kernway_cache_positions.restype = c_size_t
for function, result in (lib.kernway_input, Port), (lib.kernway_output, Port), (lib.kernway_outputs_at, Tensor):
    function.argtypes, function.restype = (c_void_p, c_size_t), POINTER(result)


def reference(model):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def flattened(values):
    """With each sequence as NAME.0, NAME.1 and so on."""
    flat = {}
    for name, value in values.items():
        flat |= {f"{name}.{at}": part for at, part in enumerate(value)} if isinstance(value, list) else {name: value}
    return flat


def view(name, array):
    dtype, shape = helper.np_dtype_to_tensor_dtype(array.dtype), (c_size_t * array.ndim)(*array.shape)
    return Tensor(name.encode(), dtype, array.ndim, shape, array.ctypes.data, array.nbytes)


def array_of(tensor):
    elements = np.frombuffer(ctypes.string_at(tensor.data, tensor.bytes), helper.tensor_dtype_to_np_dtype(tensor.dtype))
    return elements.reshape(tensor.shape[: tensor.rank])


class Session:
    def __init__(self, path, from_memory=False):
        self.handle, self.outputs = c_void_p(), c_void_p(lib.kernway_outputs_new())
        rest, data = (c_size_t(2), 0, byref(self.handle)), Path(path).read_bytes()
        if from_memory:
            status = lib.kernway_open_memory(data, c_size_t(len(data)), *rest)
        else:
            status = lib.kernway_open(path.encode(), *rest)
        assert status == 0, lib.kernway_last_error()

    def run(self, inputs, cache=None):
        views = [view(*item) for item in inputs.items()]
        rest = (Tensor * len(views))(*views), c_size_t(len(views)), self.outputs
        status = lib.kernway_run_cached(self.handle, cache, *rest) if cache else lib.kernway_run(self.handle, *rest)
        assert status == 0, lib.kernway_last_error()
        tensors = [lib.kernway_outputs_at(self.outputs, at)[0] for at in range(lib.kernway_outputs_count(self.outputs))]
        return {tensor.name.decode(): array_of(tensor) for tensor in tensors}

    def assert_matches(self, model, **inputs):
        ours, session = self.run(flattened(inputs)), reference(model)
        names = [port.name for port in session.get_outputs()]
        theirs = flattened(dict(zip(names, session.run(None, inputs), strict=True)))
        assert list(ours) == list(theirs), list(ours)
        for name, expected in theirs.items():
            np.testing.assert_allclose(ours[name], expected, rtol=1e-4, atol=1e-5, strict=True)
