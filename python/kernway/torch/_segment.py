"""One stretch of a graph as Kernway runs it, with its weights compiled in for as long as they stay the same."""

import os
import shutil
import tempfile
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._devices import Device, resolve
from .._native import Watch
from .._ort_options import SessionOptions
from .._ort_session import InferenceSession
from . import _protobuf
from ._graph import Graph, element

# A weight that has changed this often becomes an input, which is slower to use but needs no compile.
_MOST_CHANGES = 2
# One graph may serve many modules, such as the layers of a model. Those past this many share a build without weights.
_MOST_BUILDS = 16
_WEIGHTS_FILE = "weights"


@dataclass(frozen=True)
class Options:
    device: str | Device | None = None
    """Where to run tensors that are on the CPU, such as `opencl:0` or a node's device."""
    threads: int | None = None
    """By default `torch.get_num_threads()`."""
    precision: str | None = None
    """By default that of the model's products, on CUDA, and otherwise `f32`."""
    freeze: bool = True
    """Whether parameters and buffers are compiled in."""
    strict: bool = False
    """Whether to raise, where something would otherwise be left to PyTorch."""


def _stamp(weight: Any) -> tuple[int, int]:
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


class _Build:
    def __init__(
        self, session: InferenceSession, frozen: list[int], tensors: Sequence[Any], orders: Sequence[Any]
    ) -> None:
        self.session, self.frozen = session, frozen
        self.given = sorted(set(range(len(tensors))) - set(frozen))
        self.stamps = [_stamp(tensors[at]) for at in frozen]
        # Held, so that no other tensor comes to have one of their addresses.
        self._weights = [tensors[at].detach().permute(orders[at]) for at in frozen]
        self._owners = [weakref.ref(tensors[at]) for at in frozen]
        self._watch = Watch([weight if weight.is_cpu else np.empty(0) for weight in self._weights])

    def serves(self, tensors: Sequence[Any]) -> bool:
        if self.frozen and tensors[self.frozen[0]].data_ptr() != self.stamps[0][0]:
            return False
        return [_stamp(tensors[at]) for at in self.frozen] == self.stamps and not self._watch.changed()

    def is_live(self) -> bool:
        """Whether its weights still exist, at their addresses. If not, the watch must not read there."""
        owners = (owner() for owner in self._owners)
        places = zip(owners, self._weights, self.stamps, strict=True)
        return all(owner is not None and weight.data_ptr() == stamp[0] for owner, weight, stamp in places)

    def changes(self, tensors: Sequence[Any]) -> set[int]:
        """The weights that differ, if these tensors are its own module's; and otherwise none."""
        pairs = [(at, _stamp(tensors[at]), stamp) for at, stamp in zip(self.frozen, self.stamps, strict=True)]
        if all(now[0] != then[0] for _, now, then in pairs):
            return set()
        written = self._watch.changed() if self.is_live() else []
        counted = {at for at, now, then in pairs if now != then}
        uncounted = {self.frozen[at] for at in written} - counted
        if uncounted and self._watch.was_late:
            warnings.warn(
                "a weight was written in a way that PyTorch does not count, so recent calls may have used its old "
                "values; pass options={'freeze': False}",
                stacklevel=2,
            )
        return counted | uncounted


class Segment:
    """Inputs and outputs come with the order of their axes in memory, in which they cross with no copy."""

    def __init__(
        self,
        graph: Graph,
        inputs: list[tuple[str, list[int]]],
        weights: list[int],
        outputs: list[tuple[str, torch.dtype, list[int]]],
        device: torch.device,
        operands: set[torch.dtype],
        options: Options,
    ) -> None:
        self._graph, self._weights, self._outputs, self._options = graph, weights, outputs, options
        self._names, self._orders = [name for name, _ in inputs], [order for _, order in inputs]
        self._restoring = [[order.index(axis) for axis in range(len(order))] for _, _, order in outputs]
        self._device = options.device if options.device and device.type == "cpu" else str(device)
        self._is_elsewhere = self._device != str(device)
        self._precision = options.precision or _precision(device, operands)
        self._builds: list[_Build] = []
        self._changes = Counter[int]()
        self._lock = threading.Lock()

    def run(self, tensors: list[Any], sizes: list[int]) -> list[Any]:
        build = next((build for build in self._builds if build.serves(tensors)), None) or self._build(tensors)
        feed = {name: np.empty((size, 0), np.uint8) for name, size in zip(self._graph.carried, sizes, strict=True)}
        for at in build.given:
            feed[self._names[at]] = tensors[at].detach().permute(self._orders[at]).contiguous()
        if self._is_elsewhere:
            results = [*map(_from_numpy, build.session.run(None, feed))]
        else:
            results = [*map(torch.from_dlpack, build.session.run_on_device(None, feed))]
        return [result.permute(order) for result, order in zip(results, self._restoring, strict=True)]

    def _build(self, tensors: list[Any]) -> _Build:
        with self._lock:
            if found := next((build for build in self._builds if build.serves(tensors)), None):
                return found
            changes = [build.changes(tensors) for build in self._builds]
            self._changes.update(set().union(*changes))
            unchanged = (build for build, changed in zip(self._builds, changes, strict=True) if not changed)
            kept = [build for build in unchanged if build.is_live()]
            frozen = [at for at in self._weights if self._changes[at] < _MOST_CHANGES and len(kept) < _MOST_BUILDS]
            build = _Build(self._compile(frozen, tensors), frozen, tensors, self._orders)
            self._builds = [*kept, build]
            return build

    def _compile(self, frozen: list[int], tensors: list[Any]) -> InferenceSession:
        folder = tempfile.mkdtemp(prefix="kernway-")
        try:
            options = SessionOptions(intra_op_num_threads=self._options.threads or torch.get_num_threads())
            provider = resolve(self._device), {"precision": self._precision}
            session = InferenceSession(self._write(folder, frozen, tensors), options, [provider])
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        remove = weakref.finalize(session, _remove, folder, os.getpid())
        # With free sizes, a later run may need a compile for its own shapes.
        shapes = (shape for _, shape in self._graph.inputs.values())
        if hasattr(session, "module") and all(isinstance(extent, int) for shape in shapes for extent in shape):
            remove()
        return session

    def _write(self, folder: str, frozen: list[int], tensors: list[Any]) -> str:
        inputs, initializers = dict(self._graph.inputs), list(self._graph.constants)
        with open(os.path.join(folder, _WEIGHTS_FILE), "wb") as file:
            for at in frozen:
                weight = tensors[at].detach().permute(self._orders[at]).cpu().contiguous()
                name, (kind, _) = self._names[at], inputs.pop(self._names[at])
                initializers.append(_protobuf.external_tensor(name, kind, [*weight.shape], _WEIGHTS_FILE, file.tell()))
                if weight.numel():
                    file.write(weight.flatten().clone().view(torch.uint8).numpy())
        declared = [_protobuf.value_info(name, *described) for name, described in inputs.items()]
        results = [_protobuf.value_info(name, element(dtype), None) for name, dtype, _ in self._outputs]
        with open(path := os.path.join(folder, "torch.onnx"), "wb") as file:
            file.write(_protobuf.model(self._graph.nodes, initializers, declared, results))
        return path


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _from_numpy(array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _precision(device: torch.device, operands: set[torch.dtype]) -> str:
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return "f32"
    if operands in ({torch.float16}, {torch.bfloat16}):
        return "f16" if torch.float16 in operands else "bf16"
    return "f32" if torch.get_float32_matmul_precision() == "highest" else "tf32"
