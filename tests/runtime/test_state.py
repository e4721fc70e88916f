import copy
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from threading import Barrier

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file
from support.compiled import compile_verified
from support.decoders import STATE, VOCABULARY, Conversation, counters, decoder, decoder_onnx
from support.devices import DEVICES, require_device
from support.mlir import parse as parse_mlir
from support.onnx_models import parse
from support.programs import check_embedder, embedder, embedder_inputs, interrupt_after_the_kernels

import tensmith
from tensmith.compiler.state import identity

LARGE = 100_000  # elements, which no call copies


@pytest.fixture(params=DEVICES)
def device(request):
    require_device(request.param)
    return request.param


@pytest.fixture
def talking():
    model, talk = tensmith.load(decoder()), Conversation()
    talk.say(5, model)
    return model, talk


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def test_reset_empties_the_cache(talking):
    model, _ = talking
    model.reset()
    Conversation().say(3, model)


def test_truncate_goes_back_to_an_earlier_length(device):
    model, talk = tensmith.load(decoder(device), device), Conversation()
    talk.say(3, model)
    earlier = copy.copy(talk)
    talk.say(4, model)
    assert model.length == 7
    for wrong in (8, -1, 2**70, 1.0):
        with pytest.raises(tensmith.InputError, match=f"cannot truncate to {wrong}"):
            model.truncate(wrong)
    model.truncate(np.int32(3))
    assert model.length == 3
    earlier.say(2, model.clone(), model)
    model.truncate(0)
    Conversation().say(2, model)


def test_a_clone_goes_its_own_way_with_the_same_recordings(talking):
    model, talk = talking
    clone, other = model.clone(), copy.copy(talk)
    talk.say(2, model)
    other.say(1, clone)
    before = counters(model).command_buffers_recorded
    talk.say(1, model)
    model.close()
    other.say(2, clone)
    assert counters(clone).command_buffers_recorded == before
    for method in (model.reset, model.clone):
        with pytest.raises(tensmith.RunError, match="closed"):
            method()


def test_clones_run_side_by_side(talking):
    model, talk = talking

    def go_on(count):
        clone, own = model.clone(), copy.copy(talk)
        for _ in range(10):
            own.say(count, clone)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(go_on, [1, 2, 3]))


def test_a_saved_state_has_the_live_rows_and_loads_at_another_capacity(talking, path):
    model, talk = talking
    model.save_state(path)
    np.testing.assert_allclose(load_file(path)["past.value"], talk.past[1], atol=1e-5)
    resumed = tensmith.load(decoder(capacity=8))
    resumed.load_state(path)
    talk.say(2, model, resumed)
    talk.say(2, model)
    model.save_state(path)
    with pytest.raises(tensmith.LoadError, match="9 long, past the capacity of 8"):
        resumed.load_state(path)


@pytest.mark.parametrize("other", ["vulkan", "cuda"])
def test_a_state_moves_between_devices(talking, path, other):
    require_device(other)
    model, talk = talking
    model.save_state(path)
    with tensmith.load(decoder(other), other) as gpu, gpu.clone() as clone:
        gpu.load_state(path)
        talk.say(2, gpu)
        gpu.save_state(path)
        clone.load_state(path)
        talk.say(1, clone, gpu.clone())


def edited(change):
    def write(path):
        save_file(change(load_file(path)), path)

    return write


BAD_FILES = {
    "saved by another model": lambda path: tensmith.load(decoder(seed=1)).save_state(path),
    "No such file": lambda path: path.unlink(),
    "deserializ": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "lacks 'past.key'": edited(lambda s: {"past.value": s["past.value"]}),
    "has no state 'other'": edited(lambda s: s | {"other": np.zeros(1)}),
    "expected float32": edited(lambda s: s | {"past.value": s["past.value"].astype(np.float16)}),
    "2 long, but": edited(lambda s: s | {"past.value": s["past.value"][:, :, :2].copy()}),
}


