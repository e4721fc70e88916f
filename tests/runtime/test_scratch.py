import numpy as np
import pytest
from support.onnx_models import normal, parse

import tensmith
from tensmith.hal.retention import ALWAYS_KEPT_BYTES
from tensmith.runtime.scratch import Scratch

SMALL, MEDIUM, LARGE = 1000, 2 * ALWAYS_KEPT_BYTES, 20 * ALWAYS_KEPT_BYTES


class Arena:
    def __init__(self, size):
        self.size = size


def serve(*calls):
    """Each call is a size, or several. Returns the sizes that were allocated, and those kept."""
    allocated = []
    scratch = Scratch(lambda size: allocated.append(size) or Arena(size))
    for call in calls:
        for size in np.atleast_1d(call).tolist():
            arena = scratch.acquire(size)
            assert arena.size >= size
            scratch.release(arena)
        scratch.end_call()
    return allocated, [arena.size for arena in scratch.large]


@pytest.mark.parametrize(
    ("calls", "kept"),
    [
        ([LARGE], []),
        ([[LARGE, SMALL, LARGE, MEDIUM]], []),
        ([MEDIUM] * 5 + [LARGE], []),
        ([LARGE] * 50 + [SMALL] * 8, []),
        ([LARGE] * 50 + [MEDIUM] * 10, [MEDIUM]),
        ([LARGE] + [SMALL] * 300 + [LARGE], []),
    ],
)
def test_a_large_arena_goes_back(calls, kept):
    assert serve(*calls)[1] == kept


@pytest.mark.parametrize(
    "round", [[LARGE], [LARGE, SMALL], [MEDIUM, LARGE], [LARGE, *[SMALL, MEDIUM] * 50]]
)
def test_what_recurs_is_allocated_in_the_first_two_rounds_only(round):
    assert serve(*round * 20)[0] == serve(*round * 2)[0]


def test_large_arenas_stay_while_many_calls_overlap():
    allocated = []
    scratch = Scratch(lambda size: allocated.append(size) or Arena(size))
    in_use = [scratch.acquire(LARGE) for _ in range(16)]
    for _ in range(200):
        scratch.release(in_use.pop(0))
        scratch.end_call()
        in_use.append(scratch.acquire(LARGE))
    assert len(allocated) <= 2 * 16


def test_a_model_gives_back_the_arena_of_one_large_call():
    text = "(float[n, 1] x) => (y) { wide = MatMul(x, w)  h = Relu(wide)  y = MatMul(h, v) }"
    w, v, x = normal(1, 1024), normal(1024, 16), normal(5000, 1)
    model = tensmith.load(tensmith.compile(parse(text, w=w, v=v)))
    scratch = model.functions["main"].machine.resources.scratch
    for rows, kept in [(5000, 0), (5000, 1), *[(1, 1)] * 7, (1, 0)]:
        y = model(x[:rows])
        assert len(scratch.large) == kept
        np.testing.assert_allclose(y[-1], np.maximum(x[rows - 1] @ w, 0) @ v, atol=1e-3)
