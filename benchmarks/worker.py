"""The process that times one engine on one case. It answers each line of input with one of JSON."""

import json
import os
import re
import resource
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks import workloads
from benchmarks.engines import ENGINES


def relative_error(actual: Iterable[np.ndarray], expected: Iterable[np.ndarray]) -> float:
    """In the L2 norm, over all the calls of a case."""
    error = size = 0.0
    for got, wanted in zip(actual, expected, strict=True):
        if got.shape != wanted.shape:
            raise ValueError(f"expected an output of shape {wanted.shape}, got {got.shape}")
        error += np.square(got - wanted, dtype=np.float64).sum()
        size += np.square(wanted, dtype=np.float64).sum()
    return float(np.sqrt(error / size))


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _peak_megabytes() -> float:
    """On Linux, `getrusage` would count the process that started this one too."""
    if sys.platform != "linux":
        return megabytes(resource.getrusage(resource.RUSAGE_SELF))
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) * 1024 / 1e6


class Worker:
    def start(
        self, engine: str, model: str, case: str, threads: int, precision: str
    ) -> dict[str, float]:
        self.calls = workloads.calls(Path(case))
        self.feeds = [dict(np.load(inputs)) for inputs, _ in self.calls]
        self.times: list[float] = []
        self.tolerance, timed = workloads.TOLERANCES[precision], ENGINES[engine](precision)
        timed.library()
        start = perf_counter()
        self.run = timed.load(Path(model), threads)
        self.run(self.feeds[0])
        return {"first_result_ms": 1e3 * (perf_counter() - start)}

    def round(self, number: int, rounds: int, seconds: float) -> dict[str, float]:
        """A stream goes on to shapes that the engine has not seen. Any other case repeats."""
        first, *stream = self.feeds
        self.run(first)  # Another engine has had the caches.
        if stream:
            self.times += map(self._time, stream[number::rounds])
            return {}
        times, deadline = [], perf_counter() + seconds
        while len(times) < 2 or perf_counter() < deadline:
            times.append(self._time(first))
        self.times.append(statistics.median(times))
        return {}

    def finish(self) -> dict[str, object]:
        peak = _peak_megabytes()
        expected = [dict(np.load(path)) for _, path in self.calls]
        error = relative_error(map(self.run, self.feeds), (each["output"] for each in expected))
        summary = statistics.mean if len(self.feeds) > 1 else statistics.median
        return {
            "ms": summary(self.times),
            "samples_ms": self.times,
            "peak_mb": peak,
            "error": error,
            "correct": error <= max(float(expected[0].get("tolerance", 0)), self.tolerance),
        }

    def _time(self, feed: dict[str, np.ndarray]) -> float:
        start = perf_counter()
        self.run(feed)
        return 1e3 * (perf_counter() - start)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What an engine prints must not mix with the answers.
    worker = Worker()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
