from concurrent.futures import ThreadPoolExecutor

import pytest
from support.hal_kernels import PORTABLE, download, upload

from tensmith import hal


@pytest.fixture
def cache(device):
    return device.create_executable_cache()


def test_infer_format(cache, kernels):
    assert cache.infer_format(kernels.data) == (kernels.format, len(kernels.data))
    for foreign in (b"", b"\0\0\0\0WASM\0\0\0\0"):
        with pytest.raises(hal.NotFoundError, match="format"):
            cache.infer_format(foreign)
    with pytest.raises(hal.InvalidExecutableError):
        cache.infer_format(kernels.data[: len(kernels.data) // 2])


def test_can_prepare_format(cache, kernels):
    assert cache.can_prepare_format(kernels.format)
    assert not cache.can_prepare_format("WASM")


def test_an_unknown_format_is_refused_by_name(cache, kernels):
    with pytest.raises(hal.NotFoundError, match="WASM"):
        cache.prepare("WASM", kernels.data, kernels.layouts)


def test_entry_points_are_in_ordinal_order(kernels):
    assert kernels.executable.entry_points == tuple(PORTABLE)
    assert kernels.executable.ordinal("mirror") == 2
    with pytest.raises(hal.NotFoundError, match="absent"):
        kernels.executable.ordinal("absent")


def test_each_entry_point_needs_a_layout(cache, kernels):
    with pytest.raises(hal.UsageError, match="2 layouts for 6 entry points"):
        cache.prepare(kernels.format, kernels.data, kernels.layouts[:2])


def test_threads_prepare_once_and_hits_are_counted(device, cache, kernels):
    def prepare(_):
        return cache.prepare(kernels.format, memoryview(kernels.data), list(kernels.layouts))

    before = device.counters.executables_prepared
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(prepare, range(32)))) == 1
    assert device.counters.executables_prepared == before + 1
    assert device.counters.executable_cache_hits == 31


def test_other_layouts_are_no_hit(device, cache, kernels):
    wider = [layout._replace(push_constants=4) for layout in kernels.layouts]
    for layouts in (kernels.layouts, wider):
        assert cache.prepare(kernels.format, kernels.data, layouts).layouts == tuple(layouts)
    assert device.counters.executable_cache_hits == 0


def test_an_executable_outlives_its_cache_and_its_data(device, queue, kernels):
    data = bytearray(kernels.data)
    kernels.executable = device.create_executable_cache().prepare(
        kernels.format, memoryview(data), kernels.layouts, hal.Caching.NONE
    )
    data[:] = bytes(len(data))
    out = upload(device, [0, 0])
    queue.execute(kernels.record("number", 2, [out]))
    assert download(out) == [1, 2]
