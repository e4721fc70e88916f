"""Counts the calls a second that threads get from one model, beside one process for each core."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

import click
import numpy as np

import tensmith
from tensmith import hal

Feed = dict[str, np.ndarray]

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_WARM_UP_SECONDS = 0.3
_CALLS_PER_CHECK = 16  # A check holds the GIL, which the other callers need.


def _bits(result: np.ndarray | tuple[np.ndarray, ...]) -> list[bytes]:
    return [each.tobytes() for each in (result if isinstance(result, tuple) else (result,))]


def _rate(
    model: tensmith.Model,
    feed: Feed,
    expected: list[bytes],
    seconds: float,
    everyone: threading.Barrier,
) -> float:
    """One caller's calls a second, while all the others call too."""
    everyone.wait()
    warm = perf_counter() + _WARM_UP_SECONDS
    while perf_counter() < warm:
        model(**feed)
    calls, start = 0, perf_counter()
    while not calls or perf_counter() < start + seconds:
        result = model(**feed)
        if calls % _CALLS_PER_CHECK == 0 and _bits(result) != expected:
            raise click.ClickException("the outputs differ from those of a lone one-thread call")
        calls += 1
    rate = calls / (perf_counter() - start)
    model(**feed)  # The others are still in their last calls, and must not get the cores.
    return rate


def _rate_in_process(
    path: Path, feed: Feed, expected: list[bytes], seconds: float, everyone: threading.Barrier
) -> float:
    try:
        model = tensmith.load(path, threads=1)
    except BaseException:
        everyone.abort()
        raise
    with model:
        return _rate(model, feed, expected, seconds, everyone)


def rate_of_processes(
    count: int, path: Path, feed: Feed, expected: list[bytes], seconds: float
) -> float:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as processes:
        task = (_rate_in_process, path, feed, expected, seconds, manager.Barrier(count))
        return sum(each.result() for each in [processes.submit(*task) for _ in range(count)])


def rate_of_callers(
    count: int, model: tensmith.Model, feed: Feed, expected: list[bytes], seconds: float
) -> float:
    with ThreadPoolExecutor(count) as threads:
        task = (_rate, model, feed, expected, seconds, threading.Barrier(count))
        return sum(each.result() for each in [threads.submit(*task) for _ in range(count)])


@click.command(context_settings={"show_default": True})
@click.argument("path", metavar="MODEL.tsm", type=_FILE)
@click.argument("inputs", metavar="INPUTS.npz", type=_FILE)
@click.option("-t", "--threads", type=click.IntRange(1), help="By default, one for each core.")
@click.option("--seconds", type=click.FloatRange(0), default=1.5, help="The length of each row.")
def main(path: Path, inputs: Path, threads: int | None, seconds: float) -> None:
    """Prints calls a second for 1, 2, 4... callers of one model, which must have no state."""
    [cpu] = hal.get_driver("dylib").list_devices()
    threads = threads or cpu.threads
    feed = dict(np.load(inputs))
    with tensmith.load(path, threads=1) as model:
        expected = _bits(model(**feed))

    click.echo(f"{cpu.name}, {threads} threads")
    click.echo(f"{'':28}{'calls/s':>10}{'of processes':>14}")
    ceiling = rate_of_processes(threads, path, feed, expected, seconds)
    click.echo(f"{f'{threads} one-thread processes':28}{ceiling:10.1f}")
    with tensmith.load(path, threads=threads) as model:
        for count in sorted({threads, *(2**n for n in range(threads.bit_length()))}):
            rate = rate_of_callers(count, model, feed, expected, seconds)
            label = "1 caller" if count == 1 else f"{count} callers"
            click.echo(f"{label:28}{rate:10.1f}{rate / ceiling:14.0%}")


if __name__ == "__main__":
    main()
