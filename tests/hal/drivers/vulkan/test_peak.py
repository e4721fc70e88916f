import gc
import weakref

import numpy as np
import pytest
from support.compiled import compile_verified
from support.models import build, normal

import tensmith
from tensmith.hal import retention


@pytest.fixture(scope="module")
def program():
    return compile_verified(build(lambda x: x + 1, normal(3), dims={3: "n"}), "vulkan")


def test_the_memory_of_one_large_call_goes_back(spy, program, monkeypatch):
    monkeypatch.setattr(retention, "ALWAYS_KEPT_BYTES", 1 << 20)
    with tensmith.load(program, "vulkan") as model:
        model(normal(3))
        usual = spy.alive("Memory")
        large = model(np.zeros(1 << 20, np.float32))
        spy.calls["vkCreateBuffer"].clear()
        model(normal(3))
        assert spy.alive("Memory") == usual
        assert [call[1].size for call in spy.calls["vkCreateBuffer"]] == [1 << 20] * 2
    assert np.all(large == 1)


@pytest.mark.parametrize("is_closed", [True, False], ids=["closed", "dropped"])
def test_a_model_gives_back_its_threads_and_its_device(spy, program, monkeypatch, is_closed):
    gc.disable()
    try:
        model = tensmith.load(program, "vulkan")
        results = [model(np.zeros(1 << 17, np.float32)) for _ in range(2)]
        made = weakref.ref(model.functions["main"].machine.resources.device.queues[0]._copier)
        if is_closed:
            model.close()
        else:
            del model
        assert not made()
        assert (spy.alive("Memory"), spy.count("vkDestroyDevice")) == (0, 1)
    finally:
        gc.enable()
    assert np.all(results[0] == 1)
