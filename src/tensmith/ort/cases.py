"""What a program is compiled for: which inputs there are, and what is fixed of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from tensmith.formats.manifest import Dimension
from tensmith.ort.interface import Feed, Interface

_LARGEST_PINNED = 4096  # elements, as in a scale for each channel


class Slot(NamedTuple):
    """One tensor of a feed. With a `value`, which is its bytes, it is a constant."""

    name: str
    dims: tuple[Dimension, ...]
    value: bytes | None = None


Case: TypeAlias = tuple[Slot, ...]
Pin: TypeAlias = tuple[int, int | None]
"""The position of a tensor in the feed, and one of its axes, or None for its value."""


def declared(interface: Interface) -> Case | None:
    """The case of a feed that is as the model says, if the model says enough."""
    if any(port.dims is None or port.is_sequence or port.is_optional for port in interface.inputs):
        return None
    return tuple(Slot(port.name, tuple(port.dims or ())) for port in interface.inputs)


def can_be_narrowed(case: Case) -> bool:
    """Whether a feed has anything to pin: an open size, or a value that is small enough."""
    fixed = [[dim for dim in slot.dims if isinstance(dim, int)] for slot in case]
    pairs = zip(case, fixed, strict=True)
    return any(tuple(dims) != slot.dims or prod(dims) <= _LARGEST_PINNED for slot, dims in pairs)


def ladder(interface: Interface, feed: Feed) -> list[Case]:
    """From wide to narrow. A program may refuse sizes, mostly 0 and 1, that it left open."""
    widest = _general(interface, feed)
    large, small = _open_sizes(widest, feed)
    return [*dict.fromkeys(pinned(widest, feed, pins) for pins in ([], small, [*small, *large]))]


def _general(interface: Interface, feed: Feed) -> Case:
    """The widest case that holds the feed. A name that it gives two sizes stands for nothing."""
    slots, sizes = [], defaultdict(set)
    for name, x in zip(*feed, strict=True):
        port = interface.ports[name]
        dims = port.dims if port.dims and not port.is_sequence else [None] * x.ndim
        slots.append(Slot(name, tuple(dims)))
        for dim, size in zip(dims, x.shape, strict=True):
            sizes[dim].add(size)
    return tuple(
        slot._replace(dims=tuple(dim if len(sizes[dim]) == 1 else None for dim in slot.dims))
        for slot in slots
    )


def pinned(case: Case, feed: Feed, pins: Iterable[Pin]) -> Case:
    """With those sizes and values as the feed has them. A size is pinned wherever its name is."""
    wanted = set(pins)

    def is_pinned(position: int, axis: int) -> bool:
        return (position, axis) in wanted or (position, None) in wanted

    names = {dim for n, s in enumerate(case) for k, dim in enumerate(s.dims) if is_pinned(n, k)}
    slots = []
    for n, (slot, x) in enumerate(zip(case, feed.arrays, strict=True)):
        axes = enumerate(slot.dims)
        dims = (x.shape[k] if is_pinned(n, k) or (dim and dim in names) else dim for k, dim in axes)
        value = np.asarray(x).tobytes() if (n, None) in wanted else None
        slots.append(Slot(slot.name, tuple(dims), value))
    return tuple(slots)


def _open_sizes(case: Case, feed: Feed) -> tuple[list[Pin], list[Pin]]:
    """The pins of those that are above 1 in the feed, and of the others. A name comes once."""
    first: dict[object, tuple[int, int]] = {}
    for n, slot in enumerate(case):
        for axis, dim in enumerate(slot.dims):
            if not isinstance(dim, int):
                first.setdefault(dim or (n, axis), (n, axis))
    large: list[Pin] = [(n, axis) for n, axis in first.values() if feed.arrays[n].shape[axis] > 1]
    return large, [pin for pin in first.values() if pin not in large]


def all_pins(case: Case, feed: Feed) -> list[Pin]:
    """Those that are likeliest to differ in the next feed come first."""

    def values(kinds: str) -> Iterator[Pin]:
        arrays = enumerate(feed.arrays)
        return ((n, None) for n, x in arrays if x.dtype.kind in kinds and x.size <= _LARGEST_PINNED)

    large, small = _open_sizes(case, feed)
    return [*values("f"), *values("iu"), *large, *small, *values("b")]


def fewest(pins: Sequence[Pin], suffice: Callable[[list[Pin]], bool]) -> list[Pin]:
    """Leaves out all that it can, the earlier ones first, and many at a time."""
    needed, groups = list(pins), [pins]
    while groups:
        group = groups.pop()
        if suffice(rest := [pin for pin in needed if pin not in group]):
            needed = rest
        elif half := len(group) // 2:
            groups += group[half:], group[:half]
    return needed
