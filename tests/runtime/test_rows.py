"""Managing a state that has rows."""

import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.devices import DEVICES, require_device
from support.onnx_models import parse
from support.programs import interrupt_after_the_kernels
from support.rows import POISON, POSITIONS, STATE, VOCABULARY, Rows, batched

import tensmith


@pytest.fixture
def talk():
    talk = Rows(tensmith.load(batched()))
    talk.say([2], 9)
    talk.say([0, 2], 3)
    return talk


def test_lengths_and_truncation_of_all_rows(talk):
    assert (talk.model.lengths, talk.model.length) == ((3, 0, 12, 0), 12)
    talk.model.truncate(5)
    assert talk.model.lengths == (3, 0, 5, 0)
    talk.model.reset()
    Rows(talk.model).say([0, 1, 2, 3], 2)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda m: m([[1]], [[0]], [4]), "Input", "there is no row 4: the rows are 0 to 3"),
        (lambda m: m([[1]], [[0]], [-1]), "Input", "there is no row -1"),
        (lambda m: m([[1]] * 2, [[0]] * 2, [1, 1]), "Input", "names row 1 twice"),
        (lambda m: m([[1]], [[0]], [0, 1]), "Input", "batch"),
        (lambda m: m(*np.zeros((2, 2, POSITIONS - 11), int), [0, 2]), "Input", "its capacity"),
        (lambda m: m([[1], [VOCABULARY]], [[3], [12]], [0, 2]), "Run", "out of range"),
        (lambda m: m.truncate(4, row=0), "Input", "cannot truncate to 4: the length is 3"),
        (lambda m: m.truncate(0, row=4), "Input", "there is no row 4"),
        (lambda m: m.reset(row=-1), "Input", "there is no row -1"),
        (lambda m: m.reset(row="0"), "Input", "there is no row '0'"),
    ],
)
def test_a_failure_leaves_every_row_as_it_was(talk, misuse, error, message):
    with pytest.raises(getattr(tensmith, f"{error}Error"), match=message):
        misuse(talk.model)
    talk.say([0, 1, 2], 1)


def test_an_interrupted_step_leaves_every_row_as_it_was(talk):
    interrupt_after_the_kernels(talk.model, *talk.inputs([2, 1], 2), [2, 1])
    talk.say([0, 1, 2], 1)


@pytest.mark.parametrize("device", DEVICES)
def test_a_saved_state_and_a_clone_have_each_row_and_nothing_stale(talk, device, tmp_path):
    require_device(device)
    talk.say([1], 7, ids=[[POISON] * 7])
    talk.reset(1)
    talk.model.save_state(path := tmp_path / "state")
    saved = load_file(path)
    assert saved["lengths"].tolist() == [3, 0, 12, 0]
    assert not saved["past_k"][0, :, 3:].any() and not saved["past_k"][1].any()
    with tensmith.load(batched(device), device) as other:
        other.load_state(path)
        talk.model = other.clone()
        talk.say([2, 1, 0], 1)
        assert other.lengths == (3, 0, 12, 0)


@pytest.mark.parametrize("length", [-1, 13])
def test_a_saved_length_must_lie_within_its_tensors(talk, length, tmp_path):
    talk.model.save_state(path := tmp_path / "state")
    save_file(load_file(path) | {"lengths": np.array([3, length, 12, 0])}, path)
    with pytest.raises(tensmith.LoadError, match=f"12 long, but its row 1 has the length {length}"):
        talk.model.load_state(path)
    talk.say([0, 1, 2], 1)


def test_a_file_with_rows_has_a_format_that_older_readers_refuse(tmp_path):
    batched().save(path := tmp_path / "model.tsm")
    assert b'"format":3' in path.read_bytes()[:200].translate(None, b" \n")
    Rows(tensmith.load(path)).say([3, 1], 2)


def test_a_model_without_rows_has_one():
    talk = Rows(tensmith.load(batched(cache="bf16", rows=None)), tolerance=2e-2)
    talk.say([0], 4)
    talk.truncate(0, 2)
    talk.say([0], 1)
    talk.reset(0)
    talk.say([0], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_follows_the_positions_in_use():
    def megabytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) / 256

    text = """(float[batch, new, 1024] x, float[batch, seen, 1024] past_x)
        => (float[batch, all, 1024] present_x) { present_x = Concat <axis = 1> (past_x, x) }"""
    model = tensmith.load(tensmith.compile(parse(text), state=STATE, rows=8, capacity=1 << 14))
    x, start = np.ones((1, 1 << 13, 1024), np.float32), megabytes()
    for act, expected in [
        (lambda: model(x, [5]), 32),
        (lambda: model(x, [1]), 64),
        (lambda: model.truncate(1 << 12, row=5), 48),
        (lambda: model.reset(row=1), 16),
        (model.reset, 0),
    ]:
        act()
        assert megabytes() - start == pytest.approx(expected, abs=6)
