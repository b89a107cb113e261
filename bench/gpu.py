#!/usr/bin/env python3
"""Check and time Kernway on this machine's GPU. It needs no network. bench/README.md describes the parts."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gpu_peers
import numpy as np
from gpu_peers import Peer

MODELS = ["resnet18", "resnet50", "mobilenetv2", "minilm", "vit", "distilbert"]
TIMED_MODELS = ["resnet50", "minilm", "vit"]
LIBRARY_MODELS = ["resnet50", "minilm"]
LIBRARIES = "cublas,cudnn"
LIMITS = {"f32": 1e-4, "tf32": 1e-2, "f16": 1e-2, "bf16": 1e-2}
SPEED_UP_TARGETS = {1: 1.3, 32: 1.0}
PRODUCT_SIZE = 4096
PRODUCT_TARGET = 0.9
COMPILE_TARGET = 1 / 3
KERNELS_SHOWN = 8
CORES = len(os.sched_getaffinity(0))


class Failure(Exception):
    """A command failed, or gave a wrong result."""


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    device: str
    precision: str
    libs: str = ""

    def __str__(self) -> str:
        return f"{self.model:12}{self.batch:>4}  {self.device:9}{self.precision:5}{self.libs}"


def export(name: str, path: Path) -> None:
    """Writes a model, and beside it an .npz of inputs with the right `output` for them."""
    if name != "product":
        import gpu_models

        return gpu_models.export(name, path, threads=max(CORES // 4, 1))
    from onnx import TensorProto, helper, numpy_helper, save

    # Rows repeat, as a model's samples do, with a period that no tile has.
    random, size = np.random.default_rng(0), PRODUCT_SIZE
    x, weights = random.standard_normal((257, size), np.float32), random.standard_normal((size, size), np.float32)
    weights *= size**-0.5
    ports = [[helper.make_tensor_value_info(port, TensorProto.FLOAT, ["rows", size])] for port in ("x", "output")]
    product = helper.make_node("MatMul", ["x", "w"], ["output"])
    graph = helper.make_graph([product], name, ports[0], ports[1], [numpy_helper.from_array(weights, "w")])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    np.savez(path.with_suffix(".npz"), x=x, output=x @ weights)


class Bench:
    """Starts exports and compiles in the background, each once, and measures when they have all ended."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.device: str = options.device
        self.is_cuda = self.device.startswith("cuda:")
        self.precision: str = options.precision or ("f16" if self.is_cuda else "f32")
        self.threads = ThreadPoolExecutor(CORES)
        self.processes = ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"))
        self.exports: dict[str, Future[None]] = {}
        self.modules: dict[Case, Future[Path]] = {}
        self.peers: dict[Case, Peer] = {}
        self.torch_compile_s: float | None = None
        self.problems: list[str] = []

    def command(self, *arguments: object, wrapper: Iterable[str] = ()) -> subprocess.CompletedProcess[str]:
        words = [*wrapper, str(self.options.kernway), *map(str, arguments)]
        try:
            return subprocess.run(words, capture_output=True, text=True, timeout=self.options.timeout, check=False)
        except subprocess.TimeoutExpired as late:
            message = f"no end after {late.timeout:.0f} s"
            return subprocess.CompletedProcess(words, 1, (late.stdout or b"").decode(), message)
        except OSError as error:
            return subprocess.CompletedProcess(words, 1, "", f"cannot start {words[0]}: {error.strerror}")

    def kernway(self, *arguments: object) -> str:
        done = self.command(*arguments)
        if done.returncode:
            raise Failure(done.stderr.strip()[:600] or f"kernway exited with {done.returncode}")
        return done.stdout

    def verdict(self, is_met: bool, what: str) -> str:
        if not is_met:
            self.problems.append(what)
        return "ok" if is_met else "MISSED"

    def row(self, case: Case, measure: Callable[[Case], str]) -> str:
        try:
            return f"{case}{measure(case)}"
        except Exception as error:  # a peer or an export can raise anything, and the other rows are still wanted
            self.problems.append(" ".join(str(case).split()))
            return f"{case}FAILED: {error}"

    def model(self, name: str) -> Path:
        return Path(self.options.folder, f"{name}.onnx")

    def start_export(self, name: str) -> None:
        if name not in self.exports and not self.model(name).with_suffix(".npz").exists():
            self.exports[name] = self.processes.submit(export, name, self.model(name))

    def start_compile(self, case: Case) -> None:
        if case not in self.modules:
            self.modules[case] = self.threads.submit(self.compile, case)

    def start_peer(self, case: Case, prepare: Callable[..., None], *arguments: object) -> None:
        self.peers[case] = Peer(int(self.device.removeprefix("cuda:")), prepare, *arguments)

    def settle(self) -> None:
        """Waits for all that runs in the background."""
        wait(self.modules.values())
        wait([*self.exports.values(), *(peer.ready for peer in self.peers.values())])

    def file(self, case: Case, suffix: str) -> Path:
        return self.scratch / ("-".join(str(case).split()) + suffix)

    def arrays(self, case: Case, names: Callable[[str], bool]) -> dict[str, Any]:
        if case.model in self.exports:
            self.exports[case.model].result()
        with np.load(self.model(case.model).with_suffix(".npz")) as saved:
            arrays = {name: saved[name] for name in saved if names(name)}
        return {name: array[np.arange(case.batch) % len(array)] for name, array in arrays.items()}

    def on(self, verb: str, case: Case, model: Path, *more: object) -> str:
        return self.kernway(verb, model, "--device", case.device, "--inputs", self.file(case, ".npz"), *more)

    def compile(self, case: Case) -> Path:
        np.savez(self.file(case, ".npz"), **self.arrays(case, lambda name: name != "output"))
        return self.compile_again(case)

    def compile_again(self, case: Case) -> Path:
        module = self.file(case, ".kwm")
        options = ["--precision", case.precision, *(["--libs", case.libs] if case.libs else [])]
        self.on("compile", case, self.model(case.model), *options, "--no-cache", "-o", module)
        return module

    def run(self, verb: str, case: Case, *more: object) -> tuple[str, float]:
        """What the command prints, and its output's error: the worst of any item of the batch."""
        text = self.on(verb, case, self.modules[case].result(), "--output", self.file(case, ".out.npz"), *more)
        ours = np.load(self.file(case, ".out.npz"))["output"]
        theirs = self.arrays(case, lambda name: name == "output")["output"]
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise Failure(f"the output is {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}")
        gap, norm = (np.linalg.norm(x.reshape(case.batch, -1), axis=1) for x in (ours - theirs, theirs))
        return text, float(np.max(gap / norm))

    def judge(self, case: Case, error: float) -> str:
        is_right = error <= LIMITS[case.precision]
        if not is_right:
            self.problems.append(" ".join(str(case).split()))
        return f"  error {error:.1e}" + ("" if is_right else " WRONG")

    def time(self, case: Case) -> tuple[float, str]:
        """Milliseconds with the data on the device, and a verdict on the result."""
        text, error = self.run("bench", case, "--json", "--seconds", self.options.seconds)
        figures = json.loads(text)
        return figures.get("device_median_ms", figures["median_ms"]), self.judge(case, error)

    def profile(self, case: Case) -> list[dict[str, Any]]:
        text = self.on("profile", case, self.modules[case].result(), "--json", "--seconds", self.options.seconds / 2)
        if self.options.profiles:
            Path(self.options.profiles, self.file(case, ".json").name.replace(":", "")).write_text(text)
        return list(json.loads(text)["steps"])

    def cases(self, part: str) -> list[Case]:
        """What a part needs compiled."""
        batches = self.options.batches
        timed = [Case(m, b, self.device, self.precision) for b in batches for m in self.options.models or TIMED_MODELS]
        ways = [(self.device, self.precision)]
        if self.is_cuda and not self.options.precision:
            ways = [(self.device, "f32"), *ways, ("opencl:0", "f32")]
        checked = [Case(m, b, *way) for m in self.options.models or MODELS for b in batches for way in ways]
        on_device = [way for way in ways if way[0] == self.device]
        compared = [
            Case(m, b, *way) for m in self.options.models or LIBRARY_MODELS for b in batches for way in on_device
        ]
        return {
            "check": [case for case in checked if case.batch == batches[0] or case.device == self.device],
            "models": timed,
            "ours": timed,
            "libs": [replace(case, libs=libs) for case in compared for libs in ("", LIBRARIES)],
            "matmul": [Case("product", PRODUCT_SIZE, self.device, self.precision)],
            "cold": [Case("resnet50", 1, self.device, self.precision)],
        }.get(part, [])

    def suite(self, device: str, *more: str, wrapper: Iterable[str] = ()) -> subprocess.CompletedProcess[str]:
        chosen = ["--precision", self.options.precision] if self.options.precision and "--precision" not in more else []
        cases = [] if "--case" in more else [word for name in self.options.cases for word in ("--case", name)]
        return self.command("doctor", "--device", device, *chosen, *cases, *more, wrapper=wrapper)


