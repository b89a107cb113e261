"""Divides a functional graph into stretches for Kernway and for PyTorch, which take turns.

Views and arithmetic on sizes belong to neither: each side works out those that it needs. So only dense results pass
between the two, and a view that the caller gets is a true view, with PyTorch's strides.
"""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ._graph import DTYPES, LOWERINGS, Graph, NoForm, Value, formula, widened
from ._layers import PRODUCTS
from ._segment import Options, Segment


def partition(source: GraphModule, weights: Sequence[int], options: Options) -> tuple[GraphModule, set[str]]:
    """The same function, with calls of `Segment`s in it; and the names of the operators that are left to PyTorch."""
    division = _Division(source, weights, options)
    return division.rebuild(), division.left


def _fake(node: Node) -> Any:
    return node.meta.get("val")


def _is_size(node: Node) -> bool:
    return isinstance(_fake(node), int | torch.SymInt | torch.SymFloat | torch.SymBool)


def _producer(node: Node) -> Node:
    return node.args[0] if node.target is operator.getitem else node


def _tensors(node: Node) -> list[Node]:
    return [one for one in node.all_input_nodes if not _is_size(one)]


def _hint(size: Any) -> Any:
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _order(fake: Any) -> list[int] | None:
    """Its axes from the slowest to the fastest in memory, or `None` if it is not dense."""
    sizes, strides = [*map(_hint, fake.shape)], [*map(_hint, fake.stride())]
    if None in sizes or None in strides:
        return None
    long = [axis for axis, size in enumerate(sizes) if size != 1 and 0 not in sizes]
    order, expected = list(range(len(sizes))), 1
    for place, axis in zip(reversed(long), sorted(long, key=strides.__getitem__), strict=True):
        if strides[axis] != expected:
            return None
        order[place], expected = axis, expected * sizes[axis]
    return order


