import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from support.compiled import compile_verified
from support.models import build

import tensmith
from tensmith.hal.drivers.gpu import pinned
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.api import check

SIZE = pinned.LEAST_BYTES // 4 + 3


def numbers(start, size=SIZE):
    return np.arange(start, start + size, dtype=np.int32)


@cache
def program():
    module = build(lambda x: (x + 1, x[:2] * 2), numbers(0), dims={SIZE: "n"})
    return compile_verified(module, "vulkan")


@pytest.fixture
def model(spy):
    with tensmith.load(program(), "vulkan") as model:
        yield model


def imports(spy):
    return spy.count("vkGetMemoryHostPointerPropertiesEXT")


def test_a_loop_of_calls_pins_two_blocks_and_records_once(spy, model):
    for start in range(6):
        large, small = model(numbers(start))
        assert np.array_equal(large, numbers(start + 1))
        assert small.tolist() == [2 * start, 2 * start + 2]
    assert (imports(spy), spy.count("vkCmdDispatch")) == (2, 2)


def test_results_that_are_kept_stay_as_they_are_and_pin_little(spy, model):
    views = [model(numbers(start))[0][5:].view(np.uint32) for start in range(20)]
    model.close()
    assert imports(spy) == pinned.MOST_OF_A_SIZE
    assert spy.alive("Memory") == 0
    for start, view in enumerate(views):
        assert np.array_equal(view, numbers(start + 1)[5:])


def test_growing_results_share_blocks_up_to_a_limit(spy, model, monkeypatch):
    monkeypatch.setattr(pinned, "MOST_BYTES", 6 * pinned.LEAST_BYTES)
    for size in range(SIZE, 8 * SIZE, SIZE // 2):
        assert np.array_equal(model(numbers(size, size))[0], numbers(size + 1, size))
    assert imports(spy) == 2


def test_a_result_can_be_the_next_input_on_many_threads(model):
    def count_up(start):
        x = numbers(start)
        for _ in range(10):
            x = model(x)[0]
        return np.array_equal(x, numbers(start + 10))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(count_up, range(0, 800, 100)))


def test_a_refused_import_is_not_tried_again(spy, model):
    def refuse(*_):
        check(vk.ERROR_OUT_OF_HOST_MEMORY, "it")

    spy.replace["vkGetMemoryHostPointerPropertiesEXT"] = refuse
    for start in range(3):
        assert np.array_equal(model(numbers(start))[0], numbers(start + 1))
        spy.replace.clear()
    assert imports(spy) == 0


def test_a_device_may_lack_the_extension(spy, monkeypatch):
    monkeypatch.setenv("TENSMITH_VULKAN_DISABLE", "externalMemoryHost")
    with tensmith.load(program(), "vulkan") as model:
        assert np.array_equal(model(numbers(0))[0], numbers(1))
    assert imports(spy) == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_copy_of_a_result(model):
    result, (reader, writer) = model(numbers(0))[0], os.pipe()
    if not (child := os.fork()):
        os.read(reader, 1)
        os._exit(0 if np.array_equal(result, numbers(1)) else 1)
    result[:] = 0
    del result
    later = model(numbers(7))[0]
    os.write(writer, b".")
    assert os.waitpid(child, 0)[1] == 0
    assert np.array_equal(later, numbers(8))
    os.close(reader), os.close(writer)
