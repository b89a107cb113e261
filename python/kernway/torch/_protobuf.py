"""Writes the few ONNX messages that are needed, so that the backend needs nothing but PyTorch."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

_OPSET, _IR_VERSION = 23, 11
_FLOAT, _INT, _STRING, _INTS = 1, 2, 3, 7


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _field(tag: int, value: Any) -> bytes:
    """A list is the field repeated."""
    if isinstance(value, list | tuple):
        return b"".join(_field(tag, item) for item in value)
    if isinstance(value, int):
        return _varint(tag << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(tag << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(tag << 3 | 2) + _varint(len(data)) + data


def _message(fields: Mapping[int, Any]) -> bytes:
    return b"".join(_field(tag, value) for tag, value in fields.items())


def _attribute(name: str, value: Any) -> bytes:
    kinds = [(float, 2, _FLOAT), (int, 3, _INT), (str, 4, _STRING)]
    tag, kind = next(((tag, kind) for of, tag, kind in kinds if isinstance(value, of)), (8, _INTS))
    return _message({1: name, tag: value, 20: kind})


def node(
    name: str, operator: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any]
) -> bytes:
    return _message({1: inputs, 2: outputs, 3: name, 4: operator, 5: [_attribute(*one) for one in attributes.items()]})


def tensor(name: str, element: int, shape: Sequence[int], data: bytes) -> bytes:
    return _message({1: shape, 2: element, 8: name, 9: data})


def external_tensor(name: str, element: int, shape: Sequence[int], file: str, offset: int) -> bytes:
    entries = [_message({1: "location", 2: file}), _message({1: "offset", 2: str(offset)})]
    return _message({1: shape, 2: element, 8: name, 13: entries, 14: 1})


def value_info(name: str, element: int, shape: Sequence[int | str] | None) -> bytes:
    axes = [_message({1 if isinstance(extent, int) else 2: extent}) for extent in shape or []]
    described = {1: element} if shape is None else {1: element, 2: _message({1: axes})}
    return _message({1: name, 2: _message({1: _message(described)})})


def model(nodes: list[bytes], initializers: list[bytes], inputs: list[bytes], outputs: list[bytes]) -> bytes:
    graph = _message({1: nodes, 2: "torch", 5: initializers, 11: inputs, 12: outputs})
    return _message({1: _IR_VERSION, 7: graph, 8: _message({2: _OPSET})})
