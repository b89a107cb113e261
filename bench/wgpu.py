#!/usr/bin/env python3
"""Check the six models on a Vulkan or Metal device, and time ResNet-50 there beside the OpenCL back end."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

MODELS = ["resnet18", "resnet50", "mobilenetv2", "minilm", "vit", "distilbert"]
LIMITS = {"f32": 1e-4, "f16": 1e-2}
MOST_SLOWDOWN = 2.0
ROUNDS = 2


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernway", type=Path, help="the kernway program")
    parser.add_argument("folder", type=Path, help="has each model, and its inputs in an .npz of the same name")
    parser.add_argument("--device", default="wgpu:0")
    parser.add_argument("--precision", choices=LIMITS, default="f32")
    parser.add_argument("--models", type=lambda text: text.split(","), default=MODELS, metavar="A,B")
    parser.add_argument("--beside", metavar="opencl:N", help="the same GPU through OpenCL")
    return parser.parse_args()


def kernway(options: argparse.Namespace, verb: str, name: str, scratch: Path, *more: object) -> str:
    words = [options.kernway, verb, options.folder / f"{name}.onnx", "--inputs", scratch / f"{name}.npz", *more]
    return subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, text=True, check=True).stdout


def error_of(options: argparse.Namespace, name: str, scratch: Path) -> float:
    """The distance of the worst output from ONNX Runtime's, for the first sample."""
    session = onnxruntime.InferenceSession(options.folder / f"{name}.onnx", providers=["CPUExecutionProvider"])
    with np.load(options.folder / f"{name}.npz") as saved:
        inputs = {port.name: saved[port.name][:1] for port in session.get_inputs()}
    np.savez(scratch / f"{name}.npz", **inputs)
    choices = ["--device", options.device, "--precision", options.precision, "--no-cache"]
    kernway(options, "run", name, scratch, *choices, "--output", scratch / "outputs.npz")
    with np.load(scratch / "outputs.npz") as ours:
        pairs = zip(ours.values(), session.run(None, inputs), strict=True)
        return float(np.max([np.linalg.norm(found - wanted) / np.linalg.norm(wanted) for found, wanted in pairs]))


def is_fast_enough(options: argparse.Namespace, scratch: Path) -> bool:
    def milliseconds(device: str) -> float:
        figures = kernway(options, "bench", "resnet50", scratch, "--device", device, "--seconds", 1, "--json")
        return float(json.loads(figures)["median_ms"])

    ours, theirs = np.min([[milliseconds(options.device), milliseconds(options.beside)] for _ in range(ROUNDS)], axis=0)
    print(f"resnet50 in f32: {ours:.3f} ms on {options.device}, {theirs:.3f} ms on {options.beside}: ", end="")
    print(f"{ours / theirs:.2f} times, target at most {MOST_SLOWDOWN}")
    return bool(ours <= MOST_SLOWDOWN * theirs)


def main() -> int:
    options, passes = parse(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.models:
            error = error_of(options, name, Path(scratch))
            passes.append(error <= LIMITS[options.precision])
            print(f"{name:12} error {error:.1e}{'' if passes[-1] else ' WRONG'}", flush=True)
        if options.beside and "resnet50" in options.models:
            passes.append(is_fast_enough(options, Path(scratch)))
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
