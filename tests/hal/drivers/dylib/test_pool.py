import os
import platform
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from support.hal_kernels import (
    CPU_ONLY,
    SCRIBBLE_BYTES,
    Kernels,
    compile_c,
    generous_deadline,
)

from tensmith import hal

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def meet(kernels, workgroups, together, arrived=None):
    """Each workgroup's thread, scratch and turn. The first `together` wait for each other."""
    rows = np.zeros((workgroups, 3), np.uint64)
    table = [np.zeros(1, np.int64) if arrived is None else arrived, rows]
    kernels.device.queues[0].execute(kernels.record("meet", workgroups, [0, 1], [together]), table)
    return rows.T.tolist()


def await_true(condition):
    deadline = generous_deadline()
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def held_call(kernels, workgroups, running):
    """Another thread's dispatch, of which `running` workgroups stay blocked during the block."""
    arrived = np.zeros(1, np.int64)
    with ThreadPoolExecutor(1) as other:
        call = other.submit(meet, kernels, workgroups, running + 1, arrived)
        await_true(lambda: arrived == running)
        yield call
        meet(kernels, 1, 0, arrived)
        call.result()


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def test_workgroups_run_on_every_thread_each_with_its_own_scratch(kernels):
    threads, scratches, _ = meet(kernels, 4, together=4)
    assert len(set(threads)) == len(set(scratches)) == 4
    assert threads[0] == threading.get_ident()
    assert all(address % 64 == 0 for address in scratches)


def test_each_thread_starts_at_the_front_of_a_contiguous_range(kernels):
    _, _, turns = meet(kernels, 40, together=4)
    assert [x for x, turn in enumerate(turns) if turn < 4] == [0, 10, 20, 30]


@pytest.mark.parametrize("straggler", [0, 10, 39])
def test_the_rest_of_a_stuck_threads_range_is_stolen(queue, kernels, straggler):
    finished = np.zeros(1, np.int64)
    queue.execute(kernels.record("straggle", 40, [0], [straggler]), [finished])
    assert finished == 40


def test_scratch_grows_to_what_the_executable_asks_for(queue, kernels):
    meet(kernels, 4, together=4)
    queue.execute(kernels.record("scribble", 32, [], [SCRIBBLE_BYTES]))


def test_one_thread_walks_the_grid_upwards():
    with hal.create_device("dylib", threads=1) as device:
        threads, _, turns = meet(Kernels(device, CPU_ONLY), 50, together=0)
    assert (set(threads), turns) == ({threading.get_ident()}, list(range(50)))


def test_each_thread_keeps_its_range_from_call_to_call(kernels):
    fronts = {tuple(meet(kernels, 40, together=4)[0][::10]) for _ in range(10)}
    assert len(fronts) == 1


def test_a_second_caller_gets_half_of_the_threads(kernels):
    with held_call(kernels, 2, running=2) as first:
        threads, _, turns = meet(kernels, 50, together=2)
    assert [x for x, turn in enumerate(turns) if turn < 2] == [0, 25]
    assert len(set(threads)) == 2
    assert len({*threads, *first.result()[0]}) == 4


def test_a_caller_does_not_wait_for_workers_that_are_in_anothers_dispatch(kernels):
    with held_call(kernels, 4, running=4):
        threads, _, turns = meet(kernels, 50, together=0)
    assert (set(threads), turns) == ({threading.get_ident()}, list(range(50)))


@pytest.mark.parametrize(("others", "share"), [(1, 2), (3, 1), (5, 1)])
def test_a_call_makes_room_for_others_and_gets_it_back(device, queue, kernels, others, share):
    commands = device.create_command_buffer()
    kernels.dispatch(commands, "meet", 4, [0, 1], [5])
    commands.barrier()
    kernels.dispatch(commands, "meet", 200, [2, 3], [share])
    commands.finish()
    gate, rows = np.zeros(1, np.int64), np.zeros((200, 3), np.uint64)
    with ThreadPoolExecutor(1) as first, ExitStack() as stack:
        call = first.submit(queue.execute, commands, [gate, bytearray(96), bytearray(8), rows])
        await_true(lambda: gate == 4)
        for _ in range(others):
            stack.enter_context(held_call(kernels, 2, running=1))
        meet(kernels, 1, 0, gate)
        call.result()
    assert len(set(rows[:, 0])) == share
    time.sleep(0.01)  # A caller's share is kept for a millisecond.
    assert len(set(meet(kernels, 4, together=4)[0])) == 4


def test_a_caller_with_nothing_to_spread_takes_no_share(kernels):
    with held_call(kernels, 1, running=1):
        assert len(set(meet(kernels, 4, together=4)[0])) == 4


@pytest.mark.parametrize("callers", [2, 3, 9])
def test_each_workgroup_runs_once_while_callers_come_and_go(kernels, callers):
    sizes = np.random.default_rng(0).integers(1, 300, 150).tolist()
    with ThreadPoolExecutor(callers) as threads:
        calls = threads.map(lambda size: meet(kernels, size, together=0), sizes)
        for size, (_, _, turns) in zip(sizes, calls, strict=True):
            assert sorted(turns) == list(range(size))


