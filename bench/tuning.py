#!/usr/bin/env python3
"""Measure what tuning gains over the defaults, and what it recovers from the worst values. See bench/README.md."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from engines import Case, Kernway

MODELS = ["resnet18", "resnet50", "mobilenetv2", "minilm", "vit", "distilbert"]
CPU_GAIN = 1.05
GPU_GAIN = 1.1
NOT_SLOWER = 0.99
"""Two timings of one module differ by this much."""
RECOVERY = 0.95


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.kernway = Kernway(options.kernway)
        self.device = ["--device", options.device]
        self.precision = ["--precision", options.precision]

    def case(self, name: str) -> Case:
        model = self.options.folder / f"{name}.onnx"
        if not model.with_suffix(".npz").exists():
            import gpu_models

            model.parent.mkdir(parents=True, exist_ok=True)
            gpu_models.export(name, model, self.options.threads)
        # The models that gpu_models.py makes come with several samples, and with their outputs.
        with np.load(model.with_suffix(".npz")) as saved:
            inputs = {port: saved[port][:1] for port in saved if port != "output"}
        np.savez(self.scratch / "inputs.npz", **inputs)
        return Case(model, self.scratch / "inputs.npz", self.options.threads)

    def tune(self, case: Case, records: Path, *more: str) -> dict[str, Any]:
        options = [*self.device, *self.precision, "--budget", self.options.budget, "--records", records, "--json"]
        report: dict[str, Any] = json.loads(self.kernway.on("tune", case, *options, *more))["devices"][0]
        return report

    def compiled(self, case: Case, name: str, *more: object) -> Case:
        module = self.scratch / f"{name}.kwm"
        options = [*self.device, *self.precision, "--inputs", case.inputs, "--no-cache", *more]
        self.kernway.call("compile", case.model, "-o", module, *options)
        return Case(module, case.inputs, case.threads)

    def milliseconds(self, module: Case) -> float:
        figures = json.loads(self.kernway.on("bench", module, *self.device, "--json", "--seconds", 0.5))
        return float(figures.get("device_median_ms", figures["median_ms"]))

    def outputs(self, module: Case) -> Any:
        self.kernway.on("run", module, *self.device, "--output", self.scratch / "out.npz")
        with np.load(self.scratch / "out.npz") as saved:
            return np.concatenate([saved[name].ravel() for name in saved]).astype(np.float64)

    def gain(self, name: str) -> float:
        """The tuner's own figure is only shown: the two modules are compiled and timed apart from it."""
        case, records = self.case(name), self.scratch / f"{name}.jsonl"
        report = self.tune(case, records)
        modules = [self.compiled(case, "default", "--no-tuning"), self.compiled(case, "tuned", "--records", records)]
        expected, found = map(self.outputs, modules)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        if not error <= (1e-4 if self.options.precision == "f32" else 1e-2):
            raise RuntimeError(f"tuned, {name} differs from its defaults by {error:.1e}")
        rounds = [[self.milliseconds(module) for module in modules] for _ in range(self.options.rounds)]
        default, tuned = map(min, zip(*rounds, strict=True))
        print(
            f"{name:12}{default:9.3f} ms by default,{tuned:9.3f} tuned: {default / tuned:.3f}x "
            f"(the tuner said {report['speedup']:.3f}x after {report['candidates']} candidates)"
        )
        return float(default / tuned)

    def recovery(self, name: str) -> float:
        report = self.tune(self.case(name), self.scratch / f"{name}.worst.jsonl", "--from-worst")
        print(f"{name:12}from {report['first_speedup']:.3f} of the defaults' speed to {report['speedup']:.3f}")
        return float(report["speedup"])


def at_least(what: str, value: float, target: float) -> bool:
    print(f"{what}: {value:.3f} (target: at least {target}) {'met' if value >= target else 'MISSED'}")
    return value >= target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernway", type=Path)
    parser.add_argument("folder", type=Path, help="holds NAME.onnx and NAME.npz; missing ones get seeded weights")
    parser.add_argument("--models", nargs="*", default=MODELS, choices=MODELS)
    parser.add_argument("--worst", nargs="*", default=["minilm"], choices=MODELS, help="to tune from the worst values")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="f32")
    parser.add_argument("--budget", default="2m", help="for each model")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="an empty folder for the records and the last model's modules")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench, verdicts = Bench(options, options.keep or Path(scratch)), []
        if gains := [bench.gain(name) for name in options.models]:
            target = CPU_GAIN if options.device.endswith("cpu") else GPU_GAIN
            verdicts.append(at_least("geometric mean of the gains", statistics.geometric_mean(gains), target))
            verdicts.append(at_least("smallest gain", min(gains), NOT_SLOWER))
        if recoveries := [bench.recovery(name) for name in options.worst]:
            verdicts.append(at_least("recovered from the worst values", min(recoveries), RECOVERY))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
