"""A program written for ONNX Runtime, with its import changed; then the same model's profile."""

from pathlib import Path

import kernway as ort
import numpy as np

folder = Path(__file__).resolve().parent.parent / "digits"
session = ort.InferenceSession(folder / "digits.onnx", providers=ort.get_available_providers())
inputs = {session.get_inputs()[0].name: np.load(folder / "zero_to_nine.npz")["images"]}
digits, confidence = session.run(None, inputs)
print(digits, "with a confidence of at least", confidence.min())
print(session.profile(inputs, seconds=0.1))