class _Division:
    def __init__(self, source: GraphModule, weights: Sequence[int], options: Options) -> None:
        self.source, self.options, self.nodes = source, options, list(source.graph.nodes)
        placeholders = [node for node in self.nodes if node.op == "placeholder"]
        tensors = [node for node in placeholders if isinstance(_fake(node), torch.Tensor)]
        # Each free size, with a tensor and an axis that has it.
        self.symbols = {
            formula(size): (node, axis)
            for node in tensors
            for axis, size in enumerate(_fake(node).shape)
            if getattr(formula(size), "is_Symbol", False)
        }
        fixed = {node for node in tensors if all(isinstance(formula(size), int) for size in _fake(node).shape)}
        self.weights = fixed & {placeholders[position] for position in weights}
        devices = Counter(_fake(node).device for node in self.nodes if isinstance(_fake(node), torch.Tensor))
        self.device = max(devices, key=lambda device: (device.type != "cpu", devices[device]), default=None)
        self.lowered: set[Node] = set()
        self.left: set[str] = set()
        # Odd turns are Kernway's. Views and sizes have none, and `roots` has what they are worked out from.
        self.turns: dict[Node, int] = {}
        self.roots: dict[Node, dict[Node, None]] = {}
        latest = 0
        for node in self.nodes:
            latest = self._place(node, latest)

    def _place(self, node: Node, latest: int) -> int:
        """`latest` is PyTorch's last turn so far: its nodes keep their order, as they may draw random numbers."""
        producer, is_call = _producer(node), node.op == "call_function"
        if producer in self.lowered or (producer is node and is_call and self._can_lower(node)):
            self.lowered.add(node)
        is_ours = node in self.lowered
        roots = self._roots_of(_tensors(node) if is_ours else node.all_input_nodes)
        is_arithmetic = (
            is_call and _is_size(node) and (all(map(_is_size, node.all_input_nodes)) or "sym_" in str(node.target))
        )
        if is_arithmetic or (is_ours and producer.target.is_view):
            self.roots[node] = roots
            return latest
        self.roots[node] = {node: None}
        turn = max((self.turns[root] for root in roots), default=0)
        if is_ours:
            self.turns[node] = turn | 1
            return latest
        self.turns[node] = max(turn + turn % 2, latest) if is_call or node.op == "output" else 0
        if is_call and producer is node and _fake(node) is not None:
            self.left.add(str(node.target))
        return max(latest, self.turns[node])

    def _roots_of(self, nodes: Sequence[Node]) -> dict[Node, None]:
        return {root: None for node in nodes for root in self.roots[node]}

    def _is_usable(self, fake: Any, is_result: bool) -> bool:
        if not isinstance(fake, torch.Tensor) or fake.dtype not in DTYPES or fake.layout != torch.strided:
            return False
        if (
            self.device is None
            or self.device.type not in ("cpu", "cuda")
            or (self.device.type == "cuda" and torch.version.hip)
        ):
            return False
        is_here = fake.device == self.device or (not is_result and fake.dim() == 0 and fake.device.type == "cpu")
        return is_here and all(
            getattr(formula(size), "free_symbols", set()) <= self.symbols.keys() for size in fake.shape
        )

    def _can_lower(self, node: Node) -> bool:
        """Found by trying, in a graph that is then dropped."""
        if node.target not in LOWERINGS:
            return False
        used = [*node.users] if isinstance(_fake(node), list | tuple) else [node]
        if not used or any(
            _producer(result) is not node or not self._is_usable(_fake(result), True) for result in used
        ):
            return False
        is_dense = all(_order(_fake(one)) is not None and _hint(_fake(one).storage_offset()) == 0 for one in used)
        if not (is_dense or node.target.is_view or _is_only_written_back(node)) or not all(
            self._is_usable(_fake(one), False) for one in _tensors(node)
        ):
            return False
        try:
            trial = Graph(self.symbols)
            values = {one: Value.like(one.name, _fake(one)) for one in _tensors(node)}
            for value in values.values():
                trial.sizes(value.shape)
            values[node] = trial.lower(node, values)
            return all(result is node or trial.lower(result, values) is not None for result in used)
        except NoForm:
            return False

    def rebuild(self) -> GraphModule:
        target, copies = torch.fx.Graph(), dict[Node, Node]()

        def copy(node: Node) -> Node:
            if node not in copies:
                copies[node] = target.node_copy(node, copy)
            return copies[node]

        leaving: set[Node] = set()
        members: dict[int, list[Node]] = {}
        for node, turn in self.turns.items():
            members.setdefault(turn, []).append(node)
            roots = self._roots_of(_tensors(node) if turn % 2 else node.all_input_nodes)
            leaving.update(root for root in roots if self.turns[root] != turn)
        *_, output = self.nodes
        for node in self.nodes:
            if node.op == "placeholder":
                copy(node)
        for turn, nodes in sorted(members.items()):
            if turn % 2 == 0:
                for node in nodes:
                    if node is not output:
                        copy(node)
            elif results := [node for node in nodes if node in leaving]:
                call = self._call(target, copy, nodes, results)
                copies |= {node: target.call_function(operator.getitem, (call, at)) for at, node in enumerate(results)}
        copy(output)
        return GraphModule(self.source, target)

    def _call(self, target: Any, copy: Callable[[Node], Node], nodes: list[Node], results: list[Node]) -> Any:
        graph, own = Graph(self.symbols), set(nodes)
        inputs = [root for root in self._roots_of([one for node in nodes for one in _tensors(node)]) if root not in own]
        orders = [_order(_fake(node)) or list(range(_fake(node).dim())) for node in inputs]
        declared = {node.name: (_fake(node), order) for node, order in zip(inputs, orders, strict=True)}
        values: dict[Node, Any] = dict(zip(inputs, graph.add_inputs(declared), strict=True))

        def value_of(node: Node) -> Any:
            if node not in values:
                for one in _tensors(node):
                    value_of(one)
                values[node] = graph.lower(node, values)
            return values[node]

        for node in nodes:
            value_of(node)
        outputs = []
        for node in results:
            dtype, order = _fake(node).dtype, _order(_fake(node)) or list(range(_fake(node).dim()))
            stored = graph.convert(graph.transpose(values[node].name, order), widened(dtype), dtype)
            outputs.append((graph.op("Identity", stored), dtype, order))
        operands = {_fake(_tensors(node)[-1]).dtype for node in nodes if _is_product(node)}
        weights = [position for position, node in enumerate(inputs) if node in self.weights]
        named = [(node.name, order) for node, order in zip(inputs, orders, strict=True)]
        segment = Segment(graph, named, weights, outputs, self.device, operands, self.options)
        carried = [self.symbols[symbol] for symbol in graph.carried.values()]
        sizes = [target.call_method("size", (copy(node), axis)) for node, axis in carried]

        def run_in_kernway(tensors: list[Any], sizes: list[int]) -> list[Any]:
            return segment.run(tensors, sizes)

        return target.call_function(run_in_kernway, ([*map(copy, inputs)], sizes))


def _is_only_written_back(node: Node) -> bool:
    """An assignment to a slice has the slice's strides, which nothing then looks at."""
    scatters = torch.ops.aten.slice_scatter.default, torch.ops.aten.select_scatter.default
    return all(user.target in scatters and user.args[0] is not node for user in node.users)


def _is_product(node: Node) -> bool:
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "") in PRODUCTS
