"""How ONNX Runtime names and numbers the types of elements."""

from typing import Any

import numpy as np

from ._arrays import dtype_named
from .errors import InputTypeError

_NUMBERS = {
    **{"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9},
    **{"float16": 10, "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16, "float8_e4m3fn": 17},
    **{"float8_e4m3fnuz": 18, "float8_e5m2": 19, "float8_e5m2fnuz": 20, "uint4": 21, "int4": 22},
}


def type_text(dtype: str | None, is_sequence: bool = False, is_optional: bool = False) -> str:
    element = {"float32": "float", "float64": "double", None: "undefined"}.get(dtype) or str(dtype).replace("_", "")
    text = f"seq(tensor({element}))" if is_sequence else f"tensor({element})"
    return f"optional({text})" if is_optional else text


def number_of(dtype: str) -> int:
    return _NUMBERS.get(dtype, 0)


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From numpy's type, or from ONNX's number for it."""
    if not isinstance(element_type, int):
        named: np.dtype[Any] = np.dtype(element_type)
        return named
    for name, number in _NUMBERS.items():
        if number == element_type:
            return dtype_named(name)
    raise InputTypeError(f"ONNX's element type {element_type} is not supported")
