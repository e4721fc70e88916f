"""Each dispatch's rate of arithmetic against its intensity, under the machine's ceilings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

from tensmith.cli.common.report.markup import Axis, Plot, add, colour
from tensmith.cli.common.timings import Row

if TYPE_CHECKING:
    from tensmith.cli.common.ceilings import Ceilings


def draw_roofline(parent: Element, rows: Sequence[Row], ceilings: Ceilings | None) -> None:
    """`rows` come longest first, so that small circles lie on top."""
    points = [(row.gflops / row.gbps, row.gflops, row) for row in rows if row.gflops and row.gbps]
    if not points:
        add(parent, "p", "No dispatch does a known amount of arithmetic.")
        return
    intensities, rates = [point[0] for point in points], [point[1] for point in points]
    if ceilings:
        intensities.append(ceilings.gflops / ceilings.gbps)
        rates.append(ceilings.gflops)
    across, up = Axis.of_decades("FLOP per byte", intensities), Axis.of_decades("GFLOP/s", rates)
    plot = Plot(parent, "Roofline", across, up)
    if ceilings:
        corners = (max(across.low, up.low / ceilings.gbps), intensities[-1], across.high)
        roof = ((x, min(x * ceilings.gbps, ceilings.gflops)) for x in corners)
        line = " ".join(f"{plot.x(x):.1f},{plot.y(y):.1f}" for x, y in roof)
        add(plot.svg, "polyline", points=line, class_="roof")
    for intensity, rate, row in points:
        tooltip = f"{', '.join(row.layers) or row.kernel}: {row.ms:.3f} ms, {rate:.1f} GFLOP/s"
        radius = 2 + 7 * math.sqrt(row.ms / (rows[0].ms or 1))
        centre = {"cx": plot.x(intensity), "cy": plot.y(rate)}
        plot.mark("circle", tooltip, r=radius, fill=colour(row.schedule), **centre)
    roofs = ceilings and f"The roof is {ceilings.gbps:.1f} GB/s and {ceilings.gflops:.0f} GFLOP/s."
    add(parent, "p", f"A larger circle took longer. {roofs or 'No ceilings were measured.'}")
