"""Measures what Tensmith costs around its kernels, beside ONNX Runtime."""

import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np
import onnx

import tensmith
from benchmarks import workloads
from benchmarks.engines import ENGINES

_CALLS = 20_000
_LSTM_UNITS, _LSTM_STEPS, _LSTM_CALLS = 64, 100, 500
_IMPORT = """
import numpy, time
start = time.perf_counter()
import tensmith
{}
print(time.perf_counter() - start)
"""


def _case(workload: Path) -> tuple[dict[str, np.ndarray], np.ndarray]:
    [(inputs, expected)] = workloads.calls(workload)
    return dict(np.load(inputs)), np.load(expected)["output"]


def _check(actual: np.ndarray, expected: np.ndarray) -> None:
    if not np.linalg.norm(actual - expected) <= workloads.TOLERANCE * np.linalg.norm(expected):
        raise click.ClickException("an engine answered wrongly")


def _medians(trials: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The trials take turns, so that a slow spell of the machine falls on all of them."""
    results = [[trial() for trial in trials.values()] for _ in range(rounds)]
    return dict(zip(trials, map(statistics.median, zip(*results, strict=True)), strict=True))


def _call_trials(workload: Path, threads: int) -> dict[str, Callable[[], float]]:
    feed, expected = _case(workload)
    model = tensmith.load(tensmith.compile(workload / workloads.MODEL), threads=threads)
    run_onnx = ENGINES["onnxruntime"]().load(workload / workloads.MODEL, threads)
    [x] = feed.values()
    calls = {
        "ONNX Runtime": partial(run_onnx, feed),  # It is a lambda already.
        "Tensmith, by position": lambda: model(x),
        "Tensmith, by name": lambda: model(**feed),
    }
    for call in calls.values():
        _check(call(), expected)
    return {name: lambda c=c: timeit.timeit(c, number=_CALLS) / _CALLS for name, c in calls.items()}


def _lstm() -> onnx.ModelProto:
    units, rng = _LSTM_UNITS, np.random.default_rng(0)
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        lstm (float[steps, batch, {units}] x) => (float[steps, 1, batch, {units}] y) {{
            y = LSTM <hidden_size = {units}> (x, w, r, b) }}""")
    shapes = {"w": (1, 4 * units, units), "r": (1, 4 * units, units), "b": (1, 8 * units)}
    for name, shape in shapes.items():
        weight = rng.standard_normal(shape, np.float32) / units**0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def _lstm_trials(source: Path, threads: int) -> dict[str, Callable[[], float]]:
    onnx.save(_lstm(), source)
    x = np.random.default_rng(1).standard_normal((_LSTM_STEPS, 1, _LSTM_UNITS), np.float32)
    theirs = partial(ENGINES["onnxruntime"]().load(source, threads), {"x": x})
    ours = partial(tensmith.load(tensmith.compile(source), threads=threads), x)
    _check(ours(), theirs())

    def seconds(call: Callable[[], object]) -> float:
        time.sleep(0.2)  # until the other engine's threads have stopped spinning
        return timeit.timeit(call, number=_LSTM_CALLS) / _LSTM_CALLS

    return {"ONNX Runtime": partial(seconds, theirs), "Tensmith": partial(seconds, ours)}


def _first_result(engine: str, path: Path, workload: Path, threads: int, **options: bool) -> float:
    feed, expected = _case(workload)
    library = ENGINES[engine]().library()
    start = time.perf_counter()
    if engine == "tensmith":
        run = library.load(path, threads=threads, **options)
        output = run(**feed)
    else:
        run = ENGINES[engine]().load(path, threads)
        output = run(feed)
    seconds = time.perf_counter() - start
    _check(output, expected)
    return seconds


def _in_new_process(*arguments: object, **options: bool) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_first_result, *arguments, **options).result()


def _load_trials(workload: Path, compiled: Path, threads: int) -> dict[str, Callable[[], float]]:
    source = workload / workloads.MODEL
    tensmith.compile(source).save(compiled)
    ours = partial(_in_new_process, "tensmith", compiled, workload, threads)
    return {
        "ONNX Runtime": partial(_in_new_process, "onnxruntime", source, workload, threads),
        "Tensmith": ours,
        "Tensmith, mmap=True": partial(ours, mmap=True),
    }


def _import_seconds(then: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", _IMPORT.format(then)]))


def _help_seconds() -> float:
    command = [sys.executable, "-m", "tensmith", "--help"]
    return timeit.timeit(partial(subprocess.check_output, command), number=1)


def _report(title: str, seconds: dict[str, float], unit: str) -> None:
    click.echo(title)
    for name, figure in seconds.items():
        peer = seconds.get("ONNX Runtime")
        ratio = f"  {figure / peer:.2f}" if peer else ""
        click.echo(f"  {name:32}{figure * {'us': 1e6, 'ms': 1e3}[unit]:8.1f} {unit}{ratio}")


@click.command(context_settings={"show_default": True})
@click.option("-t", "--threads", type=click.IntRange(1), default=2)
@click.option("--rounds", type=click.IntRange(1), default=7)
@click.option(
    "--models-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/models",
    help="Missing ones are exported.",
)
def main(threads: int, rounds: int, models_dir: Path) -> None:
    """Time two tiny models' calls, a large model's load, and start-up. Each figure is a median."""
    mlp, bert = (workloads.exported(models_dir / name) for name in ("mlp", "bert-base"))
    _report("A call of a 3-layer, 32-wide MLP", _medians(_call_trials(mlp, threads), rounds), "us")
    with tempfile.TemporaryDirectory(dir=models_dir) as folder:
        trials = _lstm_trials(Path(folder, "lstm.onnx"), threads)
        title = f"{_LSTM_STEPS} steps of an LSTM of {_LSTM_UNITS} units, at batch 1"
        _report(title, _medians(trials, rounds), "us")
        trials = _load_trials(bert, Path(folder, "bert-base.tsm"), threads)
        _report("From load to bert-base's first result", _medians(trials, rounds), "ms")
    start_up = {
        "import tensmith": partial(_import_seconds, ""),
        "and the runtime, at first use": partial(_import_seconds, "tensmith.load"),
        "tensmith --help": _help_seconds,
    }
    _report("Start-up; imports are timed after NumPy's", _medians(start_up, rounds), "ms")


if __name__ == "__main__":
    main()