@pytest.mark.parametrize(("message", "spoil"), BAD_FILES.items(), ids=BAD_FILES)
def test_a_refused_file_leaves_the_state(talking, path, message, spoil):
    model, talk = talking
    model.save_state(path)
    talk.say(1, model)
    spoil(path)
    with pytest.raises(tensmith.LoadError, match=f"state.safetensors: .*{message}"):
        model.load_state(path)
    talk.say(1, model)


def test_after_an_upgrade_a_state_is_known_by_its_models_weights(talking, path, monkeypatch):
    model, talk = talking
    model.save_state(path)
    monkeypatch.setattr(identity, "_importer", lambda: "later")
    source = decoder_onnx()
    source.graph.node[-1].output[0] = "product"  # as if the importer now made other ops
    source.graph.node.append(onnx.helper.make_node("Max", ["product", "lowest"], ["logits"]))
    upgraded = tensmith.load(tensmith.compile(source, state=STATE))
    upgraded.load_state(path)
    talk.say(1, upgraded)
    upgraded.save_state(path)
    with pytest.raises(tensmith.LoadError, match="another model"):
        tensmith.load(decoder(seed=1)).load_state(path)


def test_a_refused_input_leaves_the_state(talking):
    model, talk = talking
    ids, mask = talk.inputs(2)
    for inputs in [(ids, mask[:, 1:]), (ids[0], mask), (ids + 0.5, mask), (ids,)]:
        with pytest.raises(tensmith.InputError):
            model(*inputs)
    talk.say(2, model)


def test_a_failed_call_that_only_appended_leaves_the_state(device):
    model, talk = tensmith.load(decoder(device), device), Conversation()
    for count in 3, 1:
        ids, mask = talk.inputs(count + 2)
        with pytest.raises(tensmith.RunError, match="out of range"):
            model(ids + VOCABULARY, mask)
        interrupt_after_the_kernels(model, ids, mask)
        talk.say(count, model.clone(), model)


def stateful(body, size, device="cpu", **weights):
    text = f"(int64[n] ids, float[{size}] old) => (float[n] y, float[{size}] new) {{ {body} }}"
    source = parse(text, one=np.float32(1), **weights)
    return tensmith.load(tensmith.compile(source, targets=device, state={"old": "new"}), device)


def test_a_failed_call_leaves_a_small_state_that_it_overwrote(device):
    model = stateful("new = Add(old, one)  y = Gather(new, ids)", 100, device)
    assert model([0]) == 1
    with pytest.raises(tensmith.RunError, match="out of range"):
        model([100])
    interrupt_after_the_kernels(model, [0])
    assert model([0]) == 2


def test_a_failure_before_the_first_write_leaves_a_large_state(device):
    body = """rows = Gather(table, ids)  y = MatMul(rows, w)  all = ReduceSum(y)
        new = Add(old, all)"""
    model = stateful(body, LARGE, device, table=np.eye(2, dtype=np.float32), w=np.float32([1, 10]))
    model([1])
    with pytest.raises(tensmith.RunError, match="out of range"):
        model([0, 2])
    model([0])
    assert (model.functions["main"].state.arrays()["old"] == 11).all()


def test_a_bad_token_leaves_a_static_cache(device):
    text = """(int64[1, 1] ids, int64[1] at, float[1, 1024, 64] old) => (float[1, 1024, 64] new) {
        row = Gather(table, ids)  new = TensorScatter<axis=1>(old, row, at) }"""
    table = np.arange(3 * 64, dtype=np.float32).reshape(3, 64)
    program = tensmith.compile(parse(text, table=table), targets=device, state={"old": "new"})
    model = tensmith.load(program, device)
    for at in range(3):
        model([[at]], [at])
        with pytest.raises(tensmith.RunError, match="out of range"):
            model([[3]], [at])
    np.testing.assert_array_equal(model.functions["main"].state.arrays()["old"][0, :3], table)


def test_a_large_state_that_was_being_overwritten_needs_reset_or_load_state(device, path):
    model = stateful("new = Add(old, one)  y = Gather(new, ids)", LARGE, device)
    model([0])
    model.save_state(path)
    for recover, following in [(lambda: model.load_state(path), 2), (model.reset, 1)]:
        with pytest.raises(tensmith.RunError, match="out of range"):
            model([LARGE])
        for refused in (lambda: model([0]), model.clone, lambda: model.save_state(path)):
            with pytest.raises(tensmith.RunError, match=r"failed midway.*reset\(\) or load_state"):
                refused()
        recover()
        assert model([0]) == following