SUITE_LINE = re.compile(r"^(ok|FAILED) +(f32|tf32|f16|bf16) +(\S+) +(.*(?:\n {10}.*)*)", re.MULTILINE)


def doctor(bench: Bench) -> None:
    devices = [bench.device, *(["opencl:0"] if bench.is_cuda and not bench.options.precision else [])]
    for device, done in zip(devices, bench.threads.map(bench.suite, devices), strict=True):
        lines: list[tuple[str, ...]] = SUITE_LINE.findall(done.stdout)

        # After a fault, CUDA fails every later call of that process, so such cases get one each.
        def alone(line: tuple[str, ...], device: str = device) -> tuple[str, ...]:
            status, precision, name, text = line
            if status == "ok" or "CUDA_ERROR" not in text:
                return line
            again = bench.suite(device, "--precision", precision, "--case", name)
            return tuple(next(iter(SUITE_LINE.findall(again.stdout)), ("FAILED", precision, name, again.stderr)))

        lines = list(bench.threads.map(alone, lines))
        for precision in dict.fromkeys(line[1] for line in lines):
            own = [line for line in lines if line[1] == precision]
            errors = [float(text.split()[1]) for status, _, _, text in own if status == "ok"]
            print(f"{device:9}{precision:5}{len(errors)} of {len(own)} pass, within {max(errors, default=0):.1e}")
            for _, _, name, text in (line for line in own if line[0] != "ok"):
                print(f"  FAILED {name}: {' '.join(text.split())[:300]}")
        if done.returncode:
            bench.problems.append(f"doctor on {device}")
            print(SUITE_LINE.sub("", done.stdout).strip()[-1500:], done.stderr.strip()[-600:], sep="\n")


