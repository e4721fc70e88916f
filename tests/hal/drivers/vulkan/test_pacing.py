"""Long calls are cut into submissions. The tests make the device seem slow, and set the clock."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from support.compiled import compile_verified
from support.gpu import load, variants
from support.hal_kernels import RW, Kernels
from support.models import build, normal, weights

from tensmith import hal
from tensmith.compiler.frontends import builder as tb
from tensmith.formats import flatbuffer
from tensmith.formats.spirv import Abi, Kernel, SpirvExecutable, Steps
from tensmith.hal.drivers.vulkan import logical, queue
from tensmith.hal.drivers.vulkan.command_buffer import Dispatch
from tensmith.hal.drivers.vulkan.pacing import INTEGRATED, TARGET_SECONDS, Pace, Speed


@pytest.fixture
def clock(monkeypatch):
    """By it, each submission takes `clock.seconds`, on a device that is taken to be very slow."""
    clock = SimpleNamespace(now=0.0, seconds=TARGET_SECONDS)

    def read():
        clock.now += clock.seconds
        return clock.now

    monkeypatch.setattr(queue, "time", SimpleNamespace(perf_counter=read))
    monkeypatch.setattr(logical, "SPEEDS", {})
    monkeypatch.setattr(logical, "INTEGRATED", Speed(steps=2**21, threads=128))
    return clock


def submissions(spy, model, x, expected):
    spy.calls.clear()
    np.testing.assert_allclose(model(x), expected, rtol=1e-4, atol=1e-4)
    return spy.count("vkQueueSubmit")


@pytest.mark.parametrize("disabled", ["", "addresses"])
def test_one_long_dispatch_is_cut_until_it_proves_quick(spy, clock, monkeypatch, disabled):
    monkeypatch.setenv("TENSMITH_VULKAN_DISABLE", disabled)
    x, w = normal(3, 70, 200), normal(200, 90)
    with load(build(lambda x: x @ tb.constant(w), x, dims={70: "n"})) as model:
        cut = submissions(spy, model, x, x @ w)
        assert cut > 5
        clock.seconds = 1e-4
        assert [submissions(spy, model, x, x @ w) for _ in range(3)] == [cut, 1, 1]
        clock.seconds = 1.5
        counts = [submissions(spy, model, x, x @ w) for _ in range(3)]
        assert counts[:2] == [1, 1] and counts[2] > 5


def test_a_short_call_is_one_submission_from_the_first(spy):
    x = normal(8, 64)
    with load(build(lambda x: tb.softmax(x @ weights(64, 64), -1), x)) as model:
        spy.calls.clear()
        model(x)
        assert spy.count("vkQueueSubmit") == 1


def test_a_kernel_that_counts_no_steps_is_cut_only_between_dispatches(spy, clock, request):
    device, out = request.getfixturevalue("device"), np.zeros(5000, np.int32)
    commands = Kernels(device, {"count": ((RW,), 0)}).record("count", out.size, [0], times=3)
    assert len(device.queues[0].profile(commands, [out])) == 3
    assert (spy.count("vkQueueSubmit"), spy.count("vkCmdDispatch")) == (3, 3)
    assert np.all(out == 3)


def test_the_steps_of_a_product_are_near_its_multiplications():
    module = build(tb.matmul, normal(64, 5), normal(5, 64), dims={5: "k"})
    [kernel] = variants(compile_verified(module, "vulkan"))["vulkan"]
    per_step = sum(term.factor for term in kernel.steps if term.constants)
    assert 1 <= per_step <= 20  # A thread has one of the 16 by 16 results' worth.


def test_steps_follow_constants_and_parameters():
    pipeline = SimpleNamespace(steps=(Steps(5), Steps(2, (0, 0)), Steps(3, (0,), (1,))))
    dispatch = Dispatch(pipeline, (1, 1, 1), None, (), b"", None, constants=(10, 7))
    assert dispatch.steps({7: 1000}) == 5 + 200 + 30_000


def test_an_overestimate_does_not_merge_what_is_slow():
    costs = [1e15, *[INTEGRATED.steps] * 100]
    pace = Pace(INTEGRATED, sum(costs), {})
    pace.learn(costs, [0.001, *[0.04] * 100])
    assert pace.budget == 4 * INTEGRATED.steps
    pace.learn(costs, [0.001] * 101)
    assert pace.budget == math.inf


@pytest.mark.parametrize("text", ["", "7", "[[1]]", "[[-1, [], []]]", '[[1, ["c"], []]]'])
def test_malformed_steps_are_refused(device, monkeypatch, text):
    monkeypatch.setattr(flatbuffer.Table, "strings", lambda _, field: (text,))
    data = SpirvExecutable(Abi.DESCRIPTORS, (Kernel("k", b""),)).to_bytes()
    with pytest.raises(hal.InvalidExecutableError, match="counts of steps are malformed"):
        device.create_executable_cache().infer_format(data)
