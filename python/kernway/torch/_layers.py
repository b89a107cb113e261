"""PyTorch's products, windows, normalisations and attention in ONNX, each kept whole."""

from typing import Any

import torch

from ._graph import Graph, Value, lowers, require

_ATTENTION = "flash_attention_for_cpu flash_attention efficient_attention cudnn_attention".split()
PRODUCTS = ("mm", "bmm", "addmm", "convolution", *(f"_scaled_dot_product_{kind}" for kind in _ATTENTION))


def _each(values: list[int], count: int) -> list[int]:
    return list(values) * count if len(values) == 1 else list(values)


lowers("mm bmm")(lambda g, left, right: g.op("MatMul", left, right))


@lowers("addmm")
def _linear(g: Graph, bias: Value, left: Value, right: Value, beta: Any, alpha: Any) -> str:
    product = g.op("MatMul", left, right)
    product = product if alpha == 1 else g.op("Mul", product, g.cast(alpha))
    return product if beta == 0 else g.op("Add", product, bias if beta == 1 else g.op("Mul", bias, g.cast(beta)))


@lowers("convolution")
def _convolve(g: Graph, x: Value, weight: Value, bias: Value | None, *window: Any) -> str:
    stride, padding, dilation, is_transposed, extra, groups = window
    count = weight.rank - 2
    require(x.rank == weight.rank and g.dtype.is_floating_point)
    form = {"strides": _each(stride, count), "pads": _each(padding, count) * 2, "dilations": _each(dilation, count)}
    operands = [g.cast(operand) for operand in (x, weight, bias) if operand is not None]
    if is_transposed:
        return g.op("ConvTranspose", *operands, group=groups, output_padding=_each(extra, count), **form)
    return g.op("Conv", *operands, group=groups, **form)


def _pool(g: Graph, operator: str, x: Value, count: int, window: list[Any], **form: Any) -> str:
    require(g.dtype.is_floating_point)
    kernel, stride, padding = (_each(values, count) for values in (window[0], window[1] or window[0], window[2]))
    batched = x if x.rank == count + 2 else g.reshape(x, [1, *x.shape])
    return g.reshape(g.op(operator, batched, kernel_shape=kernel, strides=stride, pads=padding * 2, **form))


def _pools(count: int) -> None:
    @lowers(f"max_pool{count}d_with_indices")
    def maximum(g: Graph, x: Value, kernel: Any, stride: Any, padding: Any, dilation: Any, rounds_up: bool) -> str:
        form = {"dilations": _each(dilation, count), "ceil_mode": int(rounds_up)}
        return _pool(g, "MaxPool", x, count, [kernel, stride, padding], **form)

    @lowers(f"avg_pool{count}d")
    def average(g: Graph, x: Value, kernel: Any, stride: Any, padding: Any, *rest: Any) -> str:
        rounds_up, counts_padding, divisor = rest
        require(divisor is None)
        form = {"ceil_mode": int(rounds_up), "count_include_pad": int(counts_padding)}
        return _pool(g, "AveragePool", x, count, [kernel, stride, padding], **form)


_pools(2)
_pools(3)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    g: Graph, x: Value, weight: Any, bias: Any, mean: Value, variance: Value, _: Any, epsilon: float
) -> str:
    scale, shift = (g.expand(g.cast(given or default), mean.shape) for given, default in ((weight, 1), (bias, 0)))
    return g.op("BatchNormalization", x, scale, shift, g.cast(mean), g.cast(variance), epsilon=1.0 * epsilon)


@lowers("native_layer_norm")
def _layer_norm(g: Graph, x: Value, shape: list[Any], weight: Any, bias: Any, epsilon: float) -> str:
    require(g.dtype == torch.float32)
    scale = g.cast(weight) if weight else g.expand(g.cast(1), shape)
    shift = [g.cast(bias)] if bias else []
    return g.op("LayerNormalization", x, scale, *shift, axis=-len(shape), epsilon=1.0 * epsilon)


@lowers("native_group_norm")
def _group_norm(g: Graph, x: Value, weight: Any, bias: Any, *rest: Any) -> str:
    _, channels, _, groups, epsilon = rest
    require(g.dtype == torch.float32)
    scale, shift = (g.expand(g.cast(given or default), [channels]) for given, default in ((weight, 1), (bias, 0)))
    return g.op("GroupNormalization", x, scale, shift, num_groups=groups, epsilon=1.0 * epsilon)


def _softmax(g: Graph, operator: str, x: Value, axis: int) -> str:
    require(x.rank > 0)
    return g.op(operator, g.cast(x), axis=axis)


lowers("_softmax")(lambda g, x, axis, _: _softmax(g, "Softmax", x, axis))
lowers("_log_softmax")(lambda g, x, axis, _: _softmax(g, "LogSoftmax", x, axis))


@lowers(" ".join(f"_scaled_dot_product_{kind}" for kind in _ATTENTION))
def _attend(g: Graph, query: Value, key: Value, value: Value, *_: Any) -> str:
    given = g.arguments
    require(given["dropout_p"] == 0 and query.rank == 4 and query.shape[0] == key.shape[0] == value.shape[0])
    form = {"is_causal": int(given["is_causal"])} | ({} if given["scale"] is None else {"scale": 1.0 * given["scale"]})
    require(isinstance(scale := form.get("scale", 1.0), float) and scale > 0)
    masks = []
    if mask := given.get("attn_mask") or given.get("attn_bias"):
        # ONNX would pad a short last axis, where PyTorch broadcasts it.
        masks = [g.expand(mask.name if mask.dtype == torch.bool else g.cast(mask), [key.shape[2]])]
    return g.op("Attention", query, key, value, *masks, **form)


@lowers("grid_sampler_2d")
def _sample(g: Graph, x: Value, grid: Value, mode: int, padding: int, aligns: bool) -> str:
    require(mode < 2)
    form = {"mode": ["linear", "nearest"][mode], "padding_mode": ["zeros", "border", "reflection"][padding]}
    return g.op("GridSample", x, grid, align_corners=int(aligns), **form)
