"""Finding faster kernels by measuring them."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Unpack

from . import _native
from ._arrays import Feed
from ._devices import Device, resolve
from ._settings import CompileOptions, Model, model_file, settings
from .errors import InvalidInputError

# The folder goes first, so that the worker has this very build however the parent found it.
_WORKER = "import sys; sys.path.insert(0, sys.argv[1]); import kernway._native as native; native.work_for_tuner()"


@dataclass(frozen=True)
class TuningRecord:
    """The knobs that are not at their defaults for one operator and its operands' types, and their gain there."""

    problem: str
    setting: dict[str, str]
    speedup: float


@dataclass(frozen=True)
class TuningReport:
    """How far tuning has come on one kind of device. `default_seconds` is `None` until a run has been timed."""

    device: str
    speedup: float
    default_seconds: float | None
    candidates: int
    resumed: int
    trials: int
    failed_trials: int
    is_exhausted: bool
    records: list[TuningRecord]


@dataclass
class Search:
    devices: list[Device]
    threads: int | None
    budget: float
    trial_limit: float | None
    worker: tuple[str, list[str]]
    on_progress: Callable[[Any], object] | None


def tune(
    model: Model,
    inputs: Feed,
    *,
    devices: str | Device | Iterable[str | Device] = "cpu",
    budget: float = 600.0,
    threads: int | None = None,
    trial_limit: float | None = None,
    on_progress: Callable[[TuningReport], object] | None = None,
    **options: Unpack[CompileOptions],
) -> list[TuningReport]:
    """Tunes `model` by running it on `inputs` for `budget` seconds, and reports on each kind of device.

    Later compiles with the same `shapes` use what it finds. After Ctrl-C it keeps what has won, and then raises.
    """
    chosen = [resolve(device) for device in ([devices] if isinstance(devices, str | Device) else devices)]
    if not chosen:
        raise InvalidInputError("tuning needs at least one device")
    if isinstance(budget, str) or isinstance(trial_limit, str):
        raise InvalidInputError("`budget` and `trial_limit` are numbers of seconds, such as 120")
    worker = sys.executable, ["-P", "-c", _WORKER, os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
    tell = None if on_progress is None else lambda fields: on_progress(_report(fields))
    with model_file(model) as path, settings(chosen[0], options) as compiling:
        reports = _native.tune(path, inputs, compiling, Search(chosen, threads, budget, trial_limit, worker, tell))
    return [_report(fields) for fields in reports]


def _report(fields: Any) -> TuningReport:
    arguments: list[Any] = [*fields[:-1], [TuningRecord(*record) for record in fields[-1]]]
    return TuningReport(*arguments)
