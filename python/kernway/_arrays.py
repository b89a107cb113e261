"""The types of what goes into a run, and the slow ways to an array."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Feed: TypeAlias = Mapping[str, Any]


def dtype_named(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        # Importing it teaches numpy the names.
        import ml_dtypes  # noqa: F401

        return np.dtype(name)


def as_array(value: Any, dtype: np.dtype[Any] | None) -> Array:
    """The extension calls this for all but arrays. Floats may round to `dtype`, but no integer may change."""
    found = np.asarray(value)
    if found.dtype.kind in "OSU":
        raise TypeError("it holds something other than numbers")
    if dtype is None:
        return found
    with np.errstate(invalid="ignore"):
        converted = found.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(found, converted):
        raise ValueError(f"it holds a number that {dtype} cannot")
    return converted
