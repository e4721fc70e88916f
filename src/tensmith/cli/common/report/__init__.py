"""A profile as one page of HTML, which holds no script and loads nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, tostring

from tensmith.cli.common.report.arena import draw_arena
from tensmith.cli.common.report.markup import add, colour
from tensmith.cli.common.report.roofline import draw_roofline
from tensmith.cli.common.timings import FIGURES, Row
from tensmith.formats.manifest import Family
from tensmith.runtime.profiler import Span

if TYPE_CHECKING:
    from tensmith.cli.common.ceilings import Ceilings

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Report:
    title: str
    facts: Sequence[str]
    rows: Sequence[Row]
    ceilings: Ceilings | None
    last_call: Sequence[Span]
    family: Family
    sizes: Mapping[str, int]

    def to_html(self) -> bytes:
        page = Element("html", lang="en")
        self._head(add(page, "head"))
        body = add(page, "body")
        add(body, "h1", self.title)
        for fact in self.facts:
            add(body, "p", fact)
        rows = sorted(self.rows, key=lambda row: -row.ms)
        legend = add(body, "p")
        for schedule in dict.fromkeys(row.schedule for row in rows):
            add(legend, "span", schedule, class_="key", style=f"border-color: {colour(schedule)}")
        plots = add(body, "div", class_="plots")
        draw_roofline(_section(plots, "roofline", "Roofline"), rows, self.ceilings)
        arena = _section(plots, "arena", "Arena over time")
        draw_arena(arena, self.last_call, self.family, self.sizes)
        self._table(add(_section(body, "layers", "Layers by time"), "table"), rows)
        return f"<!DOCTYPE html>\n{tostring(page, 'unicode', 'html')}\n".encode()

    def _head(self, head: Element) -> None:
        add(head, "meta", charset="utf-8")
        add(head, "meta", http_equiv="Content-Security-Policy", content=_POLICY)
        add(head, "meta", name="viewport", content="width=device-width")
        add(head, "title", f"Profile of {self.title}")
        add(head, "style").text = resources.files(__name__).joinpath("style.css").read_text()

    def _table(self, table: Element, rows: Sequence[Row]) -> None:
        line = add(table, "tr")
        for title in ("", *FIGURES, "kernel", "layers"):
            add(line, "th", title, class_="figure" if title in FIGURES else "")
        total = sum(row.ms for row in rows)
        for row in rows:
            line = add(table, "tr")
            style = f"width: {row.ms / (rows[0].ms or 1):.1%}; background: {colour(row.schedule)}"
            add(add(line, "td"), "div", class_="bar", style=style)
            for figure in row.figures(total, self.ceilings):
                add(line, "td", figure, class_="figure")
            add(line, "td", row.kernel)
            add(line, "td", ", ".join(row.layers), class_="layers")


def _section(parent: Element, name: str, title: str) -> Element:
    section = add(parent, "section", id=name)
    add(section, "h2", title)
    return section
