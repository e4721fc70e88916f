"""What loops of unknown count collect: its values, and the work that it takes."""

import numpy as np
import pytest
from support.compiled import compile_verified
from support.decoders import counters
from support.devices import DEVICES, require_device
from support.onnx_models import by_onnxruntime, imported, normal, parse

import tensmith

COLLECTING = """(float[width] x, int64 n) => (rows, found, items, ragged) {
    none = SequenceEmpty()
    first = SequenceConstruct(x)
    starts = Less(zero, n)
    last, appended, uneven, rows, found = Loop("", starts, x, first, none) <body = turn (
        int64 i, bool c, float[width] old, seq(float) a, seq(float) b
    ) => (bool go, new, a2, b2, row, places) {
        next = Add(i, one)
        go = Less(next, n)
        new = Add(old, x)
        row = Relu(new)
        places = NonZero(row)
        a2 = SequenceInsert(a, new)
        top = ReduceMax(new)
        whole = Cast<to = 7>(top)
        end = Mod(whole, three)
        head = Slice(new, origin, end)
        b1 = SequenceInsert(b, head)
        b2 = SequenceInsert(b1, row)
    }>
    items = ConcatFromSequence<axis = 0, new_axis = 1>(appended)
    all = SequenceInsert(uneven, x)
    ragged = ConcatFromSequence<axis = 0>(all)
}"""


@pytest.mark.parametrize("device", DEVICES)
def test_collecting_takes_linear_work_and_few_recordings(device):
    require_device(device)
    source, x = parse(COLLECTING, zero=0, one=1, three=3, origin=[0]), normal(300)
    with tensmith.load(compile_verified(imported(source), device), device) as model:
        for turns in (1, 128):
            before, results = counters(model), model(x, turns)
            for ours, theirs in zip(results, by_onnxruntime(source, x, turns), strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)
        work = type(before)(*np.subtract(counters(model), before))
        # Every copy goes to a new buffer, so these bytes bound those copied too.
        assert work.bytes_allocated < 12 * sum(y.nbytes for y in results)
        assert work.command_buffers_recorded < 50
        assert [y.shape for y in model(x, 0)] == [(0, 300), (0, 1, 0), (1, 300), (300,)]


def test_a_stacked_output_must_keep_its_shape():
    """The number of its elements stays the same."""
    source = parse(
        """(float[6] x, int64 n) => (y) {
            y = Loop(n, "") <body = turn (int64 i, bool c) => (go, row) {
                go = Identity(c)
                height = Add(i, two)
                shape = Concat<axis = 0>(height, rest)
                row = Reshape(x, shape)
            }>
        }""",
        two=[2],
        rest=[-1],
    )
    with tensmith.load(compile_verified(imported(source))) as model:
        assert model(normal(6), 1).shape == (1, 2, 3)
        with pytest.raises(tensmith.RunError, match="axis 0"):
            model(normal(6), 2)
