#!/usr/bin/env python3
"""Measure Kernway against its speed targets. Started by `cargo xtask bench`, which passes the first three arguments.

Engines take turns, and each figure is the best over the rounds: on a shared machine noise only adds time.
Exits 0 if every result is right and every target is met.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from cuts import cut
from engines import Case, Kernway, in_fresh_process, ort_startup, time_openvino, time_ort
from onnx import TensorProto, helper, numpy_helper, save

MODELS = ["resnet18", "resnet50", "mobilenetv2", "minilm", "vit", "distilbert"]
FURTHER = (
    "kokoro piper ssdlite detr wav2vec2 whisper t5 ner distilgpt2 dinov2 efficientnet convnext swin densenet "
    "shufflenet lraspp"
).split()
TOLERANCE = 1e-4
MATRIX_SIDE = 1024
# Angles of 10,000 radians, and a spectrum whose phases are taken even where it is rounding noise.
CUTS = {
    "kokoro": [f"/decoder/decoder/generator/{name}_output_0" for name in ("m_source/l_sin_gen/Transpose_3", "STFT")]
}


@dataclass(frozen=True)
class Setup:
    kernway: Kernway
    xtask: Path
    models: Path
    names: list[str]
    scratch: Path
    threads: int
    rounds: int

    def case(self, name: str) -> Case:
        return Case(self.models / f"{name}.onnx", self.models / f"{name}.npz", self.threads)

    def compiled(self, case: Case, *options: object, name: str = "module") -> Case:
        module = self.scratch / f"{name}.kwm"
        self.kernway.call("compile", case.model, "-o", module, "--no-cache", *options)
        return replace(case, model=module)

    def checked(self, case: Case, *options: object, name: str = "module") -> tuple[Case, float]:
        """A module and its error. A wrong result is not worth timing."""
        module = self.compiled(case, *options, name=name)
        error = self.kernway.error(module, case)
        if not error <= TOLERANCE:
            raise RuntimeError(f"{case.model.stem} differs from ONNX Runtime by {error:.1e}")
        return module, error

    def median_ms(self, module: Case) -> float:
        return self.kernway.bench(module)["median_ms"]

    def lowest(self, one_round: Callable[[], tuple[float, ...]]) -> list[float]:
        return [min(column) for column in zip(*(one_round() for _ in range(self.rounds)), strict=True)]


def at_least(what: str, value: float, target: float) -> bool:
    print(f"{what}: {value:.3f} (target: at least {target}) {'met' if value >= target else 'MISSED'}")
    return value >= target


def at_most(what: str, value: float, target: float) -> bool:
    print(f"{what}: {value:.3f} (target: at most {target}) {'met' if value <= target else 'MISSED'}")
    return value <= target


def lead_over_peers(setup: Setup, name: str) -> float:
    case = setup.case(name)
    judged = cut(case, CUTS[name], setup.scratch) if name in CUTS else case
    module, error = setup.checked(judged, "--inputs", judged.inputs)
    if judged != case:
        module = setup.compiled(case, "--inputs", case.inputs)
        print(
            f"{name} is timed whole and checked in pieces; whole, its error is {setup.kernway.error(module, case):.2f}"
        )
    ours, ort, openvino = setup.lowest(
        lambda: (setup.median_ms(module), in_fresh_process(time_ort, case), in_fresh_process(time_openvino, case))
    )
    lead = min(ort, openvino) / ours
    print(f"| {name} | {ours:.2f} | {ort:.2f} | {openvino:.2f} | {lead:.2f} | {error:.1e} |", flush=True)
    return lead


def judge_leads(setup: Setup, names: list[str], mean: float, smallest: float) -> Iterator[bool]:
    """A wrong model fails the part, and the rest are still timed."""
    print("| Model | Kernway, ms | ONNX Runtime, ms | OpenVINO, ms | Lead | Error |\n" + "| --- " * 6 + "|")
    leads = []
    for name in [name for name in names if name in setup.names] or names:
        try:
            leads.append(lead_over_peers(setup, name))
        except RuntimeError as failure:
            print(f"FAILED: {failure}")
            yield False
    if leads:
        yield at_least("geometric mean of the leads", statistics.geometric_mean(leads), mean)
        yield at_least("smallest lead", min(leads), smallest)


def models(setup: Setup) -> Iterator[bool]:
    """Whole models beside ONNX Runtime and OpenVINO."""
    return judge_leads(setup, MODELS, 1.15, 0.97)


def further(setup: Setup) -> Iterator[bool]:
    """Models of other kinds, likewise."""
    return judge_leads(setup, FURTHER, 1.05, 0.8)


def shapes(setup: Setup) -> Iterator[bool]:
    """MiniLM compiled with free dimensions, beside a module for the exact shape."""
    case = setup.case("minilm")
    free, _ = setup.checked(case, name="free")
    exact, _ = setup.checked(case, "--inputs", case.inputs, name="exact")
    free_ms, exact_ms = setup.lowest(lambda: (setup.median_ms(free), setup.median_ms(exact)))
    print(f"free {free_ms:.2f} ms, exact {exact_ms:.2f} ms")
    yield at_most("free / exact", free_ms / exact_ms, 1.15)


def matrix_product(setup: Setup, constant_right: bool) -> Case:
    shape = (MATRIX_SIDE, MATRIX_SIDE)
    arrays = dict(zip("ab", np.random.default_rng(0).standard_normal((2, *shape), np.float32), strict=True))
    weights = [numpy_helper.from_array(arrays.pop("b"), "b")] if constant_right else []
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in [*arrays, "c"])
    graph = helper.make_graph([helper.make_node("MatMul", ["a", "b"], ["c"])], "product", inputs, [output], weights)
    case = Case(setup.scratch / "product.onnx", setup.scratch / "product.npz", setup.threads)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), case.model)
    np.savez(case.inputs, allow_pickle=False, **arrays)
    return case


def share_of_peak(setup: Setup, constant_right: bool) -> float:
    module, _ = setup.checked(matrix_product(setup, constant_right))
    megaflop = 2 * MATRIX_SIDE**3 / 1e6

    def ms_at_peak() -> float:
        return megaflop / float(subprocess.check_output([setup.xtask, "peak", str(setup.threads)]))

    ours, ideal = setup.lowest(lambda: (setup.median_ms(module), ms_at_peak()))
    print(f"{ours:.2f} ms, {megaflop / ours:.1f} GFLOP/s; FMA peak {megaflop / ideal:.1f} GFLOP/s")
    return ideal / ours


def matmul(setup: Setup) -> Iterator[bool]:
    """A 1024 x 1024 x 1024 f32 product beside the FMA peak."""
    yield at_least("share of the peak, input times weight", share_of_peak(setup, constant_right=True), 0.9)
    yield at_least("share of the peak, input times input", share_of_peak(setup, constant_right=False), 0.9)


def startup(setup: Setup) -> Iterator[bool]:
    """ResNet-50's cold compile, load and peak memory, beside ONNX Runtime's session."""
    case = setup.case("resnet50")

    def one_round() -> tuple[float, ...]:
        # What a user's first compile does: the whole command, with an empty cache to fill.
        with tempfile.TemporaryDirectory(dir=setup.scratch) as folder:
            module = Path(folder, "cold.kwm")
            command: list[str | Path] = [setup.kernway.program, "compile", case.model, "-o", module]
            start = time.perf_counter()
            subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": folder}, check=True, capture_output=True)
            compile_s = time.perf_counter() - start
            figures = setup.kernway.bench(replace(case, model=module))
        return compile_s, figures["load_ms"], figures["peak_rss_mb"], *in_fresh_process(ort_startup, case)

    compile_s, load_ms, memory, ort_s, ort_memory = setup.lowest(one_round)
    print(f"Kernway: cold compile {compile_s:.2f} s, load {load_ms:.1f} ms, peak memory {memory:.0f} MB")
    print(f"ONNX Runtime: session creation {ort_s:.3f} s, peak memory {ort_memory:.0f} MB more than Python's own")
    yield at_most("cold compile / session creation", compile_s / ort_s, 10)
    yield at_most("load / session creation", load_ms / 1e3 / ort_s, 0.2)
    yield at_most("peak memory / ONNX Runtime's", memory / ort_memory, 1)


PARTS = {part.__name__: part for part in (models, further, shapes, matmul, startup)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("kernway", "xtask", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("names", nargs="*", help=f"parts ({', '.join(PARTS)}) or single models ({', '.join(MODELS)}…)")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - {*PARTS, *MODELS, *FURTHER}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    part_of = dict.fromkeys(MODELS, "models") | dict.fromkeys(FURTHER, "further")
    chosen = {part_of.get(name, name) for name in args.names} or set(PARTS) - {"further"}

    kernway = Kernway(args.kernway)
    met: list[bool] = []
    print(kernway.call("devices"), end="")
    print(f"{args.threads} threads; ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}")
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(kernway, args.xtask, args.folder, args.names, Path(scratch), args.threads, args.rounds)
        for name in filter(chosen.__contains__, PARTS):
            print(f"\n## {name}: {PARTS[name].__doc__}", flush=True)
            try:
                met += PARTS[name](setup)
            except (RuntimeError, subprocess.CalledProcessError) as failure:
                print(f"FAILED: {failure}")
                met.append(False)
    print(f"\n{sum(met)} of {len(met)} targets met")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