@cache
def noisy(device):
    text = """(int64[n] ids) => (float[n] y) {
        row = Gather(table, ids)  hiss = RandomUniformLike(row)  y = Add(row, hiss) }"""
    return tensmith.compile(parse(text, table=np.float32([0, 1])), targets=device)


def test_a_failure_takes_nothing_from_the_random_sequence(device):
    model, untroubled = (tensmith.load(noisy(device), device) for _ in range(2))
    for _ in range(2):
        with pytest.raises(tensmith.RunError, match="out of range"):
            model([2])
        interrupt_after_the_kernels(model, [0])
        np.testing.assert_array_equal(model([0, 1]), untroubled([0, 1]))


def test_calls_that_draw_run_side_by_side_and_draw_different_numbers(device):
    model, together = tensmith.load(noisy(device), device), Barrier(4)
    sequence = [model([0] * 4) for _ in range(2)]
    model.reset()

    def draw(ids):
        return model.functions["main"].observe([ids], lambda *times: together.wait(60))

    with ThreadPoolExecutor(4) as pool:
        drawn = {each.tobytes() for each in pool.map(draw, [[0] * 4] * 4)}
    assert len(drawn) == 4
    assert sequence[0].tobytes() in drawn
    np.testing.assert_array_equal(model([0] * 4), sequence[1])


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory from /proc")
def test_memory_follows_the_cache_in_use():
    text = """(float[4, n, 256] x, float[4, seen, 256] old) => (float[4, total, 256] new, y) {
        new = Concat <axis = 1> (old, x)  y = ReduceMax(new) }"""
    program = tensmith.compile(parse(text), state={"old": "new"}, capacity=1 << 14)
    model, x = tensmith.load(program), np.ones((4, 1 << 13, 256), np.float32)
    model(x[:, :3] * 2)
    before, clones = resident_bytes(), [model.clone() for _ in range(8)]
    assert [clone(x[:, :1]).item() for clone in clones] == [2] * 8
    assert resident_bytes() - before < 8 << 20, "each has room for 64 MB"
    model(x)
    model.reset()
    assert resident_bytes() - before < x.nbytes // 2


def test_scalars_and_narrow_floats_are_saved(path):
    declared = {"i": "-3 : i8", "f": "1.5 : f32", "t": "dense<[1.0, 2.5]> : tensor<2xbf16>"}
    types = {name: value.rpartition(" : ")[2] for name, value in declared.items()}
    text = "".join(f"util.global private mutable @{n} = {v}\n" for n, v in declared.items())
    text += f"func.func @main({', '.join(f'%{n}: {t}' for n, t in types.items())})"
    text += f" -> ({', '.join(types.values())}) {{\n"
    for n, t in types.items():
        text += f"%old_{n} = util.global.load @{n} : {t}  util.global.store %{n}, @{n} : {t}\n"
    text += f"return %old_i, %old_f, %old_t : {', '.join(types.values())} }}"
    model = tensmith.load(compile_verified(parse_mlir(text)))

    def swap(*values):
        return [each.tolist() for each in model(*values)]

    assert swap(-7, -0.25, [3, 4]) == [-3, 1.5, [1, 2.5]]
    model.save_state(path)
    model.reset()
    assert swap(0, 0, [0, 0]) == [-3, 1.5, [1, 2.5]]
    model.load_state(path)
    assert swap(0, 0, [0, 0]) == [-7, -0.25, [3, 4]]


def test_a_stateless_model_has_an_empty_state(path):
    model = tensmith.load(embedder())
    model.save_state(path)
    model.load_state(path)
    model.reset()
    check_embedder(model.clone(), *embedder_inputs(2, 3))
    assert (load_file(path), model.length) == ({}, 0)
    with pytest.raises(tensmith.InputError, match="no state that grows"):
        model.truncate(0)
