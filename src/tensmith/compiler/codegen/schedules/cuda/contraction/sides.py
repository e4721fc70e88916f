"""The operands of a contraction as matrices, and the cheapest way for each into its tiles."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.analysis.shapes import Shape
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.parts import GAIN, PAIRS_OF_PARTS
from tensmith.compiler.codegen.schedules.cuda.contraction.windows import Image, find_image
from tensmith.compiler.codegen.schedules.cuda.hopper.copies import Layout, find_layout, find_stored
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import CHUNK, SLAB
from tensmith.compiler.ir import Index, Type, Use, expr, types

_PARTS: dict[Type, int] = {types.bf16: 1, types.f16: 2, types.f32: 3}

T = TypeVar("T")


class Way(Enum):
    BULK = auto()
    """The copy engine reads a plain matrix."""
    PANELS = auto()
    """It reads weights that are packed in panels as wide as a slab."""
    WINDOWS = auto()
    """It gathers those of a convolution."""
    GATHERED = auto()
    """Threads start a copy for each chunk."""
    COMPUTED = auto()
    """Threads read or decode the elements, and round or split them."""


@dataclass(frozen=True)
class Side:
    """Its *lines* are the left operand's rows, or the right one's columns."""

    contraction: Contraction
    is_left: bool
    element: Type
    """Of its tiles."""
    parts: int = 1
    way: Way = Way.COMPUTED
    turned: bool = False
    """Whether its tiles have a row for each step of the sum, and not for each line."""
    layout: Layout | None = None
    """If the copy engine reads it."""
    image: Image | None = None

    @property
    def use(self) -> Use:
        return self.contraction.left if self.is_left else self.contraction.right

    @property
    def line_sizes(self) -> Shape:
        c = self.contraction
        return c.sizes(c.rows if self.is_left else (c.column,))

    @property
    def step_sizes(self) -> Shape:
        return self.contraction.sizes(self.contraction.depth)

    @property
    def shape(self) -> tuple[Index, Index]:
        return self.ordered(expr.product(self.line_sizes), self.contraction.step_count)

    @property
    def gain(self) -> float:
        return GAIN if self.parts == _PARTS[types.f32] else 1

    def ordered(self, line: T, step: T) -> tuple[T, T]:
        """As the row and the column of a tile, or the other way round."""
        return (step, line) if self.turned else (line, step)

    def at(self, batch: Position, line: Position, step: Position) -> Element:
        c = self.contraction
        row, column = (line, 0) if self.is_left else ((0,) * len(c.rows), line[0])
        return Element(self.use.value, c.op.maps[self.use.index](c.point(batch, row, column, step)))

    def numbered(self, batch: Position, row: Index, column: Index) -> Element:
        line, step = self.ordered(row, column)
        return self.at(
            batch, expr.delinearize(line, self.line_sizes), expr.delinearize(step, self.step_sizes)
        )


class Sides(NamedTuple):
    left: Side
    right: Side

    @property
    def contraction(self) -> Contraction:
        return self.left.contraction

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Of the parts that are multiplied."""
        return [(a, b) for a, b in PAIRS_OF_PARTS if a < self.left.parts and b < self.right.parts]

    @property
    def are_split(self) -> bool:
        return len(self.pairs) > 1


def find_sides(kernel: Kernel, contraction: Contraction, rounds_to: Type | None) -> Sides | None:
    """None if the matrix units cannot take them."""
    sides = [Side(contraction, is_left, types.bf16) for is_left in (True, False)]
    held = [_held_as(kernel, side) for side in sides]
    if not set(held) <= set(_PARTS):
        return None
    narrow = {rounds_to if type == types.f32 else type for type in held}
    if len(narrow) == 1 and (element := narrow.pop()):
        sides = [replace(side, element=element) for side in sides]
    else:
        sides = [replace(side, parts=_PARTS[type]) for side, type in zip(sides, held, strict=True)]
    return Sides(*(_with_best_way(kernel, side) for side in sides))


def _held_as(kernel: Kernel, side: Side) -> Type:
    """The narrowest type that is known to hold its elements."""
    stored = find_stored(kernel, side.numbered(_batch(side), *access.counters("axis", side.shape)))
    return stored.element if stored else side.use.value.shaped.element


def _with_best_way(kernel: Kernel, side: Side) -> Side:
    turned = replace(side, turned=True)
    for each, way in (side, Way.BULK), (turned, Way.BULK), (turned, Way.PANELS):
        layout = _layout(kernel, each, in_panels=way is Way.PANELS)
        if layout and layout.element == side.element:
            return replace(each, way=way, layout=layout)
    image = find_image(kernel, side.contraction) if side.is_left else None
    if image and image.layout.element == side.element:
        return replace(side, way=Way.WINDOWS, layout=image.layout, image=image)
    for each in side, turned:
        if _has_whole_chunks(kernel, each):
            return replace(each, way=Way.GATHERED)
    return turned if _runs_along_lines(kernel, side) else side


def _layout(kernel: Kernel, side: Side, in_panels: bool) -> Layout | None:
    batch, (rows, columns) = side.contraction.sizes(side.contraction.batch), side.shape

    def position(*indices: Index) -> Position:
        *panel, row, column = indices[len(batch) :]
        return side.numbered(indices[: len(batch)], row, sum(panel) * SLAB + column).position

    sizes = (expr.ceildiv(columns, SLAB), rows, SLAB) if in_panels else (rows, columns)
    return find_layout(kernel, side.use.value, position, (*batch, *sizes))


def _has_whole_chunks(kernel: Kernel, side: Side) -> bool:
    (rows, columns), lane = side.shape, CHUNK.lane
    if columns % CHUNK.width != 0:
        return False
    row, chunk = access.counters("axis", (rows, columns // CHUNK.width))
    stored = find_stored(kernel, side.numbered(_batch(side), row, chunk * CHUNK.width + lane))
    return (
        stored is not None
        and stored.element == side.element
        and expr.stride_of(stored.address, lane) == 1
        and (stored.address - lane) % CHUNK.width == 0
        and not any(expr.depends_on(index, lane) for index, _ in stored.bounds)
    )


def _runs_along_lines(kernel: Kernel, side: Side) -> bool:
    """Whether the next line is nearer in memory than the next step."""

    def address(line: int, step: int) -> Index:
        places = Elements(kernel, 1).places(*side.numbered(_batch(side), line, step))
        return places[0][1] if places else 0

    def distance(line: int, step: int) -> int:
        return abs(expr.estimate(address(line, step) - address(0, 0)))

    return distance(CHUNK.width, 0) < min(distance(0, CHUNK.width), 2 * CHUNK.width)


def _batch(side: Side) -> Position:
    return access.counters("batch", side.contraction.sizes(side.contraction.batch))
