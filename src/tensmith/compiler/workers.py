"""Spreads independent tasks over this machine's cores.

Threads would take turns, at Python's lock and at llvmlite's, and a fork is unsafe once a process
has threads. So a worker is a new interpreter, which imports only what its tasks need.

Workers only ever save time. This process does tasks too, starts workers when enough work is in
sight, and itself does whatever they leave undone. So it is also here that a task's error is raised.
"""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import IO, Any, Self, TypeVar, cast

from tensmith import __version__
from tensmith.compiler.ir.passes import collector_paused

T = TypeVar("T")

_SECONDS_WORTH_A_WORKER = 0.6  # about twice what one takes to start
_MOST_WORKERS = 8  # Each takes 100 MB, and more would hardly shorten a whole compilation.
_TASKS_IN_HAND = 2  # so that a worker need not wait for this process between two

_THIS_CODE = __version__, os.path.realpath(__file__)

_standing_by: ContextVar[list[_Worker]] = ContextVar("standing_by")


@contextmanager
def one_standing_by(module: str, cores: int) -> Iterator[None]:
    """Has a worker import `module` now, to be ready for the first tasks of this block."""
    with ExitStack() as cleanup:
        spare = []
        if _most_workers(cores):
            with suppress(OSError):
                spare.append(cleanup.enter_context(_Worker(module)))
        cleanup.callback(_standing_by.reset, _standing_by.set(spare))
        yield


def run_tasks(
    tasks: Sequence[Callable[[], T]], cores: int, advance: Callable[[int], None] = lambda _: None
) -> list[T]:
    """The results, in order. `advance` is told how many are done.

    A task and its result can be pickled. It changes nothing, and may be run more than once.
    """
    results: dict[int, T] = {}
    waiting, start = deque(range(len(tasks))), time.thread_time()
    job = cache(lambda: pickle.dumps(_THIS_CODE) + pickle.dumps(tasks))
    with ExitStack() as cleanup, suppress(Exception):
        workers: list[_Worker] = []

        def employ(worker: _Worker) -> None:
            workers.append(cleanup.enter_context(worker))
            worker.take_on(job(), waiting, results)

        if spare := _standing_by.get([]):
            employ(spare.pop())
        for done_here, number in enumerate(_taken_from(waiting), 1):
            results[number] = tasks[number]()
            advance(len(results))
            seconds_left = (time.thread_time() - start) / done_here * len(waiting)
            wanted = min(seconds_left // _SECONDS_WORTH_A_WORKER, len(waiting))
            while len(workers) < min(wanted, _most_workers(cores)):
                employ(_Worker())
        for worker in workers:
            worker.finish()
    return [results[number] if number in results else task() for number, task in enumerate(tasks)]


def _most_workers(cores: int) -> int:
    """A program that embeds Python, or was frozen with it, names itself as the executable."""
    is_python = re.fullmatch(r"python[\d.]*[dtw]?(\.exe)?", Path(sys.executable or "").name.lower())
    has_interpreter = is_python and not hasattr(sys, "frozen")
    return min(cores - 1, _MOST_WORKERS) if has_interpreter else 0


def _taken_from(waiting: deque[int]) -> Iterator[int]:
    with suppress(IndexError):
        while True:
            yield waiting.popleft()


class _Worker:
    """A process, and the thread that hands it the numbers of tasks once it is ready."""

    def __init__(self, *modules: str) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self._thread, self._is_ready = Thread(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        if self._thread.is_alive():
            self._thread.join()
        self._replies.close()
        self._requests.close()

    def take_on(self, job: bytes, waiting: deque[int], results: dict[int, Any]) -> None:
        self._thread = Thread(target=self._converse, args=(job, waiting, results), daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Waits for the tasks that it has taken."""
        if self._is_ready:
            self._thread.join()

    def _converse(self, job: bytes, waiting: deque[int], results: dict[int, Any]) -> None:
        if sys.platform != "win32":  # Unless it is ignored, it ends us when a worker has gone.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        replies = self._replies
        with suppress(Exception), self._requests as requests:  # Closing it writes, too.
            _send(job, requests)
            self._is_ready = pickle.load(replies)
            in_hand = deque[int]()
            for number in _taken_from(waiting):
                _send(pickle.dumps(number), requests)
                in_hand.append(number)
                if len(in_hand) == _TASKS_IN_HAND:
                    results[in_hand.popleft()] = pickle.load(replies)
            for number in in_hand:
                results[number] = pickle.load(replies)


def _send(message: bytes, pipe: IO[bytes]) -> None:
    pipe.write(message)
    pipe.flush()


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Ends with the first error, such as that the pipes have closed."""
    if pickle.load(requests) != _THIS_CODE:  # after an upgrade, or a change of `sys.path`
        return
    tasks = pickle.load(requests)
    _send(pickle.dumps(True), replies)
    while True:
        _send(pickle.dumps(tasks[pickle.load(requests)]()), replies)


if __name__ == "__main__":
    with collector_paused():
        for name in sys.argv[1:]:
            import_module(name)
        _serve(sys.stdin.buffer, sys.stdout.buffer)
