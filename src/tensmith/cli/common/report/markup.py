"""Elements of the page, and the frame of a plot. Text is only ever text: the tree escapes it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement
from zlib import crc32

from tensmith.cli.common.display import printable

_WIDTH, _HEIGHT = 560, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 542, 12, 286
_HUES = {"contraction": 212, "attention": 25, "loops": 150, "procedure": 290}


def add(parent: Element, tag: str, text: str = "", **attributes: str | float) -> Element:
    """An attribute's `_` is written as `-`, or left out at the end."""
    spelled = {
        name.rstrip("_").replace("_", "-"): value if isinstance(value, str) else f"{value:.2f}"
        for name, value in attributes.items()
    }
    child = SubElement(parent, tag, spelled)
    child.text = printable(text)
    return child


def colour(schedule: str) -> str:
    return f"hsl({_HUES.get(schedule, crc32(ascii(schedule).encode()) % 360)} 65% 48%)"


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    is_logarithmic: bool = False
    spell: Callable[[float], str] = "{:g}".format

    @classmethod
    def of_decades(cls, title: str, values: list[float]) -> "Axis":
        low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
        return cls(title, 10.0**low, 10.0**high, is_logarithmic=True)

    def share(self, value: float) -> float:
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self) -> list[float]:
        if self.is_logarithmic:
            return [self.low * 10**n for n in range(round(math.log10(self.high / self.low)) + 1)]
        unit = 10.0 ** math.floor(math.log10(self.high / 6))
        step = next(unit * n for n in (1, 2, 5, 10) if self.high / (unit * n) <= 6)
        return [step * n for n in range(int(self.high / step) + 1)]


class Plot:
    def __init__(self, parent: Element, label: str, across: Axis, up: Axis) -> None:
        self._across, self._up = across, up
        box = f"0 0 {_WIDTH} {_HEIGHT}"
        self.svg = svg = add(parent, "svg", viewBox=box, role="img", aria_label=label)
        for tick in across.ticks():
            add(svg, "path", d=f"M{self.x(tick):.1f} {_TOP}V{_BOTTOM}", class_="grid")
            add(svg, "text", across.spell(tick), x=self.x(tick), y=_BOTTOM + 16)
        for tick in up.ticks():
            add(svg, "path", d=f"M{_LEFT} {self.y(tick):.1f}H{_RIGHT}", class_="grid")
            add(svg, "text", up.spell(tick), x=_LEFT - 6, y=self.y(tick) + 4, class_="end")
        add(svg, "text", across.title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 8)
        add(svg, "text", up.title, x=-(_TOP + _BOTTOM) / 2, y=14, transform="rotate(-90)")

    def x(self, value: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * self._across.share(value)

    def y(self, value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * self._up.share(value)

    def mark(self, tag: str, tooltip: str, **attributes: str | float) -> None:
        add(add(self.svg, tag, "", class_="mark", **attributes), "title", tooltip)
