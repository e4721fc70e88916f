"""`rows=` and `cache=`, held to ONNX Runtime on one row at a time."""

import numpy as np
import onnxruntime
import pytest
from support.attention import softmax
from support.decoders import counters
from support.devices import DEVICES, require_device
from support.onnx_models import normal, parse
from support.rows import POISON, STATE, WIDTH, WINDOW, Rows, batched, batched_onnx
from support.values import check_and_compare

import tensmith
from conformance.tolerances import assert_close
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir.verifier import verify
from tensmith.compiler.pipeline import compile_model
from tensmith.compiler.state.attending import AttendInPlace
from tensmith.compiler.state.options import StateOptions


@pytest.mark.parametrize(
    ("device", "capped"), [*((each, False) for each in DEVICES), ("cpu", True)]
)
def test_rows_join_leave_and_go_back_at_random(device, capped):
    require_device(device)
    random = np.random.default_rng(1)
    with tensmith.load(batched(device, capped=capped), device) as model:
        talk = Rows(model, capped)
        talk.say([1], 270)
        for _ in range(60):
            row, action = int(random.integers(4)), random.random()
            if action < 0.1:
                talk.reset(row)
            elif action < 0.25:
                talk.truncate(row, int(random.integers(talk.lengths[row] + 1)))
            else:
                rows = random.permutation(4)[: random.integers(1, 5)]
                talk.say(rows.tolist(), int(random.choice([1, 1, 1, 3, 18])))


def test_any_rows_of_any_lengths_share_one_recording():
    talk = Rows(tensmith.load(batched()))
    talk.say([2], 1)
    before = counters(talk.model)
    for rows in ([0, 1, 2, 3], [3, 1], [1], [2, 0, 1]):
        talk.say(rows, 1)
    after = counters(talk.model)
    assert after.command_buffers_recorded == before.command_buffers_recorded
    assert after.buffers_allocated == before.buffers_allocated


def test_a_prompt_takes_no_arena_for_the_other_rows():
    model = tensmith.load(batched())
    before = counters(model).bytes_allocated
    Rows(model).say([1], 256)
    for_one = counters(model).bytes_allocated - before
    model = tensmith.load(batched())
    Rows(model).say([0, 1, 2, 3], 256)
    assert for_one < (counters(model).bytes_allocated - before) / 2


def test_attention_in_place_means_the_same():
    check_and_compare(
        """
        // CHECK: tsm.read_state {{.*}} skipped
        // CHECK: tsm.attention {{.*}} lengths
        // CHECK-NOT: padding
        func.func @main(%q: tensor<2x1x4xf32>, %cache: tensor<3x5x4xf16>) -> tensor<2x1x4xf32> {
          %rows = arith.constant dense<[2, 0]> : tensor<2xi64>
          %padding = arith.constant dense<[0, 3]> : tensor<2xi64>
          %keep = arith.constant dense<[[[0, 0, 1, 0, 1]], [[0, 0, 0, 1, 1]]]> : tensor<2x1x5xi1>
          %k = tsm.read_state %cache rows(%rows) padding(%padding) {axis = 1}
            : (tensor<3x5x4xf16>, tensor<2xi64>, tensor<2xi64>) -> tensor<2x5x4xf32>
          %y = tsm.attention %q, %k, %k into %q keep(%keep) {scale = 0.5}
            : (tensor<2x1x4xf32>, tensor<2x5x4xf32>, tensor<2x5x4xf32>, tensor<2x1x4xf32>,
               tensor<2x1x5xi1>) -> tensor<2x1x4xf32>
          return %y : tensor<2x1x4xf32>
        }""",
        AttendInPlace(),
    )


def test_a_step_copies_no_cache():
    readers = []

    def watch(module, report):
        verify(module)
        if report.step.name == "form-dispatches":
            caches = [op for op in module.find(tsm.ReadStateOp) if op.result.shaped.rank == 4]
            readers.extend(op.parent_op.find(tsm.AttentionOp) for op in caches)

    options = StateOptions(STATE, rows=2, cache="f16")
    program = compile_model(batched_onnx(), state=options, observers=[watch])
    assert [len(attentions) for attentions in readers] == [1, 1]
    assert program.manifest.families[0].notes["copies"] == []


