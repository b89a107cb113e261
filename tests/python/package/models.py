"""Small models for the package's tests."""

import tempfile
import unittest
from pathlib import Path

import kernway
import numpy as np
import onnx.parser
import onnxruntime

ROOT = Path(__file__).resolve().parents[3]
DIGITS = ROOT / "examples/digits/digits.onnx"
IMAGES = dict(np.load(ROOT / "examples/digits/zero_to_nine.npz"))

# For a large n it takes hours, in tasks of milliseconds.
SLOW = kernway.expr.Program("""
input x: f32[n]
output y[i] = sum(sin(x[i] * x[k] + j) for k, j < 4)
schedule cpu:
  y.parallel(i)
""")


def model(text: str, header: str = "") -> bytes:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]{header}> {text}').SerializeToString()


def unary(operator: str, element: str = "float") -> bytes:
    return model(f"g ({element}[n, m] x) => ({element}[n, m] y) {{ y = {operator}(x) }}")


def peer(source, options=None) -> onnxruntime.InferenceSession:
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(source, options)


class Case(unittest.TestCase):
    def folder(self) -> Path:
        return Path(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_same(self, found, expected) -> None:
        if isinstance(expected, list):
            self.assertIsInstance(found, list)
            for one, other in zip(found, expected, strict=True):
                self.assert_same(one, other)
        elif expected is None:
            self.assertIsNone(found)
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6, strict=True)
