"""Time a model's calls."""

import json
import time
from array import array
from collections.abc import Callable
from functools import partial

import click
import numpy as np

from tensmith.cli.common.display import describe_device, duration, printable
from tensmith.cli.common.options import NonNegative, Request, json_option, takes_request
from tensmith.formats.manifest import describe_tensor

_MIN_RUNS = 5
_WARM_UP_SHARE = 0.1


@click.command("bench")
@takes_request
@click.option("--seconds", type=NonNegative(), default=2.0, help="How long to keep calling.")
@click.option("--runs", type=click.IntRange(min=1), help="Time this many calls instead.")
@json_option
def command(request: Request, seconds: float, runs: int | None, as_json: bool) -> None:
    """Time calls of MODEL, from arrays in to arrays out.

    Inputs that are not given are made up. MODEL is a .tsm file, or a source model.
    """
    with request.open() as function:
        arrays = request.all_inputs(function)
        threads = function.machine.resources.device.info.threads
        measure = partial(_time, partial(function, *arrays), function.state.reset)
        (first,) = measure(1, 0)
        measure(1, 0 if runs else seconds * _WARM_UP_SHARE)
        times = np.array(measure(runs or _MIN_RUNS, 0 if runs else seconds))
    figures = {
        "median": float(np.median(times)),
        "mean": float(times.mean()),
        "min": float(times.min()),
        "p95": float(np.percentile(times, 95)),
        "first": first,
    }
    inputs = {spec.name: each for spec, each in zip(function.inputs, arrays, strict=True)}
    if as_json:
        report = {
            "function": function.name,
            "device": request.device,
            "threads": threads,
            "inputs": {name: each.shape for name, each in inputs.items()},
            "runs": times.size,
            **{f"{name}_ms": figure * 1e3 for name, figure in figures.items()},
        }
        click.echo(json.dumps(report, indent=2))
        return
    for name, each in inputs.items():
        click.echo(f"{printable(name)}: {describe_tensor(each.dtype, each.shape)}")
    click.echo(f"{times.size:,} calls on {describe_device(request.device, threads)}")
    click.echo(", ".join(f"{name} {duration(figure)}" for name, figure in figures.items()))


def _time(
    call: Callable[[], object], reset: Callable[[], None], runs: int, seconds: float
) -> "array[float]":
    """The times of at least `runs` calls, which together last at least `seconds`."""
    times = array("d")
    deadline = time.perf_counter() + seconds
    while len(times) < runs or time.perf_counter() < deadline:
        reset()  # or a cache would fill up
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times
