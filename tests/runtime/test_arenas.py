from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore

import numpy as np
import pytest
from support.onnx_models import normal, parse
from support.programs import assemble, program_of, tensor

import tensmith
from tensmith.formats.manifest import Signature

SMALL, MEDIUM, LARGE = 1000, 32 << 20, 320 << 20


def borrower():
    """Takes an arena of each size in turn, and runs nothing while it has that."""
    main = assemble(
        "main",
        "sizes count",
        """device = DEVICE \n nothing = CREATE_COMMANDS device \n FINISH nothing
        offset = MOVE 0 \n JUMP 1""",
        """size = LOAD sizes offset 8 \n arena = ACQUIRE device size
        last = SUBTRACT size 1 \n STORE arena last 1 0 \n EXECUTE device nothing 0 \n RELEASE arena
        offset = ADD offset 8 \n count = SUBTRACT count 1 \n BRANCH count 1 2""",
        "RETURN",
    )
    signature = Signature("main", (tensor("sizes", "int64", None),), ())
    return tensmith.load(program_of([signature], [main])).functions["main"]


def serve(*calls):
    """Each call is a size, or several. Returns the allocations, and the large bytes kept."""
    function = borrower()
    for call in calls:
        function(np.atleast_1d(call))
    allocated = function.machine.resources.device.counters.buffers_allocated
    return allocated, function.machine.idle_arenas[1] // MEDIUM * MEDIUM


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
    assert serve(*calls)[1] == sum(kept)


@pytest.mark.parametrize(
    "round", [[LARGE], [LARGE, SMALL], [MEDIUM, LARGE], [LARGE, *[SMALL, MEDIUM] * 50]]
)
def test_what_recurs_is_allocated_in_the_first_two_rounds_only(round):
    assert serve(*round * 20)[0] == serve(*round * 2)[0]


def test_large_arenas_stay_while_many_calls_overlap():
    function, begun, calls = borrower(), Semaphore(0), []

    def call(may_end):
        function.observe([[MEDIUM]], lambda *times: (begun.release(), may_end.wait(60)))

    with ThreadPoolExecutor(16) as pool:
        for turn in range(216):
            if turn >= 16:
                may_end, oldest = calls.pop(0)
                may_end.set()
                oldest.result()
            if turn < 200:
                calls.append((may_end := Event(), pool.submit(call, may_end)))
                assert begun.acquire(timeout=60)
    assert function.machine.resources.device.counters.buffers_allocated <= 2 * 16


def test_a_model_gives_back_the_arena_of_one_large_call():
    text = "(float[n, 1] x) => (y) { wide = MatMul(x, w)  h = Relu(wide)  y = MatMul(h, v) }"
    w, v, x = normal(1, 1024), normal(1024, 16), normal(5000, 1)
    model = tensmith.load(tensmith.compile(parse(text, w=w, v=v)))
    for rows, kept in [(5000, 0), (5000, 1), *[(1, 1)] * 7, (1, 0)]:
        y = model(x[:rows])
        assert (model.functions["main"].machine.idle_arenas[1] > 16 << 20) == kept
        np.testing.assert_allclose(y[-1], np.maximum(x[rows - 1] @ w, 0) @ v, atol=1e-3)
