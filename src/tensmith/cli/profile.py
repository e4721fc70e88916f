"""Show where a model's time goes, layer by layer."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensmith import hal
from tensmith.cli.common.display import describe_arrays, describe_device, duration, table
from tensmith.cli.common.options import Request, json_option, takes_request
from tensmith.cli.common.report import Report
from tensmith.cli.common.timings import FIGURES, Row, rows_of
from tensmith.formats.atomic import atomic_write
from tensmith.formats.formulas import sizes_of
from tensmith.formats.manifest import Site
from tensmith.runtime.profiler import Span, profile_call

if TYPE_CHECKING:
    from tensmith.cli.common.ceilings import Ceilings

_WARM_UP_RUNS = 2
_LAYER_COLUMNS = 70


@click.command("profile")
@takes_request
@click.option("--runs", type=click.IntRange(min=1), default=9, help="Calls to take the median of.")
@click.option(
    "--by",
    type=click.Choice(["dispatch", "kernel"]),
    default="dispatch",
    help="Add up the dispatches that share a kernel, or not.",
)
@click.option("--top", type=click.IntRange(min=0), default=30, help="Rows of the table; 0 for all.")
@click.option(
    "--trace",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the last call's timeline, for Perfetto.",
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a page with the layers, a roofline and the arena over time.",
)
@click.option("--no-ceilings", is_flag=True, help="Do not measure the machine's peak rates.")
@json_option
def command(
    request: Request,
    runs: int,
    by: str,
    top: int,
    trace: Path | None,
    html: Path | None,
    no_ceilings: bool,
    as_json: bool,
) -> None:
    """Time each dispatch of MODEL, under the names of its layers.

    "roof" is the share of the nearer ceiling, arithmetic or memory, that a dispatch reaches; data
    in cache can pass 100%. Inputs that are not given are made up.
    """
    request.check_outputs([path for path in (trace, html) if path])
    with request.open() as function:
        arrays = request.all_inputs(function)
        calls = []
        for _ in range(_WARM_UP_RUNS + runs):
            function.state.reset()  # or a cache would fill up
            calls.append(profile_call(function, arrays))
        device, family = function.machine.resources.device, function.machine.resources.family
        ceilings = None if no_ceilings else _ceilings(device)
    inputs = {spec.name: array for spec, array in zip(function.inputs, arrays, strict=True)}
    sizes = sizes_of(function.inputs, {name: array.shape for name, array in inputs.items()})
    sites, timed = family.sites, calls[_WARM_UP_RUNS:]
    rows = rows_of(timed, sites, sizes, lambda n: sites[n].kernel if by == "kernel" else sites[n])
    if html:
        place = describe_device(device.info.name, device.info.threads)
        facts = [describe_arrays(inputs), f"{_totals(rows)} on {place}"]
        page = Report(request.model.name, facts, rows, ceilings, calls[-1], family, sizes)
        with atomic_write(html) as file:
            file.write(page.to_html())
    if trace:
        with atomic_write(trace) as file:
            file.write(json.dumps(_timeline(calls[-1], sites)).encode())
    if as_json:
        report = {
            "total_ms": sum(row.ms for row in rows),
            "threads": device.info.threads,
            "ceilings": ceilings and ceilings._asdict(),
            "dispatches": [asdict(row) for row in rows],
        }
        click.echo(json.dumps(report, indent=2))
    else:
        _print(rows, top or len(rows), ceilings)


def _ceilings(device: hal.Device) -> Ceilings | None:
    if device.info.driver != "dylib":  # The kernels that measure them are the CPU's.
        return None
    try:
        from tensmith.cli.common.ceilings import measure_ceilings
    except ModuleNotFoundError:  # A runtime-only install has no compiler.
        return None
    return measure_ceilings(device)


def _print(rows: list[Row], top: int, ceilings: Ceilings | None) -> None:
    total = sum(row.ms for row in rows)
    rows = sorted(rows, key=lambda row: -row.ms)
    header = [*FIGURES, "kernel", "schedule", "layers"]
    click.echo(table([header, *(_cells(row, total, ceilings) for row in rows[:top])], len(FIGURES)))
    if rest := rows[top:]:
        click.echo(f"and {len(rest)} more, with {duration(sum(row.ms for row in rest) / 1e3)}")
    click.echo(_totals(rows))
    if ceilings:
        click.echo(f"ceilings: {ceilings.gflops:.0f} GFLOP/s, {ceilings.gbps:.1f} GB/s")


def _cells(row: Row, total: float, ceilings: Ceilings | None) -> list[str]:
    layers = ", ".join(row.layers)
    shown = layers if len(layers) <= _LAYER_COLUMNS else f"{layers[: _LAYER_COLUMNS - 3]}..."
    return [*row.figures(total, ceilings), row.kernel, row.schedule, shown]


def _totals(rows: list[Row]) -> str:
    seconds = sum(row.ms for row in rows) / 1e3
    return f"{sum(row.count for row in rows)} dispatches in {duration(seconds)}"


def _timeline(spans: list[Span], sites: Sequence[Site]) -> dict[str, Any]:
    """In Chrome's trace event format, whose unit is the microsecond."""
    events = [
        {
            "name": ", ".join(sites[span.site].layers) or sites[span.site].kernel,
            "ph": "X",
            "ts": span.start_ns / 1e3,
            "dur": span.duration_ns / 1e3,
            "pid": 1,
            "tid": 1,
            "args": asdict(sites[span.site]),
        }
        for span in spans
    ]
    return {"traceEvents": events}
