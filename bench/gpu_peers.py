"""PyTorch on a GPU, timed as Kernway is: from the launch of a recorded graph until the host sees it end.

Each peer has a process of its own. They all get ready at once, and then take turns on the GPU.
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

WARM_UP_RUNS = 3

held: dict[str, Any] = {}
"""What a peer's process keeps between calls."""


class Peer:
    """A process that starts `prepare` at once, and runs later calls after it."""

    def __init__(self, gpu: int, prepare: Callable[..., None], *arguments: object) -> None:
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.ready = self.process.submit(start, gpu, prepare, *arguments)

    def call(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        self.ready.result()
        return self.process.submit(function, *arguments)

    def close(self) -> None:
        self.process.shutdown(wait=False, cancel_futures=True)


def start(gpu: int, prepare: Callable[..., None], *arguments: object) -> None:
    import torch

    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    torch.cuda.set_device(gpu)
    prepare(*arguments)
    torch.cuda.synchronize()


def prepare_model(name: str, batch: int) -> None:
    import gpu_models
    import torch

    with torch.device("cuda"):
        model = gpu_models.build(name, "sdpa")
    model = model.to("cuda", torch.float16, memory_format=torch.channels_last)
    inputs = [torch.from_numpy(array).cuda() for array in gpu_models.samples(model, batch + 1).values()]
    inputs = [x.half().contiguous(memory_format=torch.channels_last) if x.is_floating_point() else x for x in inputs]
    # This loads the libraries. Its batch is another, because cuDNN remembers its choice for each shape, and must
    # make the real one by timing, when nothing else is on the GPU.
    model(*inputs)
    held.update(model=model, inputs=[x[:batch] for x in inputs])


def prepare_product(size: int) -> None:
    import torch

    torch.manual_seed(0)
    inputs = [torch.randn(size, size, device="cuda", dtype=torch.float16) * gain for gain in (1.0, size**-0.5)]
    held.update(model=torch.nn.functional.linear, inputs=inputs)
    held["model"](*inputs)


def compile_model(cache: Path, threads: int) -> float:
    """Replaces the model by its compiled form, from an empty cache. Returns the seconds that took."""
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(cache), TRITON_CACHE_DIR=str(cache / "triton"))
    import torch
    import torch._inductor.config

    torch._inductor.config.compile_threads = threads
    begin = time.perf_counter()
    held["model"] = torch.compile(held["model"], dynamic=False)
    held["model"](*held["inputs"])
    torch.cuda.synchronize()
    return time.perf_counter() - begin


def record() -> Any:
    import torch

    torch.backends.cudnn.benchmark = True
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_RUNS):
            held["model"](*held["inputs"])
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        held["output"] = held["model"](*held["inputs"])
    return graph


def median_ms(measure: Callable[[], float], seconds: float) -> float:
    for _ in range(WARM_UP_RUNS):
        measure()
    times, end = [measure()], time.perf_counter() + seconds
    while time.perf_counter() < end:
        times.append(measure())
    return statistics.median(times)


def time_replay(seconds: float) -> float:
    import torch

    graph, stream = record(), torch.cuda.current_stream()

    def measure() -> float:
        begin = time.perf_counter()
        graph.replay()
        stream.synchronize()
        return (time.perf_counter() - begin) * 1e3

    return median_ms(measure, seconds)


def time_kernels(seconds: float) -> float:
    """By events, as `kernway profile` does. A replay goes first, so that the GPU does not wait for the launch."""
    import torch

    graph, (begin, end) = record(), (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def measure() -> float:
        graph.replay()
        begin.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(begin.elapsed_time(end))

    return median_ms(measure, seconds)
