"""Panels hold the same elements, whichever thread copies them."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from tensmith.compiler.ir import DenseElements
from tensmith.compiler.layout import panels


def expected(array, width):
    padded = np.pad(array, [(0, 0), (0, -array.shape[1] % width), (0, 0), (0, 0)])
    return padded.reshape(len(array), -1, width, *array.shape[2:]).swapaxes(2, 3)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("dtype", "group"), [(np.float32, 1), (np.int8, 4), (np.int16, 3)])
@pytest.mark.parametrize("columns", [3, 16, 43])
def test_panels_match_a_padded_transpose(columns, dtype, group, order, monkeypatch):
    monkeypatch.setattr(panels, "_BYTES_AT_ONCE", 500)
    array = np.random.default_rng(0).integers(-99, 99, (2, columns, 5, group)).astype(dtype, order)
    with ThreadPoolExecutor(1) as threads:
        packed = panels.in_panels(array, 1, 8, DenseElements(array).type, threads)
    np.testing.assert_array_equal(packed.array, expected(array, 8), strict=True)


def test_only_reading_a_large_weight_waits_for_its_copy():
    array, may_start = np.arange(1 << 19, dtype=np.float32).reshape(1, 512, -1, 1), Event()
    with ThreadPoolExecutor(1) as threads:
        blocker = threads.submit(may_start.wait, 60)
        packed = panels.in_panels(array, 1, 48, DenseElements(array).type, threads)
        assert packed in {packed} and not packed.is_splat and not blocker.done()
        may_start.set()
        np.testing.assert_array_equal(packed.array, expected(array, 48))
