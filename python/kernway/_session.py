"""A module that is ready to run."""

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _native
from ._arrays import Feed, dtype_named
from ._devices import Device, resolve
from .errors import InvalidInputError

if TYPE_CHECKING:
    from ._compile import Module


@dataclass(frozen=True)
class Port:
    """An input or an output. A free dimension is its name, or an expression over such names."""

    name: str
    dtype: np.dtype[Any]
    shape: list[int | str]
    kind: Literal["tensor", "optional", "sequence"]


@dataclass(frozen=True)
class Step:
    """One kernel, or with `host` the host's work for a branch or a loop. The numbers are sums over its `calls`."""

    kernel: str
    nodes: list[str]
    seconds: float
    calls: int
    flops: int
    bytes: int
    weight_bytes: int
    host: bool


@dataclass(frozen=True)
class Profile:
    """Each step's median time over `runs`, in order, and the median of whole runs. It prints as a table."""

    steps: list[Step]
    runs: int
    run_seconds: float

    def __str__(self) -> str:
        total = sum(step.seconds for step in self.steps) or 1.0
        lines = [f"{'ms':>9} {'share':>6} {'GFLOP/s':>8} {'GB/s':>7}  kernel and nodes"]
        for step in sorted(self.steps, key=lambda step: -step.seconds):
            flops, moved = (amount / (step.seconds or float("inf")) / 1e9 for amount in (step.flops, step.bytes))
            numbers = f"{step.seconds * 1e3:9.3f} {step.seconds / total:6.1%} {flops:8.1f} {moved:7.1f}"
            lines.append(f"{numbers}  {step.kernel} {step.nodes[:3]}")
        return "\n".join([*lines, f"{self.run_seconds * 1e3:9.3f} for a whole run"])


class Session(_native.Session):
    """A module loaded on a device. Any number of threads can run it at once.

    It pickles as its module and its device. A child of `fork` loads it again at its first run.
    """

    _sequences: tuple[str, ...] = ()

    def __init__(self, module: "Module", device: str | Device = "cpu", threads: int | None = None) -> None:
        if threads is not None and not 1 <= operator.index(threads) <= 1 << 16:
            raise InvalidInputError(f"cannot run on {threads} threads; pass 1 or more, or None for every core")
        self.module, self.device, self._threads = module, resolve(device), threads
        self._load(module._native, self.device, threads, list(self._sequences))

    @property
    def inputs(self) -> list[Port]:
        return [Port(name, dtype_named(dtype), shape, kind) for name, dtype, shape, kind in self._describe()[0]]

    @property
    def outputs(self) -> list[Port]:
        return [Port(name, dtype_named(dtype), shape, kind) for name, dtype, shape, kind in self._describe()[1]]

    @property
    def target(self) -> str:
        """The one of the module's targets that was chosen."""
        return self._describe()[2]

    @property
    def threads(self) -> int:
        return self._describe()[3]

    def __call__(self, inputs: Feed | None = None, /, **named: Any) -> dict[str, Any]:
        """Like `run`, with the outputs by name."""
        return dict(zip(self._output_names(), self.run(None, {**(inputs or {}), **named}), strict=True))

    def profile(self, inputs: Feed, seconds: float = 1.0) -> Profile:
        """Runs the model for about `seconds`, and at least five times, and times each step."""
        steps, runs, run_seconds = self._profile(inputs, seconds)
        return Profile([Step(*step) for step in steps], runs, run_seconds)

    def _output_names(self) -> list[str]:
        if "_names" not in vars(self):
            self._names = [name for name, *_ in self._describe()[1]]
        return self._names

    def _specialized(self, inputs: Feed) -> "Session | None":
        """The extension asks this for another session, when this one's module does not serve the inputs' shapes."""
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), vars(self))


def _restore(kind: type[Session], state: dict[str, Any]) -> Session:
    session = kind.__new__(kind)
    vars(session).update(state)
    if "module" in state:
        Session.__init__(session, session.module, session.device, session._threads)
    return session
