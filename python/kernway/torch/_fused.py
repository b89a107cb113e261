"""Decompositions of the fused operators that PyTorch's own transformer layers use in inference."""

from typing import Any

import torch
from torch.nn import functional

# The kind of mask that has one row for each item of the batch.
_PADDING_MASK = 1


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    query, key, value = (functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = query @ key.mT * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _PADDING_MASK else mask) != 0, -torch.inf)
    shares = scores.softmax(-1)
    result = functional.linear((shares @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (shares.mean(1) if average_attn_weights else shares) if need_weights else None


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (uses_gelu, is_norm_first, epsilon), norms, linears = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        return _attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Any) -> Any:
        activate = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activate(functional.linear(x, *linears[:2])), *linears[2:])

    for block, norm in (attend, norms[:2]), (feed_forward, norms[2:]):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, [width], *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], *norm, epsilon)
    return x


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
