"""Sequences whose length depends on the inputs, against ONNX Runtime."""

import numpy as np
import pytest
from support.compiled import compile_verified
from support.decoders import counters
from support.onnx_models import assert_like_onnxruntime, compiled, imported, normal, parse

import tensmith
from tensmith import CompileError


def collecting(split, body, use):
    text = f"""(float[2, n, 3] x, int64[k] sizes) => (y) {{
        k = Shape(sizes)
        ones = ConstantOfShape<value = int64[1] {{1}}>(k)
        parts = {split}
        count = SequenceLength(parts)
        empty = SequenceEmpty()
        all = Loop(count, "", empty) <body = turn (int64 i, bool c, seq(float) old) => (go, new) {{
            go = Identity(c)
            part = SequenceAt(parts, i)
            {body}
            new = SequenceInsert(old, item)
        }}>
        y = {use}
    }}"""
    return (
        parse(text, unit=1, two=2, last=-1, one=[1], flat=[-1]),
        normal(2, 5, 3),
        np.int64([1, 0, 4]),
    )


RAGGED = "SplitToSequence<axis = 1>(x, sizes)"
ROWS = "SplitToSequence<axis = 1, keepdims = 0>(x)"
SCALED = "f = Cast<to = 1>(i) item = Add(part, f)"


@pytest.mark.parametrize(
    ("split", "use"),
    [
        (ROWS, "ConcatFromSequence<axis = -1, new_axis = 1>(all)"),
        (ROWS, "ConcatFromSequence<axis = 0>(all)"),
        ("SplitToSequence<axis = 1>(x, two)", "ConcatFromSequence<axis = -2>(all)"),
        ("SplitToSequence<axis = 1, keepdims = 0>(x, unit)", "SequenceAt(all, last)"),
        (RAGGED, "SequenceAt(all, last)"),
        (RAGGED, "SequenceLength(all)"),
    ],
)
def test_a_loop_collects_parts(split, use):
    assert_like_onnxruntime(*collecting(split, SCALED, use))


def test_ragged_parts_in_compiled_code():
    case = collecting(RAGGED, SCALED, "ConcatFromSequence<axis = 1>(all)")
    assert_like_onnxruntime(*case, run=compiled)


def test_the_loop_cannot_read_what_it_collects():
    model, *_ = collecting(ROWS, "item = SequenceAt(old, last)", "SequenceLength(all)")
    with pytest.raises(CompileError, match="can append to a sequence, but not read it"):
        imported(model)


def test_single_parts_serve_as_sizes():
    """So do the loops that exporters write for `repeat_interleave` and `embedding_bag`."""
    body = """k1 = Reshape(i, flat) k2 = Add(k1, one) end = Slice(sizes, k1, k2)
        wanted = Concat<axis = 0>(part, one) zeros = ConstantOfShape(wanted)
        head = Slice(x, one, end) total = ReduceSum<keepdims = 0>(head) item = Add(zeros, total)"""
    split = "SplitToSequence(sizes, ones)"
    assert_like_onnxruntime(*collecting(split, body, "ConcatFromSequence<axis = 0>(all)"))


def nested(trips, inner):
    text = f"""(float[2] x, int64 n) => (y) {{
        empty = SequenceEmpty()
        all = Loop({trips}, "", empty) <body = turn (int64 i, bool c, seq(float) s) => (go, new) {{
            go = Less(i, n)
            new = Loop(i, "", s) <body = inner (int64 j, bool d, seq(float) a) => (on, b) {{
                on = Identity(d)
                f = Cast<to = 1>(j)
                item = Add(x, f)
                b = {inner}
            }}>
        }}>
        y = ConcatFromSequence<axis = 0>(all)
    }}"""
    return parse(text, nine=9), normal(2), np.int64(4)


@pytest.mark.parametrize("trips", ['""', "nine"])
def test_nested_loops_append_to_one_sequence(trips):
    assert_like_onnxruntime(*nested(trips, "SequenceInsert(a, item)"))


def test_the_loop_cannot_replace_what_it_collects():
    with pytest.raises(CompileError, match="can only append to a sequence"):
        imported(nested('""', "SequenceConstruct(item)")[0])


@pytest.mark.parametrize(
    "parts",
    [
        "SplitToSequence<axis = 1, keepdims = 0>(x)",
        "SplitToSequence<axis = 2>(x, two)",
        """Loop(count, "", empty) <body = make (int64 j, bool d, seq(float) a) => (on, b) {
            on = Identity(d) f = Cast<to = 1>(j) item = Add(x, f) b = SequenceInsert(a, item)
        }>""",
    ],
)
def test_a_loop_reads_a_list_with_linear_work(parts):
    text = f"""(float[2, 20, 40] x) => (y) {{
        empty = SequenceEmpty()
        parts = {parts}
        y = Loop(count, "") <body = turn (int64 i, bool c) => (go, row) {{
            go = Identity(c) part = SequenceAt(parts, i) row = Relu(part)
        }}>
    }}"""
    source, x = parse(text, count=20, two=2), normal(2, 20, 40)
    with tensmith.load(compile_verified(imported(source))) as model:
        assert_like_onnxruntime(source, x, run=lambda _, x: [model(x)])
        assert counters(model).dispatches_run <= 4 * 20
