"""Where each transient buffer lies in the arena, and for how long."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple
from xml.etree.ElementTree import Element

from tensmith.cli.common.display import size
from tensmith.cli.common.report.markup import Axis, Plot, add, colour
from tensmith.formats.formulas import evaluate
from tensmith.formats.manifest import Family
from tensmith.runtime.profiler import Span

_MOST_BUFFERS = 5000  # A loop brings its buffers again on every trip.


class _Stay(NamedTuple):
    offset: int
    bytes: int
    start_ms: float
    end_ms: float
    writer: int


def draw_arena(
    parent: Element, spans: Sequence[Span], family: Family, sizes: Mapping[str, int]
) -> None:
    found = list(islice(_stays(spans, family, sizes), _MOST_BUFFERS))
    unplaced = found.count(None)
    caveat = f" Those whose place depends on data are left out: {unplaced}." if unplaced else ""
    stays = [stay for stay in found if stay and stay.bytes]
    if not stays:
        add(parent, "p", "There are no buffers to show." + caveat)
        return
    top = max(stay.offset + stay.bytes for stay in stays)
    unit, scale = ("MB", 1e6) if top >= 1e6 else ("kB", 1e3)
    across = Axis("ms into the last call", 0, max(stay.end_ms for stay in stays) or 1)
    up = Axis(f"offset in {unit}", 0, top, spell=lambda count: f"{count / scale:g}")
    plot = Plot(parent, "Arena", across, up)
    for stay in stays:
        site = family.sites[stay.writer]
        x, y = plot.x(stay.start_ms), plot.y(stay.offset + stay.bytes)
        width, height = max(plot.x(stay.end_ms) - x, 0.5), max(plot.y(stay.offset) - y, 0.5)
        tooltip = f"{', '.join(site.layers) or site.kernel}: {size(stay.bytes)}"
        plot.mark("rect", tooltip, x=x, y=y, width=width, height=height, fill=colour(site.schedule))
    count = f"The first {len(stays)}" if len(found) == _MOST_BUFFERS else str(len(stays))
    text = f"{count} buffers, of {size(sum(stay.bytes for stay in stays))}, share {size(top)}."
    add(parent, "p", text + caveat)


def _stays(
    spans: Sequence[Span], family: Family, sizes: Mapping[str, int]
) -> Iterator[_Stay | None]:
    """A buffer's steps count from the first dispatch of its batch, which runs as a whole."""
    arenas = {arena["site"]: arena["buffers"] for arena in family.notes.get("arenas", ())}
    for base, span in enumerate(spans):
        for *place, first, last in arenas.get(span.site, ()):
            offset, count = (evaluate(formula, sizes) for formula in place)
            start, end = spans[base + first], spans[base + last]
            times = start.start_ns / 1e6, (end.start_ns + end.duration_ns) / 1e6
            if offset is None or count is None:
                yield None
            else:
                yield _Stay(offset, count, *times, start.site)
