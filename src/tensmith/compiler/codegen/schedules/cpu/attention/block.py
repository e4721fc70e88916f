"""The queries of one workgroup."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.memory import Array, transpose
from tensmith.compiler.codegen.schedules.cpu.attention.head import Head
from tensmith.compiler.ir import Index, Value, expr


@dataclass(frozen=True)
class Block:
    head: Head
    first: Index
    count: Index

    def vectors(self) -> Iterator[Index]:
        """A loop over the first query of each vector."""
        for number in self.head.e.loop(expr.ceildiv(self.count, self.head.width)):
            yield number * self.head.width

    def turn(
        self,
        read: Callable[[Index, Index, Lanes], Value],
        columns: Index,
        to: Array,
        group: int = 1,
    ) -> None:
        """Reads a row for each query, and makes each `group` of its columns a row of `to`."""
        head, e, width = self.head, self.head.e, self.head.width
        for query in self.vectors():
            # Queries past the end repeat the last one, and are not stored.
            queries = [self.first + expr.minimum(query + n, self.count - 1) for n in range(width)]
            for start, length in e.tiles(columns, width * group):
                rows = [read(q, start, Lanes(width * group, length)) for q in queries]
                for n, column in enumerate(map(e.scalar, transpose(e, rows))):
                    head.store(column, to, start // group + n, query * group)
