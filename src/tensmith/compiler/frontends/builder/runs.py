"""Runs of equal elements, which is what sorting makes of the distinct ones."""

from typing import NamedTuple

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.indexing import flatnonzero
from tensmith.compiler.frontends.builder.nests import literal, scalar
from tensmith.compiler.frontends.builder.procedures import Point, fold_range
from tensmith.compiler.frontends.builder.scans import cumsum
from tensmith.compiler.frontends.builder.shaping import concatenate
from tensmith.compiler.frontends.builder.slicing import narrow, pad
from tensmith.compiler.frontends.builder.sorting import ranking, sorts_below
from tensmith.compiler.frontends.builder.tensor import Tensor, from_known
from tensmith.compiler.ir import Index


class Runs(NamedTuple):
    starts: Tensor
    lengths: Tensor
    numbers: Tensor
    """For each element, the run that it is in."""


def find_runs(changes: Tensor, count: Index) -> Runs:
    """Of `count` elements. `changes` says of each but the first whether it starts a run."""
    is_start = narrow(pad(changes, [(1, 0)], True), 0, 0, count)
    starts = flatnonzero(is_start)
    ends = narrow(concatenate([starts, from_known([count])], 0), 0, 1, starts.size)
    return Runs(starts, ends - starts, cumsum(is_start.astype(dtypes.int64), 0) - 1)


def order_of_rows(rows: Tensor) -> Tensor:
    """The positions of a matrix's rows in dictionary order."""
    count, width = rows.shape

    def precedes(a: Point, b: Point) -> Scalar:
        def compare(later_decides: Scalar, n: Scalar) -> Scalar:
            column = scalar(width - 1) - n
            left, right = rows.at(*a, column), rows.at(*b, column)
            return sorts_below(left, right) | (~sorts_below(right, left) & later_decides)

        return fold_range(0, width, literal(0, dtypes.bool_), compare)

    return ranking((count,), 0, count, precedes)
