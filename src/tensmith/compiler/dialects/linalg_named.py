"""The named structured ops. Each has maps and a body, so it means what its generic would."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.compiler.dialects.linalg import PARALLEL, REDUCTION, StructuredOp
from tensmith.compiler.ir import (
    AffineMap,
    DialectAttr,
    Integers,
    Value,
)


class NamedOp(StructuredOp):
    """The loops that do not index the first output are reductions."""

    @property
    def iterators(self) -> tuple[DialectAttr, ...]:
        written = self.maps[len(self.inputs)]
        return tuple(PARALLEL if n in written.used_dims else REDUCTION for n in range(written.dims))


class UnsegmentedOp(NamedOp):
    """Tells its inputs from its outputs by their number alone."""

    @classmethod
    def has_segment_sizes(cls) -> bool:
        return False

    def group_sizes(self) -> Sequence[int]:
        return len(self.uses) - 1, 1


class MapOp(UnsegmentedOp, name="linalg.map"):
    """The body has an argument for each input, and one for the output."""

    def __init__(self, inputs: Sequence[Value], output: Value) -> None:
        super().__init__(inputs, [output], {})

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        return (AffineMap.identity(self.outputs[0].shaped.rank),) * len(self.uses)


class ReduceOp(UnsegmentedOp, name="linalg.reduce"):
    dimensions = Integers()

    def group_sizes(self) -> Sequence[int]:
        return (len(self.uses) // 2,) * 2

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        rank, count = self.inputs[0].shaped.rank, len(self.inputs)
        return (AffineMap.identity(rank),) * count + (_without(rank, self.dimensions),) * count


class TransposeOp(UnsegmentedOp, name="linalg.transpose"):
    permutation = Integers()

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        rank = len(self.permutation)
        inverse = map(self.permutation.index, range(rank))
        return AffineMap.select(rank, inverse), AffineMap.identity(rank)


class BroadcastOp(UnsegmentedOp, name="linalg.broadcast"):
    dimensions = Integers()

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        rank = self.outputs[0].shaped.rank
        return _without(rank, self.dimensions), AffineMap.identity(rank)


def _without(rank: int, dropped: Sequence[int]) -> AffineMap:
    return AffineMap.select(rank, (n for n in range(rank) if n not in dropped))
