"""Loads and stores at symbolic addresses, each by the cheapest instruction that fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.compiler.codegen.emit.emitter import ONE, Emitter, Lanes
from tensmith.compiler.dialects import memref, vector
from tensmith.compiler.ir import Index, MemRefType, Type, Value, VectorType, expr, types

_MAX_SHUFFLED_STRIDE = 4

NEAREST_CACHE, SECOND_LEVEL = 3, 2
"""The localities of a prefetch."""


@dataclass(frozen=True)
class Array:
    """Where the elements of a tensor lie in a flat buffer."""

    buffer: Value
    offset: Index
    strides: tuple[Index, ...]

    @property
    def flat(self) -> Array:
        """The whole buffer, indexed by address."""
        return Array(self.buffer, 0, (1,))

    def address(self, position: Sequence[Index]) -> Index:
        steps = zip(position, self.strides, strict=True)
        return self.offset + expr.total(index * stride for index, stride in steps)


@dataclass
class Memory:
    emitter: Emitter
    has_masks: bool
    """Whether a masked load is cheaper than a branch around a plain one."""

    def scratch(self, shape: Sequence[int], element: Type) -> Array:
        """Memory that belongs to the workgroup."""
        strides = tuple(expr.product(shape[axis + 1 :]) for axis in range(len(shape)))
        size = expr.estimate(expr.product(shape))
        return Array(self.emitter.emit(memref.AllocaOp(MemRefType((size,), element))), 0, strides)

    def load(
        self, array: Array, position: Sequence[Index], lanes: Lanes, guard: Value | None = None
    ) -> Value:
        """A scalar if all lanes read one place. Where `guard` is false, it reads a zero."""
        e, buffer = self.emitter, array.buffer
        start, offsets = self._split(array.address(position), lanes)
        varying_guard = guard is not None and isinstance(guard.type, VectorType)
        lanes = lanes if offsets != 0 or varying_guard else ONE
        zero = e.constant(0, buffer.shaped.element, lanes)
        if guard is not None and not varying_guard and (lanes == ONE or not self.has_masks):
            result = [zero]
            with e.when(guard, result):
                result[0] = self.load(array, position, lanes)
            return result[0]
        indices, mask = [e.index(start)], e.all_of([guard, e.mask(lanes)], lanes)
        if lanes == ONE:
            return e.emit(memref.LoadOp(buffer, indices))
        if offsets != lanes.lane:
            places = nearby_places(offsets, lanes.lane) if self.has_masks else None
            if places and (not varying_guard or len(set(places)) == len(places)):
                return self._load_and_shuffle(array, start, places, mask, lanes)
            return e.emit(vector.GatherOp(buffer, indices, *self._each(offsets, mask, lanes), zero))
        if mask is None:
            return e.emit(vector.LoadOp(buffer, indices, zero.type))
        return e.emit(vector.MaskedLoadOp(buffer, indices, e.spread(mask, lanes), zero))

    def store(
        self,
        value: Value,
        array: Array,
        position: Sequence[Index],
        lanes: Lanes,
        guard: Value | None = None,
    ) -> None:
        """Where `guard` is false, it stores nothing."""
        e, buffer = self.emitter, array.buffer
        if guard is not None and not isinstance(guard.type, VectorType):
            with e.when(guard):
                self.store(value, array, position, lanes)
            return
        start, offsets = self._split(array.address(position), lanes)
        indices, mask = [e.index(start)], e.all_of([guard, e.mask(lanes)], lanes)
        if offsets == 0:
            if isinstance(value.type, VectorType):
                value = e.emit(vector.ExtractOp(value, 0))
            e.insert(memref.StoreOp(value, buffer, indices))
            return
        value = e.spread(value, lanes)
        if offsets != lanes.lane:
            e.insert(vector.ScatterOp(buffer, indices, *self._each(offsets, mask, lanes), value))
        elif mask is None:
            e.insert(vector.StoreOp(value, buffer, indices))
        else:
            e.insert(vector.MaskedStoreOp(buffer, indices, mask, value))

    def prefetch(self, array: Array, address: Index, locality: int) -> None:
        self.emitter.insert(
            memref.PrefetchOp(array.buffer, [self.emitter.index(address)], locality)
        )

    def _load_and_shuffle(
        self, array: Array, start: Index, places: list[int], mask: Value | None, lanes: Lanes
    ) -> Value:
        """Lane `n` gets the element `places[n]` after `start`."""
        e, lowest = self.emitter, min(places)
        span = expr.estimate(expr.ceildiv(max(places) + 1 - lowest, lanes.width)) * lanes.width
        picks = [place - lowest for place in places] + [0] * (lanes.width - len(places))
        readers = [picks.index(n) if n in picks else lanes.width for n in range(span)]
        active = e.constant(1, types.i1, lanes) if mask is None else e.spread(mask, lanes)
        needed = e.emit(vector.ShuffleOp(active, e.constant(0, types.i1, lanes), readers))
        zero = e.constant(0, array.buffer.shaped.element, Lanes(span, span))
        row = e.emit(vector.MaskedLoadOp(array.buffer, [e.index(start + lowest)], needed, zero))
        return e.emit(vector.ShuffleOp(row, row, picks))

    def _split(self, address: Index, lanes: Lanes) -> tuple[Index, Index]:
        """The part of an address that all lanes share, and the rest."""
        if lanes == ONE:
            return address, 0
        offsets = expr.total(filter(self.emitter.varies, expr.addends(address)))
        return address - offsets, offsets

    def _each(self, offsets: Index, mask: Value | None, lanes: Lanes) -> tuple[Value, Value]:
        e = self.emitter
        mask = e.constant(1, types.i1, lanes) if mask is None else mask
        return e.spread(e.index(offsets, lanes), lanes), e.spread(mask, lanes)


def nearby_places(offsets: Index, lane: Index) -> list[int] | None:
    """Each lane's offset, if all are known and so close together that a gather would be a waste."""
    variable = expr.as_var(lane)
    if variable is None or set(expr.variables(offsets)) != {variable}:
        return None
    count = expr.estimate(variable.end or 0)
    places = [expr.estimate(offsets, n) for n in range(count)]
    return places if max(places) - min(places) < _MAX_SHUFFLED_STRIDE * count else None


def weave(emitter: Emitter, vectors: Sequence[Value]) -> Value:
    """One vector, which takes a lane from each in turn. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    even, odd = weave(emitter, vectors[::2]), weave(emitter, vectors[1::2])
    width = even.shaped.size
    order = [n // 2 + n % 2 * width for n in range(2 * width)]
    return emitter.emit(vector.ShuffleOp(even, odd, order))


def transpose(emitter: Emitter, rows: Sequence[Value]) -> list[Value]:
    """Turns a square of vectors in registers, by interleaving its halves log2(n) times.

    Rows that are longer than their number consist of groups of lanes, which stay together.
    """
    width, half, [size] = len(rows), len(rows) // 2, {row.shaped.size for row in rows}
    group = size // width
    picks = ([start + n // 2 + n % 2 * width for n in range(width)] for start in (0, half))
    masks = [[pick * group + n for pick in each for n in range(group)] for each in picks]
    for _ in range(width.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [emitter.emit(vector.ShuffleOp(a, b, mask)) for a, b in pairs for mask in masks]
    return list(rows)
