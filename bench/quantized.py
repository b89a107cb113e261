"""Time quantised models beside ONNX Runtime, and compare how far each engine is from the f32 model.

usage: quantized.py KERNWAY MODELS [PART]... [--rounds N] [--threads N] [--folder F]

MODELS holds the models that export_models.py wrote. ONNX Runtime's quantiser makes the quantised ones, once, in F.
"""

from __future__ import annotations

import argparse
import logging
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from engines import Case, Kernway, in_fresh_process, ort_session, time_ort
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

# Two engines that round a few values to different steps end a little apart, and either may be the closer.
ERROR_MARGIN = 1.05
ERROR_SAMPLES = 24
# The matrices of a decoder with 135 million weights: a model's width, that of its hidden layers, and their number.
WIDTH, HIDDEN, LAYERS, BLOCK = 576, 1536, 60, 32


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self, inputs: Path) -> None:
        self.rest = iter([dict(np.load(inputs))])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.rest, None)


@dataclass(frozen=True)
class Part:
    source: str
    make: Callable[[Case, Path], None]
    # The others are reported, but decide nothing.
    has_target: bool = False


def dynamic(**options: Any) -> Callable[[Case, Path], None]:
    return lambda exact, path: quantization.quantize_dynamic(exact.model, path, **options)


def static(**options: Any) -> Callable[[Case, Path], None]:
    return lambda exact, path: quantization.quantize_static(exact.model, path, OneBatch(exact.inputs), **options)


UNSIGNED = {"activation_type": QuantType.QUInt8}
PARTS = {
    "minilm-dynamic": Part("minilm", dynamic(), has_target=True),
    "resnet50-qdq": Part("resnet50", static(), has_target=True),
    "resnet50-qdq-u8": Part("resnet50", static(**UNSIGNED), has_target=True),
    "resnet50-qdq-u8-per-channel": Part("resnet50", static(per_channel=True, **UNSIGNED)),
    "mobilenetv2-qdq-u8-per-channel": Part("mobilenetv2", static(per_channel=True, **UNSIGNED)),
    "mobilenetv2-qlinear-u8": Part(
        "mobilenetv2", static(quant_format=QuantFormat.QOperator, weight_type=QuantType.QUInt8, **UNSIGNED)
    ),
}
FOUR_BIT_ROWS = {"int4-1-row": 1, "int4-128-rows": 128}


def write_four_bit_chain(path: Path) -> None:
    random, nodes, constants = np.random.default_rng(0), [], []
    for index, (depth, columns) in enumerate([(WIDTH, HIDDEN), (HIDDEN, WIDTH)] * LAYERS):
        codes = random.integers(0, 256, (columns, depth // BLOCK, BLOCK // 2), np.uint8)
        scales = random.standard_normal(columns * depth // BLOCK, np.float32) / np.float32(4.6 * depth**0.5)
        constants += [
            numpy_helper.from_array(codes, f"codes{index}"),
            numpy_helper.from_array(scales, f"scales{index}"),
        ]
        inputs, sizes = (
            [f"x{index}", f"codes{index}", f"scales{index}"],
            {"K": depth, "N": columns, "block_size": BLOCK},
        )
        nodes.append(
            helper.make_node("MatMulNBits", inputs, [f"x{index + 1}"], None, None, "com.microsoft", None, **sizes)
        )
    ends = [
        [helper.make_tensor_value_info(f"x{end}", onnx.TensorProto.FLOAT, ["rows", WIDTH])] for end in (0, len(nodes))
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "chain", ends[0], ends[1], constants)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def lowest_times(kernway: Kernway, case: Case, rounds: int) -> tuple[float, float]:
    times = [(kernway.bench(case)["median_ms"], in_fresh_process(time_ort, case)) for _ in range(rounds)]
    return min(ours for ours, _ in times), min(theirs for _, theirs in times)


def mean_errors(kernway: Kernway, case: Case, exact: Case, folder: Path) -> tuple[float, float]:
    """Ours and ONNX Runtime's, over shifted copies of the inputs: on any one, rounding decides which is the closer."""
    sessions, errors = [ort_session(exact), ort_session(case)], []
    name, shifted = sessions[0].get_outputs()[0].name, replace(case, inputs=folder / "shifted.npz")
    for shift in range(ERROR_SAMPLES):
        inputs: dict[str, Any] = {port: np.roll(array, shift, axis=-1) for port, array in case.arrays().items()}
        np.savez(shifted.inputs, **inputs)
        kernway.on("run", shifted, "--output", folder / "out.npz")
        [wanted], [theirs] = (session.run([name], inputs) for session in sessions)
        found = np.load(folder / "out.npz")[name], theirs
        errors.append([np.linalg.norm(array - wanted) / np.linalg.norm(wanted) for array in found])
    ours, theirs = np.mean(errors, axis=0)
    return float(ours), float(theirs)


def measure(name: str, options: argparse.Namespace) -> bool:
    """Prints a row, and says whether the part meets its target."""
    kernway = Kernway(options.kernway)
    if name in FOUR_BIT_ROWS:
        case = Case(options.folder / "int4.onnx", options.folder / f"{name}.npz", options.threads)
        if not case.model.exists():
            write_four_bit_chain(case.model)
        np.savez(case.inputs, x0=np.random.default_rng(0).standard_normal((FOUR_BIT_ROWS[name], WIDTH), np.float32))
        errors, has_target = (kernway.error(case, case), 0.0), False
        is_close = errors[0] <= 1e-4
    else:
        part = PARTS[name]
        exact = Case(options.models / f"{part.source}.onnx", options.models / f"{part.source}.npz", options.threads)
        case = replace(exact, model=options.folder / f"{name}.onnx")
        if not case.model.exists():
            part.make(exact, case.model)
        errors, has_target = mean_errors(kernway, case, exact, options.folder), part.has_target
        is_close = errors[0] <= ERROR_MARGIN * errors[1]
    ours, theirs = lowest_times(kernway, case, options.rounds)
    is_met = is_close and (ours <= theirs or not has_target)
    figures = f"{ours:9.2f} {theirs:9.2f} {theirs / ours:7.2f}x {errors[0]:10.2e} {errors[1]:10.2e}"
    print(f"{name:32} {figures}  {'' if is_met else 'MISSED'}", flush=True)
    return is_met


def main() -> int:
    names = [*PARTS, *FOUR_BIT_ROWS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernway", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="keeps the quantised models for the next run")
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(names)}")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        options.folder.mkdir(parents=True, exist_ok=True)
        print(f"{'part':32} {'ours, ms':>9} {'ORT, ms':>9} {'speed':>8} {'our error':>10} {'its error':>10}")
        results = [measure(name, options) for name in options.parts or names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
