"""PyTorch's views, indexing and new tensors in ONNX."""

import itertools
from typing import Any

import torch

from ._graph import Graph, Value, is_whole, lowers, require

_FAR = 1 << 62

lowers("alias clone lift_fresh_copy")(lambda g, x, *_: x.name)
lowers("view _unsafe_view unsqueeze squeeze.dim squeeze.dims")(lambda g, x, *_: g.reshape(x))
lowers("permute")(lambda g, x, order: g.transpose(x.name, [axis % x.rank for axis in order]))
lowers("expand")(lambda g, x, *_: g.expand(x))
lowers("copy")(lambda g, x, source, _: g.expand(g.rounded(g.cast(source), x.declared)))
lowers("full full_like")(lambda g, _, value, *rest: g.expand(g.cast(value)))
lowers("scalar_tensor")(lambda g, value, *_: g.cast(value))
lowers("repeat")(
    lambda g, x, counts: g.op("Tile", g.reshape(x, [1] * (len(counts) - x.rank) + [*x.shape]), g.sizes(counts))
)
lowers("tril")(lambda g, x, diagonal: g.op("Trilu", x, g.cast(diagonal, torch.int64), upper=0))
lowers("triu")(lambda g, x, diagonal: g.op("Trilu", x, g.cast(diagonal, torch.int64), upper=1))


def _positions(g: Graph, count: Any) -> str:
    return g.op("Range", g.constant(0), g.cast(count, torch.int64), g.constant(1))


@lowers("arange.start_step prims::iota")
def _range(g: Graph, *_: Any) -> str:
    dtype = torch.int64 if all(is_whole(g.arguments[name]) for name in ("start", "step")) else torch.float64
    start, step = (g.cast(g.arguments[name], dtype) for name in ("start", "step"))
    steps = g.convert(_positions(g, g.shape[0]), torch.int64, dtype)
    return g.convert(g.op("Add", start, g.op("Mul", steps, step)), dtype, g.dtype)


def _start(g: Graph, start: Any, extent: Any) -> str:
    """Where a slice begins, with Python's rules for negative and distant bounds."""
    start = start or 0
    if isinstance(start, int) and isinstance(extent, int):
        return g.size(slice(start, None).indices(extent)[0])
    if start == 0:
        return g.size(0)
    is_negative = start < 0 if isinstance(start, int) else start.is_negative
    require(is_negative is not None)
    return g.op("Max", g.size(extent + start), g.size(0)) if is_negative else g.op("Min", g.size(start), g.size(extent))


def _part(g: Graph, x: Value, axis: int, start: str, count: Any, step: int = 1) -> str:
    end = g.op("Add", start, g.size(count * step - step + 1 if count != 0 else 0))
    return g.op("Slice", x, start, end, g.constant([axis]), g.constant([step]))


@lowers("slice.Tensor")
def _slice(g: Graph, x: Value, axis: int, start: Any, _: Any, step: Any) -> str:
    if g.shape == x.shape:
        return x.name
    require(isinstance(step, int))
    # The reshape gives the extent PyTorch's own formula, by which later nodes know it.
    return g.reshape(_part(g, x, axis, _start(g, start, x.shape[axis]), g.shape[axis], step))


@lowers("select.int")
def _select(g: Graph, x: Value, axis: int, index: Any) -> str:
    return g.op("Gather", x, g.cast(index, torch.int64), axis=axis)


@lowers("split_with_sizes")
def _split(g: Graph, x: Value, sizes: list[Any], axis: int) -> list[str]:
    starts = itertools.accumulate(sizes, initial=0)
    return [_part(g, x, axis, g.size(start), size) for start, size in zip(starts, sizes, strict=False)]


@lowers("cat")
def _concatenate(g: Graph, parts: list[Value], axis: int) -> str:
    # PyTorch passes over tensors of shape [0], whatever the others' rank.
    parts = [part for part in parts if part.shape != (0,)]
    require(parts)
    return g.op("Concat", *map(g.cast, parts), axis=axis)


@lowers("flip")
def _flip(g: Graph, x: Value, axes: list[int]) -> str:
    require(x.rank > 0 and axes)
    return g.op(
        "Slice",
        x,
        *(g.constant(numbers) for numbers in ([-1] * len(axes), [-_FAR] * len(axes), axes, [-1] * len(axes))),
    )


