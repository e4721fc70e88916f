"""Show where a model's time goes, layer by layer."""

from __future__ import annotations

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensmith import hal
from tensmith.cli.common.display import duration, table
from tensmith.cli.common.options import Request, json_option, takes_request
from tensmith.formats.atomic import atomic_write
from tensmith.formats.manifest import Site
from tensmith.runtime.profiler import Span, profile_call

if TYPE_CHECKING:
    from tensmith.cli.common.ceilings import Ceilings

_WARM_UP_RUNS = 2
_LAYER_COLUMNS = 70


@dataclass(frozen=True)
class Row:
    """A dispatch, or all dispatches of one kernel. Work is None where shapes are dynamic."""

    kernel: str
    schedule: str
    layers: tuple[str, ...]
    count: int
    ms: float
    gflops: float | None
    gbps: float | None


@click.command("profile")
@takes_request
@click.option(
    "--runs",
    type=click.IntRange(min=1),
    default=9,
    show_default=True,
    help="Calls to take the median of.",
)
@click.option(
    "--by",
    type=click.Choice(["dispatch", "kernel"]),
    default="dispatch",
    show_default=True,
    help="Add up the dispatches that share a kernel, or not.",
)
@click.option(
    "--top",
    type=click.IntRange(min=0),
    default=30,
    show_default=True,
    help="Rows of the table; 0 for all.",
)
@click.option(
    "--trace",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the last call's timeline, for Perfetto.",
)
@click.option("--no-ceilings", is_flag=True, help="Do not measure the machine's peak rates.")
@json_option
def command(
    request: Request,
    runs: int,
    by: str,
    top: int,
    trace: Path | None,
    no_ceilings: bool,
    as_json: bool,
) -> None:
    """Time each dispatch of MODEL, under the names of its layers.

    "roof" is the share of the nearer ceiling, arithmetic or memory, that a dispatch reaches; data
    in cache can pass 100%. Inputs that are not given are made up.
    """
    with request.open() as function:
        arrays = request.all_inputs(function)
        calls = [profile_call(function, arrays) for _ in range(_WARM_UP_RUNS + runs)]
        device, sites = function.machine.resources.device, function.machine.resources.family.sites
        ceilings = None if no_ceilings else _ceilings(device)
    rows = _rows(calls[_WARM_UP_RUNS:], sites, lambda n: sites[n].kernel if by == "kernel" else n)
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


def _rows(
    calls: Sequence[list[Span]], sites: Sequence[Site], key: Callable[[int], object]
) -> list[Row]:
    """In the order in which they first ran."""
    nanoseconds: dict[object, list[int]] = defaultdict(lambda: [0] * len(calls))
    for number, spans in enumerate(calls):
        for span in spans:
            nanoseconds[key(span.site)][number] += span.duration_ns
    groups: dict[object, list[Site]] = defaultdict(list)
    for span in calls[-1]:
        groups[key(span.site)].append(sites[span.site])
    return [_row(group, statistics.median(nanoseconds[name])) for name, group in groups.items()]


def _row(group: list[Site], nanoseconds: float) -> Row:
    def rate(amounts: list[int | None]) -> float | None:
        return None if None in amounts else sum(filter(None, amounts)) / max(nanoseconds, 1)

    return Row(
        kernel=group[0].kernel,
        schedule=group[0].schedule,
        layers=tuple(dict.fromkeys(layer for site in group for layer in site.layers)),
        count=len(group),
        ms=nanoseconds / 1e6,
        gflops=rate([site.flops for site in group]),
        gbps=rate([site.bytes for site in group]),
    )


def _print(rows: list[Row], top: int, ceilings: Ceilings | None) -> None:
    total = sum(row.ms for row in rows)
    rows = sorted(rows, key=lambda row: -row.ms)
    header = ["ms", "share", "count", "GFLOP/s", "GB/s", "roof", "kernel", "schedule", "layers"]
    click.echo(table([header, *(_cells(row, total, ceilings) for row in rows[:top])], 6))
    if rest := rows[top:]:
        click.echo(f"and {len(rest)} more, with {duration(sum(row.ms for row in rest) / 1e3)}")
    click.echo(f"{sum(row.count for row in rows)} dispatches in {duration(total / 1e3)}")
    if ceilings:
        click.echo(f"ceilings: {ceilings.gflops:.0f} GFLOP/s, {ceilings.gbps:.1f} GB/s")


def _cells(row: Row, total: float, ceilings: Ceilings | None) -> list[str]:
    roof = None
    if ceilings and row.gflops is not None and row.gbps is not None:
        roof = max(row.gflops / ceilings.gflops, row.gbps / ceilings.gbps)
    layers = ", ".join(row.layers)
    return [
        f"{row.ms:.3f}",
        f"{row.ms / (total or 1):.1%}",
        str(row.count),
        *("-" if rate is None else f"{rate:.1f}" for rate in (row.gflops, row.gbps)),
        "-" if roof is None else f"{roof:.0%}",
        row.kernel,
        row.schedule,
        layers if len(layers) <= _LAYER_COLUMNS else f"{layers[: _LAYER_COLUMNS - 3]}...",
    ]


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
