"""Files that earlier versions saved must keep working."""

import platform
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from support.vulkan import require_vulkan

import tensmith

FOLDER = Path(__file__).with_name("format1")
FORMAT_1 = FOLDER / "model.tsm"
sources = SimpleNamespace(**runpy.run_path(FOLDER / "sources.py"))


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    if request.param == "vulkan":
        require_vulkan()
    elif sys.platform != "linux":
        pytest.skip("the CPU's code is for Linux")
    return request.param


def test_format_1_opens():
    functions = tensmith.Program.open(FORMAT_1).manifest.functions
    assert [function.name for function in functions] == ["embed", "square_until", "count"]


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="its code is for x86-64 Linux"
)
def test_format_1_runs():
    embed, square_until, count = tensmith.load(FORMAT_1).functions.values()
    assert embed([2, 0]).tolist() == [[8, 7], [2, 3]]
    with pytest.raises(tensmith.RunError, match="lookup"):
        embed([3])
    assert square_until([2, -3], 10).tolist() == [16, 81]
    assert [count(), count()] == [1, 2]


@pytest.mark.parametrize("weights", sources.WEIGHT_FORMATS)
def test_smaller_weights_of_format_1(weights, device):
    model = tensmith.load(FOLDER / f"{weights}.tsm", device)
    np.testing.assert_allclose(model(sources.TABLE), sources.TABLE @ sources.WEIGHTS, atol=2e-3)


def test_a_saved_conversation_goes_on_in_its_file_and_in_a_new_compilation(device):
    session = onnxruntime.InferenceSession(sources.decoder().SerializeToString())
    _, past = session.run(None, {"ids": sources.PROMPT, "past": np.zeros((0, 64), np.float32)})
    expected, _ = session.run(None, {"ids": [5, 2], "past": past})
    again = tensmith.compile(sources.decoder(), targets=device, state=sources.STATE)
    for source in FOLDER / "decoder.tsm", again:
        model = tensmith.load(source, device)
        model.load_state(FOLDER / "decoder.safetensors")
        if device == "cpu" or source is again:  # An old file does not say that it only appends.
            with pytest.raises(tensmith.RunError, match="out of range"):
                model([8])
        np.testing.assert_allclose(model([5, 2]), expected, atol=1e-4)


def split_mix(x):
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ x % 2**64 >> shift) * factor % 2**64
    return x ^ x >> 31


def test_a_random_sequence_goes_on_in_its_file_and_in_a_new_compilation(device):
    def drawn(call):
        step = 0x9E3779B97F4A7C15
        return (split_mix(split_mix(call * step)) >> 40) / 2**24

    for source in FOLDER / "noisy.tsm", tensmith.compile(sources.noisy(), targets=device):
        model = tensmith.load(source, device)
        assert model([0]) == drawn(1)
        with pytest.raises(tensmith.RunError, match="out of range"):
            model([2])
        assert [model([0]), model([0])] == [drawn(2), drawn(3)]
        model.load_state(FOLDER / "noisy.safetensors")
        assert model([0]) == drawn(2)
