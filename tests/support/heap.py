"""How much the process has taken from `malloc`, which `tracemalloc` does not see."""

import ctypes

import pytest


class _Totals(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def heap_in_use():
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("only glibc says how much of its heap is in use")
    mallinfo.restype = _Totals
    _, _, _, _, mapped, _, _, in_arenas, _, _ = mallinfo().fields
    return mapped + in_arenas


def peak_memory(model, *inputs):
    """The most that a call has added to the heap at the end of any submission, and its results."""
    [function], before, added = model.functions.values(), heap_in_use(), []
    results = function.observe(inputs, lambda *times: added.append(heap_in_use() - before))
    return max(added), results
