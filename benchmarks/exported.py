"""Measures C programs that are linked with exported models, beside the same models in Python."""

import os
import statistics
import subprocess
import time
from contextlib import chdir
from pathlib import Path

import click
import numpy as np

import tensmith
from benchmarks import workloads

_SOURCE = Path(__file__).with_name("exported.c")
_STARTS = 50
_SETTLING_SECONDS = 0.05  # for Python's workers to stop spinning


def _build(workload: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensmith.compile(workload / workloads.MODEL).save(folder / "model.tsm")
    tensmith.export(folder / "model.tsm", folder)
    files = [f"-I{folder}/include", _SOURCE, folder / "lib/libmodel.a", "-o", folder / "timer"]
    subprocess.run([os.environ.get("CC", "cc"), "-O2", "-s", *files, "-pthread"], check=True)


def _time_c(threads: int, mmap: bool, seconds: float) -> tuple[float, float, float]:
    """Seconds to the first result, from the spawning and from `main`; and those of a call."""
    with open("times", "w+") as times:
        arguments = ["timer", str(threads), str(int(mmap)), str(seconds)]
        actions = [(os.POSIX_SPAWN_DUP2, times.fileno(), 1)]
        spawned = time.monotonic_ns()
        if os.waitpid(os.posix_spawn("timer", arguments, {}, file_actions=actions), 0)[1]:
            raise click.ClickException("the C program failed")
        times.seek(0)
        start, first, call = map(float, times.read().split())
    return (first - spawned) / 1e9, (first - start) / 1e9, call / 1e9


def _time_python(model: tensmith.Model, inputs: list[np.ndarray], seconds: float) -> float:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        model(*inputs)
        times.append(time.perf_counter() - start)
    time.sleep(_SETTLING_SECONDS)
    return statistics.median(times)


def _measure(workload: Path, threads: int, mmap: bool, rounds: int, seconds: float) -> str:
    """In the folder of its build. C and Python take turns."""
    [(inputs, expected)] = workloads.calls(workload)
    with tensmith.load("model.tsm", threads=threads) as model:
        arrays = [np.load(inputs)[spec.name] for spec in model.inputs]
        for number, array in enumerate(arrays):
            array.tofile(str(number))
        trials = [
            (*_time_c(threads, mmap, seconds), _time_python(model, arrays, seconds))
            for _ in range(rounds)
        ]
    wanted = np.load(expected)["output"].reshape(-1)
    error = np.linalg.norm(np.fromfile("output", np.float32) - wanted) / np.linalg.norm(wanted)
    if not error <= workloads.TOLERANCE:
        raise click.ClickException(f"{workload.name} answered wrongly from C")
    spawned, entered, in_c, in_python = map(statistics.median, zip(*trials, strict=True))
    if spawned < seconds / _STARTS:
        starts = [_time_c(threads, mmap, 0) for _ in range(_STARTS)]
        spawned, entered, _ = map(statistics.median, zip(*starts, strict=True))
    return (
        f"{workload.name:12}{os.path.getsize('timer') / 1e3:12,.0f}{spawned * 1e3:12.2f}"
        f"{entered * 1e3:12.2f}{in_c * 1e6:12,.2f}{in_python * 1e6:12,.2f}{in_c / in_python:8.2f}"
    )


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(["mlp", *workloads.MAIN]))
@click.option("-t", "--threads", type=click.IntRange(1), default=2)
@click.option("--mmap", is_flag=True, help="Leave the weights in the C program's file.")
@click.option("--rounds", type=click.IntRange(1), default=5)
@click.option("--seconds", type=float, default=0.5, help="For each language in each round.")
@click.option("--models-dir", type=Path, default="build/models", help="Missing ones are exported.")
@click.option("--build-dir", type=Path, default="build/exported")
@click.option("--reuse", is_flag=True, help="Time the programs that the last run built.")
def main(
    names: tuple[str, ...],
    threads: int,
    mmap: bool,
    rounds: int,
    seconds: float,
    models_dir: Path,
    build_dir: Path,
    reuse: bool,
) -> None:
    """Give each stripped program's size, its time to a first result, and the time of a call."""
    titles = "kB", "spawn, ms", "main, ms", "C, us", "Python, us"
    click.echo(f"{'':12}{''.join(f'{title:>12}' for title in titles)}{'ratio':>8}")
    for name in names or ("mlp", *workloads.MAIN):
        workload = workloads.exported(models_dir / name).resolve()
        if not reuse:
            _build(workload, build_dir / name)
        with chdir(build_dir / name):
            click.echo(_measure(workload, threads, mmap, rounds, seconds))


if __name__ == "__main__":
    main()