@pytest.mark.parametrize("capped", [False, True])
def test_neither_a_neighbour_nor_what_a_row_once_held_changes_its_result(capped):
    def logits(is_crowded):
        talk = Rows(tensmith.load(batched(capped=capped)), capped)
        if is_crowded:
            talk.say([0, 1], 50, ids=np.full((2, 50), POISON))
            talk.reset(1)
        talk.say([1], 6, ids=[[1, 2, 3, 4, 5, 6]])
        return talk.say([0, 1], 1, ids=[[3], [4]])[1]

    crowded = logits(True)
    assert np.isfinite(crowded).all()
    assert_close(crowded, logits(False), 2e-6 if capped else 0)


def test_long_rows_go_in_parts_that_follow_their_own_length():
    source = parse(
        """(float[batch, 2, new, 16] q, float[batch, 1, new, 16] k,
            float[batch, 1, seen, 16] past_k)
            => (float[batch, 2, new, 16] y, float[batch, 1, all, 16] present_k) {
            present_k = Concat <axis = 2> (past_k, k)  y = Attention(q, present_k, present_k) }""",
        opset=23,
    )
    model = tensmith.load(tensmith.compile(source, state=STATE, rows=3))
    keys = [normal(1, 1, length, 16, seed=length) for length in (1900, 300, 7)]
    for row, own in enumerate(keys):
        model(normal(1, 2, own.shape[2] - 3, 16), own[:, :, :-3], [row])
    q, last = normal(3, 2, 3, 16), np.concatenate([own[:, :, -3:] for own in keys])
    together = model.clone()(q, last, [0, 1, 2])
    for row, own in enumerate(keys):
        assert_close(together[row], (softmax(q[row] @ own.swapaxes(2, 3) / 4) @ own)[0], 1e-5)
        assert np.array_equal(model(q[[row]], last[[row]], [row])[0], together[row])


def test_keys_before_the_window_are_not_read():
    model = tensmith.load(batched())
    ids = np.array([[POISON] + [1] * WINDOW])
    model(ids, np.arange(WINDOW + 1)[None], [0])
    state = model.functions["main"].state
    state.restore(state.arrays() | {"past_sum": np.zeros((4, 1, WIDTH), np.float32)})
    assert np.isfinite(model([[1]], [[WINDOW + 1]], [0])).all()
    model.truncate(WINDOW, row=0)
    assert np.isnan(model([[1]], [[WINDOW]], [0])).all()


@pytest.mark.parametrize(("cache", "rows", "tolerance"), [("f16", 3, 2e-3), ("bf16", None, 2e-2)])
def test_a_cache_of_16_bits_leaves_other_state_wide(cache, rows, tolerance):
    program = batched(cache=cache, rows=rows)
    talk = Rows(tensmith.load(program), tolerance=tolerance)
    for count in (20, 1, 1):
        talk.say([0], count)
    talk.say(list(range(rows or 1)), 1)
    sizes = {spec.name: spec.dtype.itemsize for spec in program.manifest.state}
    assert (sizes["past_k"], sizes["past_v"], sizes["past_sum"]) == (2, 2, 4)


def grouped():
    cache = "float[batch, 2, {}, 16]"
    return parse(
        f"""(float[batch, new, 128] x, int32[batch] last, int32 total,
             {cache.format("seen")} past_k, {cache.format("seen")} past_v)
            => (float[batch, new, 64] y, {cache.format("all")} present_k,
                {cache.format("all")} present_v) {{
            y, present_k, present_v = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
                (x, , , past_k, past_v, last, total, cos, sin)
        }}""",
        cos=np.cos(normal(32, 8)),
        sin=np.sin(normal(32, 8)),
    )


