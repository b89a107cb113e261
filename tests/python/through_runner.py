"""Runs a model's module through a kernway-run, and compares its outputs with ONNX Runtime's.

usage: through_runner.py MODEL.onnx MODULE.kwm RUNNER...

The inputs are those of MODEL.npz if there is one. Otherwise they are seeded, and free dimensions are 2.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TOLERANCE = 1e-4


def seeded(model, name):
    [port] = [port.type.tensor_type for port in onnx.load(model).graph.input if port.name == name]
    values = np.random.default_rng(0).random([axis.dim_value or 2 for axis in port.shape.dim])
    dtype = onnx.helper.tensor_dtype_to_np_dtype(port.elem_type)
    return (values if dtype.kind == "f" else np.ones_like(values)).astype(dtype)


def main(model, module, *runner):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    given = Path(model).with_suffix(".npz")
    names = [port.name for port in session.get_inputs()]
    inputs = dict(np.load(given)) if given.exists() else {name: seeded(model, name) for name in names}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/in.npz", **inputs)
        subprocess.run([*runner, module, f"{folder}/in.npz", f"{folder}/out.npz"], check=True)
        outputs = dict(np.load(f"{folder}/out.npz"))
    for port, theirs in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        ours = outputs[port.name]
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (port.name, ours.shape, ours.dtype)
        error = np.linalg.norm(ours - theirs.astype(np.float64)) / max(np.linalg.norm(theirs), 1e-30)
        print(f"{Path(model).name}: {port.name} is within {error:.1e} of ONNX Runtime")
        assert error <= TOLERANCE


if __name__ == "__main__":
    main(*sys.argv[1:])
