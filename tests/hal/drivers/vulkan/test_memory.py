import random

import numpy as np
import pytest
from support.hal_kernels import Kernels, upload
from support.vulkan import open_device

from tensmith import hal
from tensmith.hal.drivers.gpu import frames, memory
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.api import check


def test_small_buffers_share_a_block(spy, device):
    buffers = [device.allocator.allocate(1000) for _ in range(1000)]
    assert spy.count("vkAllocateMemory") == 1
    assert len({buffer.span.offset for buffer in buffers}) == 1000


def test_live_buffers_never_overlap_and_freed_ones_merge(spy, device, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_BYTES", 1 << 16)
    rng, live = random.Random(0), []
    for _ in range(1500):
        if live and rng.random() < 0.48:
            live.pop(rng.randrange(len(live)))
        else:
            live.append(device.allocator.allocate(rng.randrange(1 << rng.randrange(16))))
        spans = sorted((each.span.block.serial, each.span.offset, each.size) for each in live)
        for (block, start, size), following in zip(spans, spans[1:], strict=False):  # noqa: RUF007
            assert start % memory.ALIGNMENT == 0
            assert (block, start + size + 16) <= following[:2]
    assert spy.alive("Memory") > 1
    live.clear()
    assert spy.alive("Memory") == 1
    live += [device.allocator.allocate((1 << 14) - 16) for _ in range(4)]
    assert spy.alive("Memory") == 1


def test_a_large_buffer_moves_in_pieces(device, monkeypatch):
    monkeypatch.setattr(frames, "TRANSFER_BYTES", 1000)
    data = np.random.default_rng(0).bytes(3500)
    assert device.allocator.import_host(data).read(7) == data[7:]


def test_exhausted_memory_is_an_error_and_passes(spy, device):
    spy.replace["vkAllocateMemory"] = lambda *_: check(vk.ERROR_OUT_OF_DEVICE_MEMORY, "it")
    with pytest.raises(hal.OutOfMemoryError, match=r"out of memory.* 30,000,128 bytes"):
        device.allocator.allocate(30_000_000)
    assert spy.alive("Buffer") == 0
    spy.replace.clear()
    assert upload(device, b"fine").read() == b"fine"


def test_closing_frees_the_memory_that_no_buffer_holds(spy, device):
    upload(device, [1])
    device.close()
    assert spy.alive("Memory") == 0


def test_a_device_goes_after_the_last_of_its_objects(spy):
    device = open_device()
    buffer = upload(device, [0])
    device.queues[0].profile(Kernels(device).record("number", 1, [buffer]))
    del device
    assert buffer.read() == np.int32(1).tobytes()
    assert not spy.count("vkDestroyDevice")
    del buffer
    assert spy.count("vkDestroyDevice") == 1
    kinds = ("Memory", "Buffer", "CommandPool", "Semaphore", "QueryPool", "Pipeline")
    assert [spy.alive(kind) for kind in kinds] == [0] * len(kinds)
