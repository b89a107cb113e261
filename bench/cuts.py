"""Checks a model whose result hangs on the last bit of some tensors, so that no two engines agree on it whole."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from engines import Case, in_fresh_process, ort_outputs


def cut(case: Case, tensors: list[str], folder: Path) -> Case:
    """The same nodes, but each of `tensors` is an output, and its readers get ONNX Runtime's value from a new input."""
    model, parted = onnx.load(case.model), replace(case, model=folder / "cut.onnx")
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in tensors)
    onnx.save(model, parted.model)
    values = in_fresh_process(ort_outputs, parted)
    given: dict[str, Any] = {f"given_{number}": values[name] for number, name in enumerate(tensors)}
    renamed = dict(zip(tensors, given, strict=True))
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for name, value in given.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, value.shape))
    onnx.save(model, parted.model)
    np.savez(folder / "cut.npz", **case.arrays(), **given)
    return replace(parted, inputs=folder / "cut.npz")
