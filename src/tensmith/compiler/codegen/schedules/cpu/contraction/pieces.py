"""The part of a contraction that one register tile works on."""

from dataclasses import dataclass

from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.ir import Index, Value, expr


@dataclass(frozen=True)
class Rows:
    """The rows of one tile. Those from `count` to `height` repeat the last, and are not stored."""

    first: Index
    count: Index
    height: int
    place_in_band: Index

    def row(self, number: int) -> Index:
        return self.first + expr.minimum(number, self.count - 1)


@dataclass(frozen=True)
class Panel:
    """The columns of one tile."""

    start: Index
    vectors: list[Lanes]

    def column(self, vector: int) -> Index:
        lanes = self.vectors[vector]
        return self.start + vector * lanes.width + lanes.lane


@dataclass(frozen=True)
class Span:
    """A part of the sum: the first step and the number of steps, of each of its loops."""

    starts: list[Index]
    lengths: list[Index]
    has_previous: Value | bool = False
    is_last: Value | bool = True


@dataclass(frozen=True)
class Piece:
    rows: Rows
    panel: Panel
    span: Span
