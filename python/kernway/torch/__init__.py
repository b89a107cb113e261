"""The backend of `torch.compile(model, backend="kernway")`, for inference.

PyTorch's graph is made functional and decomposed. Its stretches that Kernway has operators for become ONNX models,
with the weights compiled in, and whatever lies between them stays in PyTorch.
"""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule

from ..errors import InternalError, InvalidInputError, InvalidModelError, UnsupportedError
from . import _elementwise, _layers, _layout  # noqa: F401
from ._fused import DECOMPOSITIONS
from ._graph import LOWERINGS
from ._partition import partition
from ._segment import Options

__all__ = ["backend"]

_FURTHER_DECOMPOSITIONS = """
    _adaptive_avg_pool2d _native_batch_norm_legit _native_batch_norm_legit_functional _unsafe_view hardtanh isinf
    leaky_relu elu linalg_vector_norm native_dropout new_empty_strided repeat_interleave.self_int var var_mean
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_bilinear2d upsample_bicubic2d
    _upsample_nearest_exact1d _upsample_nearest_exact2d
""".split()


def backend(
    graph: GraphModule, example_inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` may hold `device`, `threads`, `precision`, `freeze` and `strict`. Inductor's modes change nothing."""
    unknown = set(options or {}) - set(Options.__annotations__)
    if unknown:
        raise UnsupportedError(f"there are no options {sorted(unknown)}; there are {list(Options.__annotations__)}")
    chosen = Options(**options or {})
    if _needs_gradients(graph):
        remedy = "for inference, call the model under torch.no_grad() or torch.inference_mode()"
        _leave_to_torch(f"this call needs gradients, and Kernway does not train; {remedy}", chosen)
        return graph.forward  # type: ignore[no-any-return]
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=lambda forward, _: make_boxed_func(forward.forward),
        inference_compiler=lambda functional, _: make_boxed_func(_compile(functional, chosen)),
        decompositions=_decompositions(),
    )(graph, example_inputs)
    return compiled


def _needs_gradients(graph: GraphModule) -> bool:
    results = (node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes)
    return any(isinstance(result, torch.Tensor) and result.grad_fn is not None for result in results)


def _decompositions() -> dict[Any, Any]:
    names = (name.partition(".") for name in _FURTHER_DECOMPOSITIONS)
    packets = [(getattr(torch.ops.aten, name, None), overload) for name, _, overload in names]
    further = [getattr(packet, overload) if overload else packet for packet, overload in packets if packet is not None]
    table = {**core_aten_decompositions(), **get_decompositions(further), **DECOMPOSITIONS}
    return {operator: rule for operator, rule in table.items() if operator not in LOWERINGS}


def _compile(graph: GraphModule, options: Options) -> Callable[..., Any]:
    metadata = TracingContext.get().fw_metadata
    # A buffer that the model itself writes, such as a cache, is no weight.
    weights = [
        at for at in metadata.static_input_indices if options.freeze and not metadata.input_info[at].mutates_data
    ]
    divided, left = partition(graph, weights, options)
    if left:
        text = (
            f"Kernway lacks these, or their types or arguments here, so they run in PyTorch: {', '.join(sorted(left))}"
        )
        if options.strict:
            raise UnsupportedError(text)
        logging.getLogger("kernway").warning(text)
    is_refused = False

    def run(*arguments: Any) -> Any:
        nonlocal is_refused
        if is_refused:
            return graph.forward(*arguments)
        try:
            return divided.forward(*arguments)
        except (InvalidInputError, InvalidModelError, UnsupportedError, InternalError) as error:
            # For bad inputs, this raises the exception that PyTorch's users expect.
            results = graph.forward(*arguments)
            _leave_to_torch(str(error), options)
            is_refused = not isinstance(error, InvalidInputError)
            return results

    return run


def _leave_to_torch(reason: str, options: Options) -> None:
    if options.strict:
        raise UnsupportedError(reason)
    warnings.warn(f"the model runs in PyTorch, not in Kernway: {reason}", stacklevel=2)
