"""The rectangular parts of a tensor that slices select, in symbolic indices."""

from typing import NamedTuple, TypeAlias

from tensmith.compiler.ir import Index, expr


class Extent(NamedTuple):
    offset: Index
    size: Index
    stride: Index = 1

    def ends_before(self, other: "Extent") -> bool:
        if not (expr.at_most(1, self.stride) and expr.at_most(1, other.stride)):
            return False
        return expr.at_most(self.offset + self.size * self.stride, other.offset)


Window: TypeAlias = tuple[Extent, ...]
"""One extent for each axis. Windows that compare equal are equal on every run."""


def are_disjoint(first: Window, second: Window) -> bool:
    """False means "not known"."""
    return any(a.ends_before(b) or b.ends_before(a) for a, b in zip(first, second, strict=True))