def _pad(g: Graph, x: Value, amounts: list[Any], mode: str, value: Any = 0) -> str:
    require(amounts and (mode == "constant" or all(isinstance(amount, int) and amount >= 0 for amount in amounts)))
    untouched = [0] * (x.rank - len(amounts) // 2)
    return g.op("Pad", x, g.sizes([*untouched, *amounts[-2::-2], *untouched, *amounts[::-2]]), g.cast(value), mode=mode)


lowers("constant_pad_nd")(lambda g, x, amounts, value: _pad(g, x, amounts, "constant", value))
lowers("reflection_pad1d reflection_pad2d reflection_pad3d")(lambda g, x, amounts: _pad(g, x, amounts, "reflect"))
lowers("replication_pad1d replication_pad2d replication_pad3d")(lambda g, x, amounts: _pad(g, x, amounts, "edge"))


def _unwrapped(g: Graph, indices: Value) -> str:
    """ONNX counts a negative index from the end. Where PyTorch refuses one, this puts it out of range."""
    wide = g.cast(indices, torch.int64)
    return g.op("Where", g.op("Less", wide, g.constant(0)), g.constant(_FAR), wide)


@lowers("embedding")
def _embed(g: Graph, table: Value, indices: Value, *_: Any) -> str:
    return g.op("Gather", table, _unwrapped(g, indices))


@lowers("index_select")
def _take(g: Graph, x: Value, axis: int, indices: Value) -> str:
    require(x.rank > 0)
    return g.reshape(g.op("Gather", x, _unwrapped(g, indices), axis=axis))


@lowers("gather")
def _gather(g: Graph, x: Value, axis: int, indices: Value, _: bool) -> str:
    require(x.rank == indices.rank > 0)
    return g.op("GatherElements", x, _unwrapped(g, indices), axis=axis)


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(g: Graph, x: Value, indices: list[Value | None]) -> str:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(given and all(index.dtype in (torch.int64, torch.int32) for index in given.values()))
    axes, rank = list(given), max(index.rank for index in given.values())
    if len(axes) == 1:
        return g.op("Gather", x, g.cast(given[axes[0]], torch.int64), axis=axes[0])
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    shapes = [[1] * (rank - index.rank) + [*index.shape] for index in given.values()]
    is_grid = rank == len(axes) and all(set(shape[:at] + shape[at + 1 :]) <= {1} for at, shape in enumerate(shapes))
    if is_grid and axes[-1] - axes[0] == len(axes) - 1:
        result = x.name
        for at, (axis, index) in enumerate(given.items()):
            result = g.op("Gather", result, g.reshape(g.cast(index, torch.int64), [shapes[at][at]]), axis=axis)
        return result
    common = g.shape[first : first + rank]
    columns = [g.reshape(g.expand(g.cast(index, torch.int64), common), [*common, 1]) for index in given.values()]
    leading = g.transpose(x.name, axes + [axis for axis in range(x.rank) if axis not in axes])
    gathered = g.op("GatherND", leading, g.op("Concat", *columns, axis=-1))
    return g.transpose(gathered, [*range(rank, rank + first), *range(rank), *range(rank + first, len(g.shape))])


def _overwrite(g: Graph, x: Value, source: str, axis: int, positions: str, count: Any) -> str:
    axis %= x.rank
    along = g.reshape(positions, [count if other == axis else 1 for other in range(x.rank)])
    shape = [count if other == axis else extent for other, extent in enumerate(x.shape)]
    return g.op("ScatterElements", x, g.expand(along, shape), g.reshape(source, shape), axis=axis)


@lowers("slice_scatter")
def _write_slice(g: Graph, x: Value, source: Value, axis: int, start: Any, _: Any, step: Any) -> str:
    if source.shape == x.shape:
        return g.cast(source)
    steps = g.op("Mul", _positions(g, source.shape[axis]), g.cast(step, torch.int64))
    return _overwrite(
        g, x, g.cast(source), axis, g.op("Add", steps, _start(g, start, x.shape[axis])), source.shape[axis]
    )


@lowers("select_scatter")
def _write_one(g: Graph, x: Value, source: Value, axis: int, index: Any) -> str:
    return _overwrite(g, x, g.cast(source), axis, g.size(index), 1)
