"""A batch's way through the user's functions and the model, for Ray Data and Ray Serve alike."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._session import Session
from ..errors import InputTypeError

Arrays: TypeAlias = dict[str, Any]
Preprocess: TypeAlias = Callable[[Any], Mapping[str, Any]]
"""From a batch, or a request's body, to the model's inputs."""
Postprocess: TypeAlias = Callable[[Arrays, Arrays], Mapping[str, Any]]
"""From the model's outputs and its inputs to the result."""


def check_steps(**steps: Any) -> None:
    for name, step in steps.items():
        if step is not None and not callable(step):
            raise InputTypeError(f"{name} must be a function, not {type(step).__name__}")


def by_name(arrays: Any, what: str) -> Arrays:
    if not isinstance(arrays, Mapping):
        raise InputTypeError(f"{what} must be a dict of arrays by name, not {type(arrays).__name__}")
    return dict(arrays)


def run(session: Session, inputs: Arrays, postprocess: Postprocess | None) -> Arrays:
    outputs = session(inputs)
    return outputs if postprocess is None else by_name(postprocess(outputs, inputs), "the result of postprocess")
