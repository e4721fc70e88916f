"""The values that may share a buffer, with their accesses indexed by place in the program.

A write matters to a read only between its definition and the read, so a set answers "which reads
are open here" and "which writes fall in this span" without looking at the rest. Merging the
smaller set into the larger then keeps the analysis near linear.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from tensmith.compiler.ir import Use, Value


class Write(NamedTuple):
    at: int
    use: Use


class Span(NamedTuple):
    """A stretch of the program in which `use` depends on the buffer.

    It is a read of `definition`. Without one, it is a write that takes time, such as a loop's.
    """

    first: int
    last: int
    use: Use
    definition: Value | None


_AT = attrgetter("at")


class AliasSet:
    __slots__ = ("_cells", "read_only", "reads", "shared_write", "spans", "values", "writes")

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.writes: list[Write] = []  # those in place, in program order
        self.spans: list[Span] = []
        self.reads = False
        self.read_only: Value | None = None
        self.shared_write: Use | None = None  # one that parallel iterations all make
        # A span shorter than 2**level is filed in the one or two cells of that width that it meets.
        self._cells: dict[int, dict[int, list[Span]]] = {}

    @property
    def size(self) -> int:
        return len(self.values) + len(self.writes) + len(self.spans)

    def add_span(self, span: Span) -> None:
        self.spans.append(span)
        level = (span.last - span.first).bit_length()
        cells = self._cells.setdefault(level, {})
        for cell in {span.first >> level, span.last >> level}:
            cells.setdefault(cell, []).append(span)

    def spans_at(self, at: int) -> Iterator[Span]:
        for level, cells in self._cells.items():
            for span in cells.get(at >> level, ()):
                if span.first <= at <= span.last:
                    yield span

    def writes_in(self, span: Span) -> Iterator[Write]:
        for n in range(bisect_left(self.writes, span.first, key=_AT), len(self.writes)):
            if self.writes[n].at > span.last:
                return
            yield self.writes[n]

    def meetings(self, larger: AliasSet) -> Iterator[tuple[Span, Write]]:
        """Each write of either set that falls in a span of the other."""
        for write in self.writes:
            for span in larger.spans_at(write.at):
                yield span, write
        for span in self.spans:
            for write in larger.writes_in(span):
                yield span, write

    def absorb(self, smaller: AliasSet) -> None:
        self.values += smaller.values
        for write in smaller.writes:
            insort(self.writes, write, key=_AT)
        for span in smaller.spans:
            self.add_span(span)
        self.reads |= smaller.reads
        self.read_only = self.read_only or smaller.read_only
        self.shared_write = self.shared_write or smaller.shared_write