@needs_linux
def test_workers_start_when_needed_then_sleep_and_end_with_the_device(device, kernels):
    before = thread_ids()
    meet(kernels, 1, together=0)
    assert thread_ids() <= before
    meet(kernels, 4, together=4)
    workers = thread_ids() - before
    assert len(workers) == 3
    for worker in workers:
        status = Path("/proc/self/task", worker, "status")
        await_true(lambda status=status: "State:\tS" in status.read_text())
    assert len(set(meet(kernels, 4, together=4)[0])) == 4
    device.close()
    await_true(lambda: not workers & thread_ids())


@needs_linux
def test_workers_end_when_their_device_is_dropped():
    before = thread_ids()
    meet(Kernels(hal.create_device("dylib", threads=3), CPU_ONLY), 3, together=3)
    await_true(lambda: thread_ids() <= before)


def test_closing_lets_a_running_call_finish(device, queue, kernels):
    count = np.zeros(1, np.int64)
    with ThreadPoolExecutor(1) as other:
        call = other.submit(queue.execute, kernels.record("nap", 4, [0], [1], times=20), [count])
        await_true(lambda: count > 0)
        device.close()
        call.result()
    assert count == 80


def test_ctrl_c_cancels_between_dispatches(queue, kernels):
    count = np.zeros(1, np.int64)
    commands = kernels.record("nap", 4, [0], [20], times=1000)

    def interrupt():
        await_true(lambda: count > 0)  # That this runs shows that the GIL is free.
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        queue.execute(commands, [count])
    signal.signal(signal.SIGINT, previous)
    assert 0 < count < 4000
    assert count % 4 == 0
    assert len(set(meet(kernels, 4, together=4)[0])) == 4


def test_a_long_call_goes_on_after_each_look_at_signals(queue, kernels):
    count = np.zeros(1, np.int64)
    times = queue.profile(kernels.record("nap", 1, [0], [60], times=4), [count])
    assert count == 4
    assert all(each.end_ns - each.start_ns >= 60e6 for each in times)


def test_nothing_runs_after_a_failed_dispatch(device, queue, kernels):
    commands = device.create_command_buffer()
    for status in (5, 6):
        kernels.dispatch(commands, "fail", 8, [], [status])
    commands.finish()
    with pytest.raises(hal.KernelError, match="failure 5"):
        queue.execute(commands)


@pytest.mark.parametrize("grid", [(2**16, 2**16, 1), (2**31, 2**31, 4)])
def test_an_oversized_indirect_grid_is_an_error(device, queue, kernels, grid):
    commands = device.create_command_buffer()
    fail = kernels.executable.ordinal("fail")
    commands.dispatch_indirect(kernels.executable, fail, hal.BufferRef(0), [], [0])
    commands.finish()
    with pytest.raises(hal.UsageError, match="workgroups"):
        queue.execute(commands, [np.array(grid, np.uint32)])


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10**6])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(hal.UsageError, match="threads"):
        hal.create_device("dylib", threads=threads)


def succeeds_in_a_fork(check):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        signal.alarm(60)
        check()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_in_the_middle_of_a_dispatch_gets_its_own_workers(device, queue, kernels):
    arrived, done = np.zeros(1, np.int64), device.create_semaphore()
    held = kernels.record("meet", 4, [0, 1], [5])
    queue.submit([], [(done, 1)], held, [arrived, np.zeros(12, np.int64)])
    await_true(lambda: arrived == 4)
    large = device.allocator.allocate(4 << 20)
    large.write(b"parent")

    def child():
        assert len(set(meet(kernels, 4, together=4)[0])) == 4
        with pytest.raises(hal.HalError, match="before a fork"):
            done.wait(1)
        fresh = device.create_semaphore()
        queue.submit([], [(fresh, 1)])
        fresh.wait(1)
        large.write(b"child!")
        device.close()

    assert succeeds_in_a_fork(child)
    meet(kernels, 1, 0, arrived)
    done.wait(1, generous_deadline())
    assert large.read(0, 6) == b"parent"


COUNTING_ALLOCATOR = """
#include <stddef.h>
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);
_Atomic long allocations;
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
int posix_memalign(void **memory, size_t alignment, size_t size) {
  return allocations++, !(*memory = __libc_memalign(alignment, size));
}
"""
COUNT_ALLOCATIONS = """
import ctypes
from support.hal_kernels import CPU_ONLY, Kernels, hal
allocations = ctypes.c_long.in_dll(ctypes.CDLL(None), "allocations")
device = hal.create_device("dylib", threads=2)
kernels = Kernels(device, CPU_ONLY)
device.queues[0].execute(kernels.record("meet", 2, [0, 1], [2]), [bytearray(8), bytearray(48)])
for times in (1, 1000):
    commands = kernels.record("meet", 2, [0, 1], [0], times=times)
    table, before = [bytearray(8), bytearray(48)], allocations.value
    device.queues[0].execute(commands, table)
    print(allocations.value - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="wraps glibc's allocator")
def test_a_dispatch_allocates_nothing(tmp_path):
    (tmp_path / "count.so").write_bytes(compile_c(COUNTING_ALLOCATOR))
    variables = {"LD_PRELOAD": str(tmp_path / "count.so"), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", COUNT_ALLOCATIONS]
    for_one, for_many = subprocess.check_output(command, env=os.environ | variables).split()
    assert for_one == for_many == b"1"  # The submission's own.
