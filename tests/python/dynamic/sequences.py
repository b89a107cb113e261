"""Sequences and optionals."""

from collections.abc import Iterator

import numpy as np

from dynamic.case import Case, floats, ints, truth


def cases() -> Iterator[Case]:
    rows = [floats(2, 3), floats(1, 3), floats(4, 3)]
    yield Case(
        "edits at positions that are inputs",
        """(seq(float[?, 3]) given, float[n, 3] x, int64 at) => (edited, int64 length, picked, joined) {
            longer = SequenceInsert(given, x, at)
            length = SequenceLength(longer)
            picked = SequenceAt(longer, at)
            joined = ConcatFromSequence<axis = 0>(longer)
            edited = SequenceErase(longer)
        }""",
        [{"given": given, "x": floats(5, 3), "at": ints(at)} for given, at in [(rows, 1), (rows, -3), ([], 0)]],
        refused=[
            ({"given": rows, "x": floats(5, 3), "at": ints(4)}, "position 4 is outside"),
            ({"given": [floats(2, 4)], "x": floats(5, 3), "at": ints(0)}, '"given.0" has shape'),
            ({"given.1": floats(2, 3), "x": floats(5, 3), "at": ints(0)}, '"given.0" is missing'),
        ],
    )
    yield Case(
        "a sequence of known structure",
        """(float[n, 6] x) => (parts, y) {
            parts = SplitToSequence<axis = 1>(x, two)
            last = SequenceAt(parts, end)
            pair = SequenceConstruct(last, last)
            y = ConcatFromSequence<axis = -1, new_axis = 1>(pair)
        }""",
        [{"x": floats(3, 6)}],
        {"two": ints(2), "end": ints(-1)},
    )
    yield Case(
        "a split of a free axis",
        """(float[2, n, 3] x, int64 size, int64[m] sizes) => (rows, even, listed, stacked) {
            rows = SplitToSequence<axis = 1, keepdims = 0>(x)
            even = SplitToSequence<axis = 1>(x, size)
            listed = SplitToSequence<axis = -2>(x, sizes)
            stacked = ConcatFromSequence<axis = 2, new_axis = 1>(rows)
        }""",
        [{"x": floats(2, 5, 3), "size": ints(2), "sizes": ints([1, 0, 4])}],
        refused=[({"x": floats(2, 5, 3), "size": ints(2), "sizes": ints([1, 3])}, "cannot be split")],
    )
    yield Case(
        "a part of a split into ones as a size",
        """(int64[n] counts, int64 at) => (y) {
            length = Shape(counts)
            ones = ConstantOfShape<value = int64[1] {1}>(length)
            parts = SplitToSequence(counts, ones)
            count = SequenceAt(parts, at)
            y = ConstantOfShape(count)
        }""",
        [{"counts": ints([2, 5, 3]), "at": ints(1)}, {"counts": ints([4]), "at": ints(0)}],
    )
    for fixed in [False, True]:
        yield Case(
            "a map over a sequence" + (" of fixed shapes" if fixed else ""),
            """(seq(float[?, 3]) given, float[3] bias) => (shifted, sums) {
                shifted, sums = SequenceMap(given, bias) <
                    body = each (float[?, 3] x, float[3] b) => (float[?, 3] y, float sum) {
                        y = Add(x, b)
                        sum = ReduceSum<keepdims = 0>(y)
                    }
                >
            }""",
            [{"given": given, "bias": floats(3)} for given in ([rows] if fixed else [rows, rows[:1]])],
            fixed=fixed,
        )
    yield Case(
        "a loop fills a sequence",
        """(float[n] x, int64 count) => (float[m] y) {
            empty = SequenceEmpty()
            filled = Loop(count, "", empty) <
                body = step (int64 i, bool go, seq(float[?]) so_far) => (bool again, seq(float[?]) longer) {
                    again = Identity(go)
                    end = Unsqueeze(i, zeros)
                    front = Slice(x, zeros, end)
                    longer = SequenceInsert(so_far, front)
                }
            >
            joined = ConcatFromSequence<axis = 0>(filled)
            y = Neg(joined)
        }""",
        [{"x": floats(6), "count": ints(count)} for count in [5, 9]],
        {"zeros": ints([0])},
        refused=[({"x": floats(6), "count": ints(0)}, "the sequence to join is empty")],
    )
    yield Case(
        "a loop reads back its sequence",
        """(float[3] x, int64 count) => (filled) {
            empty = SequenceEmpty()
            filled = Loop(count, "", empty) <
                body = step (int64 i, bool go, seq(float[3]) so_far) => (bool again, seq(float[3]) longer) {
                    again = Identity(go)
                    later = Cast<to = 9>(i)
                    next = If(later) <
                        then_branch = grow () => (a) { last = SequenceAt(so_far, end)  a = Add(last, x) },
                        else_branch = begin () => (b) { b = Identity(x) }
                    >
                    longer = SequenceInsert(so_far, next)
                }
            >
        }""",
        [{"x": floats(3), "count": ints(4)}],
        {"end": ints(-1)},
    )
    yield Case(
        "optional inputs and outputs",
        """(optional(float[n]) bias, float[n] x, bool wanted) => (float[n] y, optional(float[n]) extra) {
            given = OptionalHasElement(bias)
            y = If(given) <
                then_branch = shift () => (a) { value = OptionalGetElement(bias)  a = Add(x, value) },
                else_branch = keep () => (b) { b = Identity(x) }
            >
            extra = If(wanted) <
                then_branch = some () => (optional(float[n]) c) { twice = Add(y, y)  c = Optional(twice) },
                else_branch = none () => (optional(float[n]) d) { d = Optional<type = float[n]>() }
            >
        }""",
        [{"bias": bias, "x": floats(3), "wanted": truth(bias is None)} for bias in [floats(3), None]],
        refused=[({"bias": np.zeros(3), "x": floats(3), "wanted": truth(True)}, "holds f64")],
    )
