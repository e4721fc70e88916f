"""Ensembles of decision trees. Every row takes the same number of steps, so rows share lanes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import bits, sizes
from tensmith.compiler.frontends.builder.broadcasting import broadcast_to, elementwise
from tensmith.compiler.frontends.builder.nests import Position, accumulate, dtype_of, filled
from tensmith.compiler.frontends.builder.tensor import Tensor, constant
from tensmith.errors import CompileError

_MAX_DEPTH = 10_000


@dataclass(frozen=True)
class Forest:
    """But for `roots`, each array has a row for each node. All children of a leaf are itself."""

    roots: NDArray[Any]
    features: NDArray[Any]
    lows: NDArray[Any]
    highs: NDArray[Any]
    children: NDArray[Any]
    """Where to go if the feature is outside `[low, high]`, if it is inside, and if it is NaN."""
    votes: NDArray[Any]

    @property
    def depth(self) -> int:
        level = self.roots
        for depth in range(_MAX_DEPTH):
            below = self.children[level]
            level = np.unique(below[(below != level[:, None]).any(1)])
            if not level.size:
                return depth
        raise CompileError(f"a tree has a cycle, or is over {_MAX_DEPTH:,} levels deep")

    def total_votes(self, x: Tensor) -> Tensor:
        """For each row of features, the sum of the votes at the leaves that it reaches."""
        needed = int(self.features.max()) + 1
        message = "the trees need {} features, but get {}"
        sizes.require(sizes.is_less(needed - 1, x.shape[1]), message, needed, x)
        leaves, votes = self._leaves(x), constant(self.votes, x.dtype)
        return accumulate(
            filled((x.shape[0], votes.shape[1]), 0, x.dtype),
            [len(self.roots)],
            lambda total, i, tree: total + votes.at(leaves.at(i[0], *tree), i[1]),
        )

    def _leaves(self, x: Tensor) -> Tensor:
        roots, features, children = (
            constant(numbers.astype(np.int32))
            for numbers in (self.roots, self.features, self.children)
        )
        lows, highs = (_ranks(constant(bounds, x.dtype)) for bounds in (self.lows, self.highs))
        ranks = _ranks(x)
        has_lows = not np.isneginf(self.lows).all()

        def descend(node: Scalar, i: Position, _: Position) -> Scalar:
            value = ranks.at(i[0], features.at(node))
            is_inside = value <= highs.at(node)
            if has_lows:
                is_inside &= value >= lows.at(node)
            return children.at(
                node,
                value.equals(np.iinfo(ranks.dtype).max).select(
                    2, is_inside.select(node.like(1), 0)
                ),
            )

        return accumulate(broadcast_to(roots, (x.shape[0], len(self.roots))), [self.depth], descend)


def _ranks(x: Tensor) -> Tensor:
    """Integers in the order of the floats, with one for both zeros, and the largest for NaN.

    A bound just below 0 is subnormal, and a GPU may take that for 0 when it compares floats.
    """

    def rank(number: Scalar) -> Scalar:
        signed = bits.as_signed(number)
        largest = np.iinfo(dtype_of(signed)).max
        return number.differs(number).select(
            largest, (signed < 0).select(-(signed & largest), signed)
        )

    return elementwise(rank, x)
