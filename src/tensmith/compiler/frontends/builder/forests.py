"""Ensembles of decision trees.

A step down a tree is three loads that wait for one another, and a branch on its test would be
mispredicted half the time. So a row goes down several trees at once, with no branch but the one
that asks whether all have reached a leaf.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import bits, sizes
from tensmith.compiler.frontends.builder.arithmetic import equal, where
from tensmith.compiler.frontends.builder.lookups import ranks, ranks_of
from tensmith.compiler.frontends.builder.nests import filled, scalar
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    as_index,
    each,
    procedure,
    repeat_while_many,
)
from tensmith.compiler.frontends.builder.shaping import flatten, stack
from tensmith.compiler.frontends.builder.tensor import Tensor, constant
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError

_MAX_DEPTH = 10_000
_TREES_AT_ONCE = 8
_COLUMN, _BOUND, _CHILDREN, _FIELDS = 0, 1, 2, 4  # of a node's record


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

    def total_votes(self, x: Tensor) -> Tensor:
        """For each row of features, the sum of the votes at its leaves, in the trees' order."""
        needed = int(self.features.max()) + 1
        message = "the trees need {} features, but get {}"
        sizes.require(sizes.is_less(needed - 1, x.shape[1]), message, needed, x)
        self._refuse_cycles()
        columns, walk, count = _columns(x[:, :needed]), _Walk(self), x.shape[0]

        def code(point: tuple[Scalar, ...], totals: Buffer) -> None:
            [row] = point
            with each(0, walk.roots.shape[0]) as group:
                walk.vote(walk.leaves(columns, row, group), totals, row)

        zeros = filled((count, self.votes.shape[1]), 0, x.dtype)
        return procedure([count], [zeros], code)[0]

    def _refuse_cycles(self) -> None:
        level = self.roots
        for _ in range(_MAX_DEPTH):
            below = self.children[level]
            level = np.unique(below[(below != level[:, None]).any(1)])
            if not level.size:
                return
        raise CompileError(f"a tree has a cycle, or is over {_MAX_DEPTH:,} levels deep")


def _columns(x: Tensor) -> Tensor:
    """Each feature twice, as ranks: with NaN above every number, and then with NaN below."""
    above = ranks(x)
    limits = np.iinfo(above.dtype)
    return flatten(stack([above, where(equal(above, limits.max), limits.min, above)], 2), 1, 3)


def _binary_tests(forest: Forest) -> NDArray[Any]:
    """A record for each node: a column, a bound, and the children up to the bound and above it.

    A node with two bounds tests the higher, and leaves the lower to one more record at the end.
    """
    outside, inside, if_nan = forest.children.T
    is_empty = ~(forest.lows <= forest.highs)
    lows = ranks_of(forest.lows)
    highs = np.where(
        is_empty, ranks_of(np.full_like(forest.highs, -np.inf)) - 1, ranks_of(forest.highs)
    )
    uppers = np.stack([2 * forest.features + (if_nan == inside), highs, inside, outside], 1)
    lowers = np.stack([2 * forest.features, lows - 1, outside, inside], 1)
    has_low = ~np.isneginf(forest.lows) & ~is_empty
    uppers[has_low, _CHILDREN] = len(uppers) + np.arange(has_low.sum())
    return np.concatenate([uppers, lowers[has_low]]).astype(lows.dtype)


def _clamped(number: Scalar, last: Index) -> Scalar:
    """An index that plainly needs no check, which would cost more than the load that it guards."""
    return as_index(bits.as_unsigned(number)).maximum(0).minimum(scalar(last))


class _Walk:
    """A forest's tables. A node is the place where its record starts, and the leaves come first."""

    def __init__(self, forest: Forest) -> None:
        tests = _binary_tests(forest)
        silent = len(tests)  # a leaf without votes, which fills up the last group of trees
        tests = np.concatenate([tests, np.array([[0, 0, silent, silent]], tests.dtype)])
        is_leaf = (tests[:, _CHILDREN:] == np.arange(len(tests))[:, None]).all(1)
        order = np.argsort(~is_leaf, kind="stable")
        places = (_FIELDS * np.argsort(order)).astype(np.int32)
        tests[:, _CHILDREN:] = places[tests[:, _CHILDREN:]]
        self._records = constant(tests[order].ravel())
        self._first_branch = _FIELDS * int(is_leaf.sum())

        self._width = min(_TREES_AT_ONCE, len(forest.roots))
        roots = np.pad(forest.roots, (0, -len(forest.roots) % self._width), constant_values=silent)
        self.roots = constant(places[roots].reshape(-1, self._width), tests.dtype)

        votes = np.pad(forest.votes[is_leaf[: len(forest.votes)]], ((0, 1), (0, 0)))
        most = max(1, np.count_nonzero(votes, axis=1).max())
        targets = np.argsort(votes == 0, kind="stable")[:, :most]
        is_sparse = 2 * most <= votes.shape[1]
        self._targets = constant(targets.astype(np.int32)) if is_sparse else None
        self._weights = constant(np.take_along_axis(votes, targets, 1) if is_sparse else votes)

    def leaves(self, columns: Tensor, row: Scalar, group: Scalar) -> list[Scalar]:
        def child(node: Scalar) -> Scalar:
            start = _clamped(node, self._records.size - _FIELDS)
            column = _clamped(self._records.at(start + _COLUMN), columns.shape[1] - 1)
            is_above = columns.at(row, column) > self._records.at(start + _BOUND)
            return self._records.at(start + _CHILDREN + _clamped(is_above, 1))

        nodes = repeat_while_many(
            [self.roots.at(group, n) for n in range(self._width)],
            lambda nodes: reduce(Scalar.maximum, nodes) >= self._first_branch,
            lambda nodes: list(map(child, nodes)),
        )
        return [
            _clamped(bits.as_unsigned(node) / _FIELDS, self._weights.shape[0] - 1) for node in nodes
        ]

    def vote(self, leaves: list[Scalar], totals: Buffer, row: Scalar) -> None:
        with each(0, self._weights.shape[1]) as n:
            weights = [self._weights.at(leaf, n) for leaf in leaves]
            if self._targets is None:
                totals[row, n] = reduce(Scalar.__add__, weights, totals[row, n])
            else:
                for leaf, weight in zip(leaves, weights, strict=True):
                    totals[row, self._targets.at(leaf, n)] += weight
