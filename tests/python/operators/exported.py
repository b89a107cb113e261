"""The shape arithmetic that exporters write, which must be followed with the dimensions left free."""

from collections.abc import Iterator
from typing import Any

from onnx import TensorProto, helper

from .model import Case, Input, Op, weights


def size(x: Any, axis: int) -> Op:
    return Op("Gather", Op("Shape", x), axis)


def listed(*sizes: Any) -> Op:
    return Op("Concat", *(Op("Unsqueeze", one, [0]) for one in sizes), axis=0)


def as_float(x: Op) -> Op:
    return Op("Cast", x, to=TensorProto.FLOAT)


def as_int(x: Op) -> Op:
    return Op("Cast", x, to=TensorProto.INT64)


def expand(x: Any, shape: Op) -> Op:
    """PyTorch's `expand`, in which -1 keeps an extent."""
    ones = Op("ConstantOfShape", Op("Shape", shape), value=helper.make_tensor("one", TensorProto.INT64, [1], [1]))
    return Op("Expand", x, Op("Where", Op("Equal", shape, Op("Mul", ones, -1)), ones, shape))


def same_convolutions(x: Any, layers: int) -> Op:
    """Strided convolutions with TensorFlow's padding, computed as timm does."""
    for _ in range(layers):
        totals = []
        for extent in size(x, 2), size(x, 3):
            steps = as_int(Op("Ceil", Op("Div", as_float(extent), 2.0)))
            totals.append(Op("Max", Op("Sub", Op("Add", Op("Mul", Op("Sub", steps, 1), 2), 3), extent), 0))
        before = [Op("Div", total, 2) for total in totals]
        after = [Op("Sub", total, half) for total, half in zip(totals, before, strict=True)]
        x = Op("Conv", Op("Pad", x, listed(0, 0, *before, 0, 0, *after)), weights(4, 4, 3, 3), strides=[2, 2])
    return Op("Relu", x)


def branch(op_type: str) -> Any:
    node = helper.make_node(op_type, ["input0"], [op_type])
    return helper.make_graph([node], op_type, [], [helper.make_tensor_value_info(op_type, TensorProto.FLOAT, None)])


def cases() -> Iterator[Case]:
    for title, result in [*sequences().items(), *images().items()]:
        yield Case(result, title=title)
    x = Input("s", 3)
    branches = {"then_branch": branch("Abs"), "else_branch": branch("Neg")}
    for width in [3, 4]:
        yield Case(Op("If", Op("Equal", size(x, 1), width), **branches), title=f"If on a fixed extent being {width}")
    yield Case(Op("If", Op("Less", size(x, 0), 9), **branches), title="If on a free extent", free=False)


def sequences() -> dict[str, Op]:
    x = Input("n", "s", 12)
    batch, length = size(x, 0), size(x, 1)
    steps = Op("Range", 0, length, 1)
    half = Op("Div", Op("Add", length, 1), 2)
    causal = Op("LessOrEqual", steps, Op("Unsqueeze", steps, [1]))
    as_i32 = Op("Cast", Op("Shape", x), to=TensorProto.INT32)
    rolled = [Op("Slice", x, [start], [end], [1]) for start, end in [(-3, 2**63 - 1), (0, -3)]]
    return {
        "splitting heads": Op("Reshape", x, listed(batch, length, 3, -1)),
        "joining batch and length": Op("Reshape", x, listed(Op("Mul", batch, length), 12)),
        "a product of extents": Op("Reshape", x, Op("ReduceProd", Op("Shape", x))),
        "a shape computed in i32": Op("Reshape", x, as_int(Op("Slice", as_i32, [-1], [-9], [0], [-1]))),
        "a table cut to the length": Op("Add", x, Op("Slice", weights(32, 12), [0], listed(length))),
        "the end of a table": Op("Add", x, Op("Slice", weights(32, 12), listed(Op("Neg", length)), [32])),
        "positions looked up": Op("Add", x, Op("Gather", weights(32, 12), steps)),
        "the last token": Op("Gather", x, Op("Sub", length, 1), axis=1),
        "the first token broadcast": Op("Sub", x, Op("Slice", x, [0], [1], [1])),
        "differences": Op("Sub", Op("Slice", x, [1], [2**63 - 1], [1]), Op("Slice", x, [0], [-1], [1])),
        "a roll": Op("Add", x, Op("Concat", *rolled, axis=1)),
        "the second chunk": Op("Slice", x, listed(half), listed(length), [1]),
        "a split by computed lengths": Op("Split", x, listed(half, Op("Sub", length, half)), axis=1, outputs=2),
        "a class token": Op("Concat", expand(weights(1, 1, 12), listed(batch, -1, -1)), x, axis=1),
        "a causal mask": expand(causal, listed(batch, 1, length, length)),
        "repeats by the batch": Op("Tile", weights(1, 3), listed(batch, 2)),
        "a scale from the length": Op("Div", x, Op("Sqrt", as_float(length))),
        "a capped length": Op("Slice", x, [0], listed(Op("Min", length, 8)), [1]),
        "a chosen length": Op("Range", 0, Op("Where", Op("Greater", length, 8), 2, length), 1),
        "a quotient that may be negative": Op("Div", Op("Sub", 12, length), 4),
    }


def images() -> dict[str, Op]:
    x = Input("n", 4, "h", "w")
    height, width = size(x, 2), size(x, 3)
    small = Op("Conv", x, weights(4, 4, 3, 3), strides=[2, 2])
    to_multiple = [Op("Mod", Op("Sub", 4, Op("Mod", extent, 4)), 4) for extent in (height, width)]
    padded = Op("Pad", x, listed(0, 0, 0, 0, 0, 0, *to_multiple))
    rows, columns = (as_int(Op("Div", as_float(size(padded, axis)), 4.0)) for axis in (2, 3))
    halved = [as_int(Op("Ceil", Op("Div", as_float(extent), 2.0))) for extent in (height, width)]
    grown = as_int(Op("Floor", Op("Mul", as_float(Op("Shape", x)), [1, 1, 1.5, 2.0])))
    restated = [Op("Add", Op("Div", Op("Sub", extent, 3), 2), 1) for extent in (height, width)]
    gap = [Op("Sub", size(x, axis), size(small, axis)) for axis in (2, 3)]
    return {
        "a skip connection resized": Op("Add", x, Op("Resize", small, None, None, Op("Shape", x), mode="linear")),
        "a skip connection padded": Op("Concat", x, Op("Pad", small, listed(0, 0, *gap, 0, 0, 0, 0)), axis=1),
        "windows of a padded image": Op("Reshape", padded, listed(-1, 4, rows, 4, columns, 4)),
        "sizes rounded up in floats": Op("ConstantOfShape", listed(*halved)),
        "sizes scaled in floats": Op("Resize", x, None, None, grown, nearest_mode="floor"),
        "an expansion to a convolution's shape": expand(weights(4, 1, 1), Op("Shape", small)),
        "a chain of computed paddings": same_convolutions(x, 6),
        "a convolution's size restated": Op("Add", small, Op("ConstantOfShape", listed(*restated))),
        "patches as tokens": Op("Transpose", Op("Reshape", small, [0, 0, -1]), perm=[0, 2, 1]),
    }
