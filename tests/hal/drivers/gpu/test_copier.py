import os
import sys
import time

import numpy as np
import pytest

from tensmith.hal.drivers.gpu import copier

DATA = np.frombuffer(np.random.default_rng(0).bytes(copier.SENT_BYTES + 70_001), np.uint8)


@pytest.mark.parametrize("start", [0, 1, 16])
@pytest.mark.parametrize("is_for_gpu", [False, True])
def test_a_large_copy_fills_just_its_target(start, is_for_gpu):
    memory = np.zeros(DATA.size + 17, np.uint8)
    copier.Copier().copy(DATA, memory[start:][: DATA.size], is_for_gpu)
    assert memory.tobytes() == bytes(start) + DATA.tobytes() + bytes(17 - start)


def test_each_piece_is_sent_once_it_has_arrived():
    target, sent = np.zeros_like(DATA), []
    copier.Copier().stream(DATA, target, lambda at, size: sent.append(target[at:][:size].tobytes()))
    assert (len(sent), b"".join(sent)) == (2, DATA.tobytes())


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize("is_closed", [True, False], ids=["closed", "dropped"])
def test_its_threads_end_with_it(monkeypatch, is_closed):
    monkeypatch.setattr(copier, "default_threads", lambda: 3)
    it, before = copier.Copier(), set(os.listdir("/proc/self/task"))
    it.copy(DATA, np.empty_like(DATA))
    started = set(os.listdir("/proc/self/task")) - before
    assert len(started) == 2
    if is_closed:
        it.close()
    else:
        del it
    deadline = time.monotonic() + 30
    while started & set(os.listdir("/proc/self/task")):  # Linux lists one just after its join.
        assert time.monotonic() < deadline
