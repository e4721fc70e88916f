"""What a server does to a model: threads, forks, interrupts and ever-new shapes."""

import multiprocessing
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.heap import heap_in_use
from support.onnx_models import parse
from support.programs import (
    assemble,
    check_embedder,
    embedder,
    embedder_inputs,
    embedder_reference,
    program_of,
    scalar,
)

import tensmith
from tensmith.formats.bytecode import Global
from tensmith.formats.manifest import Signature


def run_forked(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_eight_threads_with_mixed_shapes():
    model = tensmith.load(embedder(), threads=2)
    inputs = [embedder_inputs(1 + n % 3, 1 + n % 47, seed=n) for n in range(100)]
    cases = [(each, model(*each)) for each in inputs]
    for each in inputs:
        check_embedder(model, *each)

    def serve(seed):
        for each, expected in random.Random(seed).choices(cases, k=1250):
            assert [a.tobytes() for a in model(*each)] == [a.tobytes() for a in expected]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))
    assert model.functions["main"].machine.idle_arenas[0] <= 8


@pytest.mark.parametrize("threads", [1, 2])
def test_results_do_not_depend_on_a_caller_that_flushes_subnormals(threads):
    program = tensmith.compile(parse("(float[N] x) => (float[N] y) { y = Add(x, x) }"))
    x = np.full(1 << 20, 1e-40, np.float32)
    expected = (x + x).tobytes()
    try:
        torch.set_flush_denormal(True)
        actual, by_the_caller = tensmith.load(program, threads=threads)(x), x + x
    finally:
        torch.set_flush_denormal(False)
    assert actual.tobytes() == expected
    assert not by_the_caller.any()


def test_memory_is_flat_under_ever_new_shapes():
    model = tensmith.load(embedder(), threads=1)
    device = model.functions["main"].machine.resources.device
    ids, scale = embedder_inputs(40, 40)
    model(ids, scale)
    shapes = [(batch, seq) for batch in range(1, 31) for seq in range(1, 31)]

    def memory_after(shapes):
        for batch, seq in shapes:
            model(ids[:batch, :seq], scale[:batch, :seq])
        return heap_in_use(), device.counters.bytes_allocated

    full, later = memory_after(shapes[:400]), memory_after(shapes[400:])
    assert later[0] - full[0] < 50_000, "keeping 500 more recordings would take ten times as much"
    assert later[1] == full[1]


def test_small_outputs_are_cheap_to_keep():
    model, inputs = tensmith.load(embedder(), threads=1), embedder_inputs(1, 1)
    contents = sum(each.nbytes for each in model(*inputs))
    before, kept = heap_in_use(), [model(*inputs) for _ in range(1000)]
    assert (heap_in_use() - before) / len(kept) < contents + 500 * len(model.outputs)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_can_call_while_the_parent_is_busy():
    model = tensmith.load(embedder(), threads=2)
    stop = threading.Event()

    def keep_calling():
        while not stop.is_set():
            check_embedder(model, *embedder_inputs(8, random.randrange(1, 200)))

    def in_child():
        for shape in ((8, 64), (8, 64), (9, 300)):
            check_embedder(model, *embedder_inputs(*shape))

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_calling)
        try:
            for _ in range(3):
                run_forked(in_child)
        finally:
            stop.set()
        busy.result()


def call_until_ctrl_c(model, *inputs):
    interrupt = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupt.start()
            while True:
                model(*inputs)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_call_and_the_next_one_works():
    model, inputs = tensmith.load(embedder(), threads=2), embedder_inputs(64, 512)
    call_until_ctrl_c(model, *inputs)
    check_embedder(model, *inputs)


def test_closing_under_calls_gives_right_answers_or_run_errors():
    model = tensmith.load(embedder(), threads=2)
    inputs = embedder_inputs(16, 64)
    expected, running = embedder_reference(*inputs)[1], threading.Semaphore(0)

    def serve():
        with pytest.raises(tensmith.RunError, match="closed"):
            while True:
                running.release()
                assert np.allclose(model(*inputs)[1], expected, atol=1e-3)

    with ThreadPoolExecutor(4) as pool:
        servers = [pool.submit(serve) for _ in range(4)]
        for _ in range(20):
            running.acquire()
        model.close()
        for server in servers:
            server.result()


def slow_counter():
    main = assemble(
        "main",
        "delay",
        """n = LOAD_GLOBAL 0 \n device = DEVICE \n nothing = CREATE_COMMANDS device
        FINISH nothing \n EXECUTE device nothing 0 \n JUMP 1""",
        "delay = SUBTRACT delay 1 \n BRANCH delay 1 2",
        "n = ADD n 1 \n STORE_GLOBAL 0 n \n RETURN n",
    )
    start = assemble("start", "", "STORE_GLOBAL 0 0 \n RETURN")
    signature = Signature("main", (scalar("delay"),), (scalar("n"),))
    return tensmith.load(program_of([signature], [main, start], [Global("n", True)], [1]))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_child_forked_in_the_middle_of_a_stateful_call_has_the_state_from_before_it():
    model = slow_counter()

    def in_child():
        assert model(1) == 1

    main, meet = model.functions["main"], threading.Barrier(2)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(main.observe, [1], lambda *_: (meet.wait(), meet.wait()))
        meet.wait()
        try:
            run_forked(in_child)
        finally:
            meet.wait()
        assert call.result() == 1


def test_ctrl_c_ends_an_endless_loop_and_leaves_the_state():
    model = slow_counter()
    call_until_ctrl_c(model, -1)
    assert model(1) == 1


def test_calls_of_a_stateful_model_take_turns():
    model = slow_counter()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(map(int, pool.map(model, [200_000] * 8))) == list(range(1, 9))
