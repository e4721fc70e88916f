"""`state=`: outputs that go back to inputs, held to ONNX Runtime with the loop spelled out."""

import numpy as np
import onnxruntime
import pytest
from support.decoders import HEADS, STATE, WIDTH, Conversation, counters, decoder, decoder_onnx
from support.devices import DEVICES, require_device
from support.onnx_models import normal, parse
from support.programs import interrupt_after_the_kernels

import tensmith
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir.verifier import verify
from tensmith.compiler.pipeline import compile_model
from tensmith.compiler.state.options import StateOptions


@pytest.mark.parametrize("device", DEVICES)
def test_200_steps_record_one_command_buffer_and_allocate_nothing(device):
    require_device(device)
    with tensmith.load(decoder(device), device) as model:
        talk = Conversation()
        talk.say(40, model)
        before = counters(model)
        for _ in range(200):
            talk.say(1, model)
        after = counters(model)
        talk.say(7, model)
    assert after.command_buffers_recorded == before.command_buffers_recorded + 1
    assert after.submissions == before.submissions + 200
    assert after.buffers_allocated == before.buffers_allocated


def test_a_step_writes_only_its_own_row_of_the_cache():
    written = []

    def watch(module, report):
        verify(module)
        if report.step.name == "hal-flatten-buffers":
            written.extend(out.shaped for op in module.find(tsm.DispatchOp) for out in op.outputs)

    compile_model(
        decoder_onnx(), state=StateOptions(STATE), shapes={"ids": (1, 1)}, observers=[watch]
    )
    rows = [type.shape for type in written if type.shape[-1:] == (WIDTH // HEADS,)]
    assert rows.count((1, HEADS, 1, WIDTH // HEADS)) >= 2
    # What follows the length has at most a number for each head, and never a row.
    for type in written:
        most = WIDTH if type.is_static else HEADS
        assert np.prod([size for size in type.shape if size >= 0]) <= most


def test_the_state_leaves_the_signature_and_its_batch_is_one_unless_pinned():
    model = tensmith.load(decoder())
    assert [str(spec) for spec in model.inputs] == ["ids: int64[1, new]", "mask: int64[1, total]"]
    assert [spec.name for spec in model.outputs] == ["logits"]
    program = tensmith.compile(decoder_onnx(), state=STATE, shapes={"ids": (3, "new")}, capacity=16)
    model, talk = tensmith.load(program), Conversation(batch=3)
    for count in (5, 1, 2):
        talk.say(count, model)


def test_running_past_the_capacity_is_refused_and_changes_nothing():
    model, talk = tensmith.load(decoder(capacity=8)), Conversation()
    talk.say(6, model)
    with pytest.raises(tensmith.InputError, match=r"'past\.key' past its capacity of 8"):
        model(*talk.inputs(3))
    talk.say(2, model)
    with pytest.raises(tensmith.InputError, match="capacity of 8"):
        model(*talk.inputs(1))


def check_fed_back(source, state, calls, first):
    """`first` is the state's value before the first call."""
    model = tensmith.load(tensmith.compile(source, state=state, capacity=12))
    session, held = onnxruntime.InferenceSession(source.SerializeToString()), first
    for inputs in calls:
        expected, *values = session.run(None, inputs | held)
        held = dict(zip(first, values, strict=True))
        np.testing.assert_allclose(model(**inputs), expected, atol=1e-5)
    return model


UPDATES = {
    "prepended": "new = Concat <axis = 0> (x, old)  y = Relu(new)",
    "three parts": "new = Concat <axis = 0> (old, x, x)  y = Relu(new)",
    "the old one is read afterwards": "new = Concat <axis = 0> (old, x)  y = Neg(old)",
    "returned as well": "new = Concat <axis = 0> (old, x)  y = Identity(new)",
    "changed as a whole": "all = Concat <axis = 0> (old, x)  new = Add(all, all)  y = Neg(all)",
    "a sliding window": """all = Concat <axis = 0> (old, x)  new = Slice(all, back, far)
                           y = Neg(all)""",
    "replaced": "new = Neg(x)  y = Concat <axis = 0> (x, old)",
}


@pytest.mark.parametrize("body", UPDATES.values(), ids=UPDATES)
def test_any_way_of_changing_length(body):
    head = "(float[n, 2] x, float[m, 2] old) => (float[?, 2] y, float[?, 2] new)"
    source = parse(f"{head} {{ {body} }}", back=[-3], far=[99])
    calls = [{"x": normal(n, 2, seed=seed)} for seed, n in enumerate([2, 1, 0, 2, 1])]
    check_fed_back(source, {"old": "new"}, calls, {"old": np.zeros((0, 2), np.float32)})


def test_a_state_of_one_size_starts_as_zeros():
    source = parse(
        """(float[t, b, 3] x, float[1, b, 4] h0, float[1, b, 4] c0)
        => (float[t, 1, b, 4] y, float[1, b, 4] h1, float[1, b, 4] c1) {
            y, h1, c1 = LSTM <hidden_size = 4> (x, w, r, "", "", h0, c0)
        }""",
        w=normal(1, 16, 3),
        r=normal(1, 16, 4),
    )
    zeros = dict.fromkeys(["h0", "c0"], np.zeros((1, 1, 4), np.float32))
    check_fed_back(source, {"*0": "*1"}, [{"x": normal(t, 1, 3)} for t in (3, 1, 2)], zeros)


def test_group_query_attention_writes_into_its_cache():
    source = parse(
        """(float[1, n, 32] q, float[1, n, 16] k, int32[1, t] mask,
            float[1, 1, m, 16] k0, float[1, 1, m, 16] v0)
        => (float[1, n, 32] y, float[1, 1, t, 16] k1, float[1, 1, t, 16] v1) {
            count = ReduceSum <keepdims = 0> (mask, second)  last = Sub(count, one)
            size = Size(mask)  total = Cast <to = 6> (size)
            y, k1, v1 = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
                (q, k, k, k0, v0, last, total)
        }""",
        second=[1],
        one=np.int32(1),
    )
    calls = [
        {"q": normal(1, n, 32, seed=t), "k": normal(1, n, 16, seed=t)}
        | {"mask": np.ones((1, t), np.int32)}
        for n, t in [(3, 3), (1, 4), (1, 5), (1, 6)]
    ]
    empty = dict.fromkeys(["k0", "v0"], np.zeros((1, 1, 0, 16), np.float32))
    model = check_fed_back(source, {"*0": "*1"}, calls, empty)
    assert counters(model).command_buffers_recorded == 2
    assert not model.functions["main"].machine.resources.family.notes["copies"]


@pytest.mark.parametrize("given", [False, True], ids=["total of the mask", "total as an input"])
def test_interrupted_group_query_attention_keeps_its_cache_unless_it_rewound(given):
    source = parse(
        f"""(float[1, n, 16] q, int32[1, t] mask, {"int32 total, " * given}
            float[1, 1, m, 16] k0, float[1, 1, m, 16] v0)
        => (float[1, n, 16] y, float[1, 1, t, 16] k1, float[1, 1, t, 16] v1) {{
            count = ReduceSum <keepdims = 0> (mask, second)  last = Sub(count, one)  k = Neg(q)
            {"size = Size(mask)  total = Cast <to = 6> (size)" * (not given)}
            y, k1, v1 = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
                (q, k, k, k0, v0, last, total)
        }}""",
        second=[1],
        one=np.int32(1),
    )
    model = tensmith.load(tensmith.compile(source, state={"*0": "*1"}))

    def inputs(count, total, seed):
        return normal(1, count, 16, seed=seed), [[1] * total], *[total] * given

    def say(model, count, total):
        return model(*inputs(count, total, seed=0))

    def interrupt(count, total):
        interrupt_after_the_kernels(model, *inputs(count, total, seed=1))

    say(model, 3, 3)
    untroubled = model.clone()
    interrupt(2, 5)
    np.testing.assert_array_equal(say(model, 1, 4), say(untroubled, 1, 4))
    assert counters(model).submissions == 4
    interrupt(2, 5)
    with pytest.raises(tensmith.RunError, match="failed midway"):
        say(model, 1, 5)
    say(untroubled, 1, 2)
    assert untroubled.functions["main"].state.arrays()["k0"].shape[2] == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"cache.*": "present.*"}}, r"names 'cache\.\*', but the inputs are 'ids'"),
        ({"state": {"past.*": "next.*"}}, r"'next\.key' back to 'past\.key', but the outputs"),
        ({"state": {"past.*": "present.key"}}, r"as many \*"),
        ({"state": {"past.key": "logits"}}, "differ only in dynamic sizes"),
        ({"state": STATE | {"past.key": "present.key"}}, "twice"),
        ({"state": ["past.*"]}, "must map inputs to outputs"),
        ({"state": STATE, "capacity": 0}, "capacity must be from 1"),
        ({"state": STATE, "capacity": 1.5}, "capacity must be from 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tensmith.CompileError, match=message):
        tensmith.compile(decoder_onnx(), **options)
