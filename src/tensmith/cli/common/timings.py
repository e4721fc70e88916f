"""From the dispatches of several calls to the rows of a profile."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensmith.formats.formulas import evaluate
from tensmith.formats.manifest import Site
from tensmith.runtime.profiler import Span

if TYPE_CHECKING:
    from tensmith.cli.common.ceilings import Ceilings

FIGURES = ("ms", "share", "count", "GFLOP/s", "GB/s", "roof")


@dataclass(frozen=True)
class Row:
    """A dispatch, or all dispatches of one kernel. Work is None where it depends on data."""

    kernel: str
    schedule: str
    layers: tuple[str, ...]
    count: int
    ms: float
    gflops: float | None
    gbps: float | None

    def figures(self, total_ms: float, ceilings: Ceilings | None) -> list[str]:
        """The text under `FIGURES`."""
        roof = None
        if ceilings and self.gflops is not None and self.gbps is not None:
            roof = max(self.gflops / ceilings.gflops, self.gbps / ceilings.gbps)
        return [
            f"{self.ms:.3f}",
            f"{self.ms / (total_ms or 1):.1%}",
            str(self.count),
            *("-" if rate is None else f"{rate:.1f}" for rate in (self.gflops, self.gbps)),
            "-" if roof is None else f"{roof:.0%}",
        ]


def rows_of(
    calls: Sequence[list[Span]],
    sites: Sequence[Site],
    sizes: Mapping[str, int],
    key: Callable[[int], object],
) -> list[Row]:
    """One for each key of a site, in the order in which they first ran."""
    nanoseconds: dict[object, list[int]] = defaultdict(lambda: [0] * len(calls))
    for number, spans in enumerate(calls):
        for span in spans:
            nanoseconds[key(span.site)][number] += span.duration_ns
    groups: dict[object, list[Site]] = defaultdict(list)
    for span in calls[-1]:
        groups[key(span.site)].append(sites[span.site])
    return [_row(group, statistics.median(nanoseconds[k]), sizes) for k, group in groups.items()]


def _row(group: list[Site], nanoseconds: float, sizes: Mapping[str, int]) -> Row:
    def rate(formulas: list[int | str | None]) -> float | None:
        amounts = [evaluate(formula, sizes) for formula in formulas]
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