def sanitize(bench: Bench) -> None:
    def check(job: tuple[str, str]) -> str:
        tool, precision = job
        wrapper = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "3"]
        done = bench.suite(bench.device, "--precision", precision, wrapper=wrapper)
        report = [line for line in done.stdout.splitlines() if line.startswith("=====") and "Host Frame" not in line]
        failed = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
        details = [*report[:16], *failed[:3], done.stderr.strip()[-300:]] if done.returncode else []
        verdict = bench.verdict(done.returncode == 0, f"{tool} in {precision}")
        summary = f"{len(SUITE_LINE.findall(done.stdout))} cases, {''.join(report[-1:]).strip('= ')}"
        return "\n  ".join([f"{tool:10}{precision:5}{summary}: {verdict}", *details])

    precisions = [bench.options.precision] if bench.options.precision else list(LIMITS)
    for text in bench.threads.map(check, [(tool, p) for tool in bench.options.tools for p in precisions]):
        print(text)


def check(bench: Bench) -> None:
    def row(case: Case) -> str:
        return bench.row(case, lambda case: bench.judge(case, bench.run("run", case)[1]))

    for text in bench.threads.map(row, bench.cases("check")):
        print(text)


def models(bench: Bench) -> None:
    bench.settle()
    cases, seconds = bench.cases("models"), bench.options.seconds
    ours: dict[Case, float] = {}
    theirs: dict[Case, float] = {}

    def beside_graph(case: Case) -> str:
        theirs[case] = bench.peers[case].call(gpu_peers.time_replay, seconds).result()
        ours[case], verdict = bench.time(case)
        return f"{ours[case]:8.3f} ms; CUDA graph {theirs[case]:7.3f} ms {theirs[case] / ours[case]:5.2f}x{verdict}"

    def beside_compiled(case: Case) -> str:
        compile_s = compiles[case].result()
        # Jobs that share the cores each take longer, so only one that ran alone is a fair yardstick.
        if (case.model, case.batch) == ("resnet50", 1) and len(compiles) == 1:
            bench.torch_compile_s = compile_s
        ms = bench.peers[case].call(gpu_peers.time_replay, seconds).result()
        theirs[case] = min(theirs[case], ms)
        return f"{ours[case]:8.3f} ms; compiled   {ms:7.3f} ms {ms / ours[case]:5.2f}x  after {compile_s:.0f} s"

    for case in cases:
        print(bench.row(case, beside_graph))
    if bench.options.compile:
        threads = max(CORES // len(cases), 1)
        compiles = {c: bench.peers[c].call(gpu_peers.compile_model, bench.file(c, ".torch"), threads) for c in ours}
        wait(compiles.values())
        for case in compiles:
            print(bench.row(case, beside_compiled))
    for batch in dict.fromkeys(case.batch for case in ours):
        mean = statistics.geometric_mean(theirs[case] / ours[case] for case in ours if case.batch == batch)
        timed = {case.model for case in ours if case.batch == batch}
        line = f"batch {batch}: {mean:.2f}x " + ("the faster peer" if bench.options.compile else "CUDA graphs alone")
        if bench.options.compile and timed == set(TIMED_MODELS) and (target := SPEED_UP_TARGETS.get(batch)):
            line += f", target {target}: {bench.verdict(mean >= target, f'speed at batch {batch}')}"
        print(line)


def ours(bench: Bench) -> None:
    def measure(case: Case) -> str:
        (ms, verdict), steps = bench.time(case), bench.profile(case)
        groups = defaultdict(list)
        for step in steps:
            groups[step["kernel"]].append(step)
        totals = {kernel: sum(step["median_ms"] for step in group) for kernel, group in groups.items()}
        lines = [f"{ms:8.3f} ms{verdict}; {len(steps)} steps, {sum(totals.values()):.3f} ms when timed apart"]
        for kernel in sorted(totals, key=lambda kernel: -totals[kernel])[: bench.options.kernels]:
            group, total = groups[kernel], totals[kernel]
            rate, each = sum(step["flops"] for step in group) / max(total, 1e-9) / 1e9, total / len(group) * 1e3
            figures = f"{total:9.3f} ms ={len(group):3} x{each:8.1f} us{rate:6.0f} TFLOP/s{group[0]['tasks']:7} blocks"
            lines.append(f"{figures}  {kernel}")
        return "\n".join(lines)

    bench.settle()
    for case in bench.cases("ours"):
        print(bench.row(case, measure))


def libs(bench: Bench) -> None:
    def measure(case: Case) -> str:
        (ms, verdict), (own_ms, own_verdict) = bench.time(case), bench.time(replace(case, libs=""))
        return f"{ms:8.3f} ms{verdict}; our kernels {own_ms:7.3f} ms {ms / own_ms:5.2f}x{own_verdict}"

    done = bench.suite(bench.device, "--libs", LIBRARIES)
    passed = [line for line in SUITE_LINE.findall(done.stdout) if line[0] == "ok"]
    print(f"doctor: {len(passed)} cases pass: {bench.verdict(done.returncode == 0, f'doctor with {LIBRARIES}')}")
    if done.returncode:
        failed = [line for line in done.stdout.splitlines() if not line.startswith(("ok", "optional"))]
        print(*failed[:16], done.stderr.strip()[-600:], sep="\n")
    bench.settle()
    for case in bench.cases("libs"):
        if case.libs:
            print(bench.row(case, measure))


def matmul(bench: Bench) -> None:
    def rate(ms: float) -> str:
        return f"{ms:.3f} ms ({2 * PRODUCT_SIZE**3 / ms / 1e9:.0f} TFLOP/s)"

    def measure(case: Case) -> str:
        (whole, verdict), steps = bench.time(case), bench.profile(case)
        kernel = sum(step["median_ms"] for step in steps if step["flops"])
        text = f"kernel {rate(kernel)}; whole run, with the cast from f32, {rate(whole)}{verdict}"
        if case not in bench.peers:
            return text
        timers = (gpu_peers.time_kernels, gpu_peers.time_replay)
        peer, peer_whole = (bench.peers[case].call(timer, bench.options.seconds).result() for timer in timers)
        met = bench.verdict(peer / kernel >= PRODUCT_TARGET, "the product's speed")
        return (
            f"{text}\ncuBLAS, with an f16 result:     kernel {rate(peer)}; whole run {rate(peer_whole)}\n"
            f"our kernel reaches {peer / kernel:.0%} of cuBLAS, target {PRODUCT_TARGET:.0%}: {met}"
        )

    bench.settle()
    print(bench.row(bench.cases("matmul")[0], measure))


def cold(bench: Bench) -> None:
    def measure(case: Case) -> str:
        begin = time.perf_counter()
        bench.compile_again(case)
        seconds = time.perf_counter() - begin
        if bench.torch_compile_s is None:
            return f"compiles in {seconds:.1f} s"
        share = seconds / bench.torch_compile_s
        verdict = bench.verdict(share <= COMPILE_TARGET, "compile time")
        return f"compiles in {seconds:.1f} s, {share:.2f} of torch.compile's time, target 0.33: {verdict}"

    bench.settle()
    print(bench.row(bench.cases("cold")[0], measure))


PARTS = {part.__name__: part for part in (doctor, sanitize, check, models, ours, libs, matmul, cold)}


def parse() -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("kernway", type=Path, help="the kernway program")
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all but ours)")
    add("--device", default="cuda:0")
    add("--precision", choices=LIMITS, help="check and time only this one, and only on --device")
    add("--models", type=names, default=[], metavar="A,B", help=f"some of {','.join(MODELS)}")
    add("--batches", type=lambda text: list(map(int, names(text))), default=[1, 32], metavar="1,32")
    add("--cases", type=names, default=[], metavar="A,B", help="the starts of the names of doctor's cases")
    add("--tools", type=names, default=["memcheck"], metavar="A,B", help="compute-sanitizer's (default: memcheck)")
    add("--compile", action="store_true", help="also time torch.compile")
    add("--kernels", type=int, default=KERNELS_SHOWN, metavar="N", help="how many kernels of a model `ours` lists")
    add("--profiles", type=Path, metavar="DIR", help="save each whole profile here")
    add("--seconds", type=float, default=0.3, help="for each timing")
    add("--timeout", type=float, default=120, help="seconds for each kernway command")
    add("--folder", type=Path, default=Path(__file__).parents[1] / "target/bench/gpu", help="keeps the exports")
    options = parser.parse_intermixed_args()
    if unknown := (set(options.parts) - set(PARTS)) | (set(options.models) - set(MODELS)):
        parser.error(f"no such part or model: {', '.join(sorted(unknown))}")
    needs_cuda = set() if options.device.startswith("cuda:") else {"sanitize", "models", "libs"}
    if refused := needs_cuda & set(options.parts):
        parser.error(f"{' and '.join(sorted(refused))} can run only on cuda:N")
    options.parts = options.parts or [part for part in PARTS if part not in {"ours", *needs_cuda}]
    options.kernway = options.kernway.resolve()
    return options


