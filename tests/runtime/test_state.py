import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.compiled import compile_verified
from support.decoders import VOCABULARY, Conversation, counters, decoder
from support.mlir import parse
from support.programs import check_embedder, embedder, embedder_inputs
from support.vulkan import require_vulkan

import tensmith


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


def test_a_state_moves_between_devices(talking, path):
    require_vulkan()
    model, talk = talking
    model.save_state(path)
    with tensmith.load(decoder("vulkan"), "vulkan") as gpu, gpu.clone() as clone:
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


def test_a_refused_input_leaves_the_state(talking):
    model, talk = talking
    ids, mask = talk.inputs(2)
    for inputs in [(ids, mask[:, 1:]), (ids[0], mask), (ids + 0.5, mask), (ids,)]:
        with pytest.raises(tensmith.InputError):
            model(*inputs)
    talk.say(2, model)


def test_after_a_failure_midway_only_reset_and_load_state_work(talking, path):
    model, talk = talking
    model.save_state(path)
    for recover, following in [
        (lambda: model.load_state(path), talk),
        (model.reset, Conversation()),
    ]:
        ids, mask = talk.inputs(1)
        with pytest.raises(tensmith.RunError, match="out of range"):
            model(ids + VOCABULARY, mask)
        for refused in (
            lambda: model(*talk.inputs(1)),
            model.clone,
            lambda: model.save_state(path),
        ):
            with pytest.raises(tensmith.RunError, match=r"failed midway.*reset\(\) or load_state"):
                refused()
        recover()
        following.say(1, model)


def test_scalars_and_narrow_floats_are_saved(path):
    declared = {"i": "-3 : i8", "f": "1.5 : f32", "t": "dense<[1.0, 2.5]> : tensor<2xbf16>"}
    types = {name: value.rpartition(" : ")[2] for name, value in declared.items()}
    text = "".join(f"util.global private mutable @{n} = {v}\n" for n, v in declared.items())
    text += f"func.func @main({', '.join(f'%{n}: {t}' for n, t in types.items())})"
    text += f" -> ({', '.join(types.values())}) {{\n"
    for n, t in types.items():
        text += f"%old_{n} = util.global.load @{n} : {t}  util.global.store %{n}, @{n} : {t}\n"
    text += f"return %old_i, %old_f, %old_t : {', '.join(types.values())} }}"
    model = tensmith.load(compile_verified(parse(text)))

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
    assert load_file(path) == {}
