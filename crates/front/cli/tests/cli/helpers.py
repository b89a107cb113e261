"""What the Python snippets in these tests share. They run in the test's own folder."""

import importlib

import numpy as np


class Lazy:
    """A module that is imported at its first use. onnx takes a second, and many snippets do without it."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        return getattr(importlib.import_module(self._name), attribute)


onnx, onnxruntime, helper, numpy_helper = map(Lazy, ["onnx", "onnxruntime", "onnx.helper", "onnx.numpy_helper"])
rng = np.random.default_rng(0)


def node(*arguments, **attributes):
    return helper.make_node(*arguments, **attributes)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def save_model(path, nodes, inputs, outputs, weights=None, **save_options):
    """`inputs` and `outputs` map names to (numpy type, shape)."""

    def ports(described):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in described.items()
        ]

    constants = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", ports(inputs), ports(outputs), constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, **save_options)


def save_linear(path="linear.onnx", seed=0, external=None):
    """y = x @ w, with a free number of rows. The weight takes 0.4 MB."""
    weight = np.random.default_rng(seed).standard_normal((200, 500), np.float32)
    options = {"save_as_external_data": True, "location": external} if external else {}
    inputs, outputs = {"x": ("f4", ["rows", 200])}, {"y": ("f4", ["rows", 500])}
    save_model(path, [node("MatMul", ["x", "w"], ["y"], name="product")], inputs, outputs, {"w": weight}, **options)
    np.savez("x.npz", x=floats(3, 200))


def assert_matches_onnxruntime(model, inputs, outputs):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    got, names = np.load(outputs), [output.name for output in session.get_outputs()]
    assert got.files == names, got.files
    for name, theirs in zip(names, session.run(None, dict(np.load(inputs))), strict=True):
        ours = got[name]
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (name, ours.shape, ours.dtype)
        error = np.linalg.norm(ours - theirs.astype(np.float64)) / max(np.linalg.norm(theirs), 1e-30)
        assert error <= 1e-4, (inputs, name, error)