def run_parts(bench: Bench) -> None:
    parts = bench.options.parts
    cases = [case for part in parts for case in bench.cases(part)]
    for case in cases:
        bench.start_export(case.model)
    if "models" in parts:
        for case in bench.cases("models"):
            bench.start_peer(case, gpu_peers.prepare_model, case.model, case.batch)
    if "matmul" in parts and bench.is_cuda and bench.precision == "f16":
        bench.start_peer(bench.cases("matmul")[0], gpu_peers.prepare_product, PRODUCT_SIZE)
    print(bench.kernway("devices"), end="")
    for name in (name for name in PARTS if name in parts):
        begin = time.perf_counter()
        # A compile holds a thread while it waits for its export, so none starts before the suite has run.
        for case in cases if bench.cases(name) else []:
            bench.start_compile(case)
        print(f"== {name}", flush=True)
        PARTS[name](bench)
        print(f"   ({time.perf_counter() - begin:.0f} s)", flush=True)


def main() -> int:
    options = parse()
    for folder in filter(None, [options.folder, options.profiles]):
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        bench = Bench(options, Path(scratch))
        # NVRTC keeps a cache of its own, which would flatter a cold compile.
        os.environ.update(CUDA_CACHE_PATH=f"{scratch}/cuda", HF_HUB_OFFLINE="1")
        if "cold" in options.parts:
            os.environ["CUDA_CACHE_DISABLE"] = "1"
        if bench.is_cuda:
            # Containers often have NVIDIA's OpenCL without the file that announces it. This also makes it opencl:0.
            Path(scratch, "vendors").mkdir()
            Path(scratch, "vendors/nvidia.icd").write_text("libnvidia-opencl.so.1\n")
            os.environ["OCL_ICD_VENDORS"] = f"{scratch}/vendors/"
            os.environ.pop("OCL_ICD_FILENAMES", None)
        try:
            run_parts(bench)
        finally:
            for peer in bench.peers.values():
                peer.close()
    print(f"FAILED: {'; '.join(dict.fromkeys(bench.problems))}" if bench.problems else "all passed")
    return 1 if bench.problems else 0


if __name__ == "__main__":
    sys.exit(main())