@pytest.mark.parametrize(("rows", "cache"), [(3, None), (3, "f16"), (None, "f16")])
def test_group_query_attention(rows, cache):
    source = grouped()
    program = tensmith.compile(source, state=STATE, capacity=32, rows=rows, cache=cache)
    model, session = (
        tensmith.load(program),
        onnxruntime.InferenceSession(source.SerializeToString()),
    )
    pasts = [[np.zeros((1, 2, 0, 16), np.float32)] * 2 for _ in model.lengths]
    for named, count in [([0], 5), ([2], 9), ([2, 0], 1), ([0, 1, 2], 1), ([0], 1)]:
        named = named if rows else [0]
        x, ends = normal(len(named), count, 128, seed=count), np.int32(model.lengths)[named] + count
        y = model(x, ends - 1, ends.max(), *[named] * bool(rows))
        for n, row in enumerate(named):
            feed = {"x": x[n : n + 1], "last": ends[n : n + 1] - 1, "total": np.array(ends[n])}
            feed |= dict(zip(("past_k", "past_v"), pasts[row], strict=True))
            expected, *pasts[row] = session.run(None, feed)
            assert_close(y[n : n + 1], expected, 2e-3 if cache else 2e-5)
    assert program.manifest.families[0].appends == {"main": ("past_k", "past_v")}
    if rows:
        with pytest.raises(tensmith.RunError, match="not the row's own"):
            model(x, np.int32([3]), np.int32(9), [0])
        with pytest.raises(tensmith.InputError, match="longest row with the new positions, 9, got"):
            model(x, np.int32([8]), np.int32(20), [0])
        assert model.lengths == (8, 1, 11)


def test_an_encoder_sets_keys_of_their_own_length_for_one_row():
    encode = parse(
        "(float[1, frames, 8] x) => (float[1, frames, 8] present_keys) { present_keys = Neg(x) }"
    )
    decode = parse(
        """
        (float[batch, 1, 8] q, float[batch, frames] bias, float[batch, frames, 8] past_keys,
         float[batch, seen, 8] past_said)
        => (float[batch, 1, 8] y, float[batch, all, 8] present_said) {
            turned = Transpose <perm = [0, 2, 1]> (past_keys)  dots = MatMul(q, turned)
            wide = Unsqueeze(bias, second)  scores = Add(dots, wide)
            weights = Softmax(scores)  y = MatMul(weights, past_keys)
            present_said = Concat <axis = 1> (past_said, y)
        }""",
        second=[1],
    )
    program = tensmith.compile({"encode": encode, "main": decode}, state=STATE, rows=3, capacity=40)
    model, sounds, q = (
        tensmith.load(program),
        [normal(1, n, 8) for n in (30, 4, 9)],
        normal(2, 1, 8),
    )
    for row, sound in zip((0, 2, 0), sounds, strict=True):
        model.functions["encode"](sound, [row])
    bias = normal(2, 9)
    for n, (y, keys) in enumerate(zip(model(q, bias, [2, 0]), sounds[1:], strict=True)):
        weights = np.exp(q[n] @ -keys[0].T + bias[n, -keys.shape[1] :])
        assert_close(y, weights / weights.sum() @ -keys[0], 1e-5)
    assert model.lengths == (1, 0, 1)
    with pytest.raises(tensmith.InputError, match="'bias' must be as long as the state, 4, got 9"):
        model(q[:1], bias[:1], [2])


_SLIDING = """(float[batch, new] x, float[batch, seen] past_x) => (float[batch, kept] present_x) {
    all = Concat <axis = 1> (past_x, x)  start = Constant <value_ints = [-4]> ()
    end = Constant <value_ints = [999]> ()  axis = Constant <value_ints = [1]> ()
    present_x = Slice(all, start, end, axis)
}"""
_SUM = """(float[{0}, 2] {1}, float[{0}, 2] past_x) => (float[{0}, 2] present_x) {{
    present_x = Add(past_x, {1})
}}"""


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (_SLIDING, {"rows": 2}, "keep the whole cache and mask it"),
        (_SUM.format(1, "x"), {"rows": 2}, "'past_x' needs one dynamic axis for the batch"),
        (_SUM.format("n", "rows"), {"rows": 2}, "the model has one already"),
        (_SUM.format("n", "x"), {"rows": 0}, "rows must be from 1 to 4096, but is 0"),
        (_SUM.format("n", "x"), {"rows": 2, "state": None}, "rows applies to what state feeds"),
        (_SUM.format("n", "x"), {"cache": "f16"}, "needs a cache of float32"),
        (_SUM.format("n", "x"), {"cache": "int8"}, 'cache must be "f16" or "bf16"'),
    ],
)
def test_what_cannot_be_kept_so_is_refused(text, options, message):
    with pytest.raises(tensmith.CompileError, match=message):
        tensmith.compile(parse(text), **{"state": STATE, **options})
