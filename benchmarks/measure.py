"""Runs compilers and workers, each in a process of its own, and collects their figures."""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any

from benchmarks.engines import Command
from benchmarks.worker import megabytes

Figures = dict[str, Any]
"""Named numbers, or a `failure` that says why there are none."""

_SETTLING_SECONDS = 0.2  # for the last engine's threads to stop spinning


def _failure(log: IO[str], status: int) -> Figures:
    log.seek(0)
    lines = [line.strip() for line in log if line.strip()]
    cause = next((line for line in lines if "error:" in line.lower()), f"exit status {status}")
    return {"failure": re.sub(r"/\S+/", "", cause)[:300]}  # without this machine's folders


def time_compile(commands: list[Command]) -> Figures:
    """Wall time from the start of the first process, and the peak memory of the largest."""
    start, peak = time.perf_counter(), 0.0
    for command in commands:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                return _failure(log, process.returncode)
        peak = max(peak, megabytes(usage))
    return {"seconds": time.perf_counter() - start, "peak_mb": peak}


class _Worker:
    def __init__(self, log: IO[str]) -> None:
        self.figures: Figures = {}
        self._log = log
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )

    def ask(self, *request: object) -> None:
        if "failure" in self.figures:
            return
        try:
            self._process.stdin.write(f"{json.dumps(request, default=str)}\n".encode())
            self.figures |= json.loads(self._process.stdout.readline())
        except (BrokenPipeError, json.JSONDecodeError):
            self.figures = _failure(self._log, self._process.wait())
        time.sleep(_SETTLING_SECONDS)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def time_case(
    models: dict[str, Path],
    case: Path,
    threads: int,
    rounds: int,
    seconds: float,
    precision: str = "f32",
) -> dict[str, Figures]:
    """The engines take turns, so that a slow spell of the machine falls on all of them."""
    with ExitStack() as stack:
        workers = {}
        for engine, model in models.items():
            log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            workers[engine] = stack.enter_context(closing(_Worker(log)))
            workers[engine].ask("start", engine, model, case, threads, precision)
        for number in range(rounds):
            for worker in workers.values():
                worker.ask("round", number, rounds, seconds)
        for worker in workers.values():
            worker.ask("finish")
        row = {engine: worker.figures for engine, worker in workers.items()}
    if precision != "f32":  # Some models lose much in any engine. Ours may lose what a peer does.
        theirs = max((f.get("error", 0) for e, f in row.items() if e != "tensmith"), default=0)
        for figures in row.values():
            figures["correct"] = figures.get("correct") or figures.get("error", math.inf) <= theirs
    return row
