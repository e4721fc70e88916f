"""A block of one head's queries: which keys they need, where those lie, and where results go."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.emit import softmax
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.epilogue import Epilogue
from tensmith.compiler.codegen.emit.kernel import Grid
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD, Workgroup
from tensmith.compiler.dialects import arith, gpu, tsm
from tensmith.compiler.dialects.math import FmaOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types

_RUN = 32  # Parts take whole runs of keys, so that their loads stay aligned.


def grid_of(op: tsm.AttentionOp, shapes: Shapes, height: int) -> Grid:
    """Blocks of `height` queries, heads, and parts of the keys."""
    *heads, queries, _ = shapes.of(op.query)
    parts = shapes.of(op.output)[-3] if op.in_parts else 1
    return expr.ceildiv(queries, height), expr.product(heads), parts


@dataclass(frozen=True)
class Blocks:
    """Of keys."""

    start: Callable[[Index], Index]
    """Of the one with that number."""
    count: Index


class Queries:
    """Rows count from the block's first query. Past the last query or key, that one is repeated."""

    def __init__(
        self, group: Workgroup, op: tsm.AttentionOp, height: int, place: Sequence[Index]
    ) -> None:
        """`place` is a point of `grid_of`. Whole subgroups must call this, or else all threads."""
        self.group, self.e, self.op, self.height = group, group.e, op, height
        *heads, self.count, _ = group.kernel.shapes.of(op.query)
        blocks, _, self._parts = grid_of(op, group.kernel.shapes, height)
        block, head, self._part = place
        if op.spans is not None:  # Later queries tend to see more, so they should start first.
            block = self.e.named(blocks - 1 - block, blocks)
        self.head, self.first = tuple(group.places(head, heads)), block * height
        self._length = softmax.keys_read(group.elements, op, self.head)
        self._seen: Sequence[Index] = self._share() if op.in_parts else (0, self._length)
        self.keys = self._seen[1]
        """Where those that it may read end."""
        self._clear: Sequence[Index] = (0, 0) if op.masks else (0, self.keys)
        if op.spans is not None and op.wild is not None:
            self._read_spans(op.spans, op.wild)

    def blocks(self, size: int) -> Blocks:
        start, end = self._seen
        most = expr.ceildiv(self.group.kernel.shapes.of(self.op.key)[-2], size)
        if self.op.in_parts:
            count = expr.ceildiv(expr.maximum(end - start, 0), size)
            return Blocks(lambda n: start + self.e.named(n, most) * size, count)
        count = expr.maximum(expr.ceildiv(end, size) - start // size, 0)
        return Blocks(lambda n: self.e.named(start // size + n, most) * size, count)

    def needs_masks(self, first: Index, size: int) -> Value | bool:
        """Whether `masked` may change any score of a block."""
        start, end = self._clear
        if self.op.spans is None and (self.op.masks or self.keys % size == 0):
            return bool(self.op.masks)
        if expr.at_most(end + 1, size):
            return True
        sides = self.e.less(first, start), self.e.less(end, first + size)
        return self.e.emit(arith.OrIOp(*sides))

    def position(self, row: Index, end: Index, column: Index) -> tuple[Index, ...]:
        return *self.head, self.group.clamped(row, end), column

    def read(self, tensor: Value, row: Index, end: Index, column: Index, lanes: Lanes) -> Value:
        """In the type that it has in memory, so that a thread need not wait for it yet."""
        position = self.position(row, end, column + lanes.lane)
        value = self.group.elements.at(tensor, position, lanes)
        unwidened = value.op.operand if isinstance(value.op, arith.ExtFOp) else value
        return self.e.spread(unwidened, lanes)

    def masks(self, row: Index, key: Index, lanes: Lanes = ONE) -> list[list[Scalar]]:
        """Their elements for each of some keys, from a multiple of their number on."""
        group, op, width = self.group, self.op, lanes.width
        keys = group.kernel.shapes.of(op.key)[-2]
        if keys % width != 0:
            return [each for n in range(width) for each in self.masks(row, key + n)]
        column = group.clamped(key // width, keys // width) * width + lanes.lane
        position = self.position(self.first + row, self.count, column)
        read = [group.lanes_of(group.elements.at(x, position, lanes), lanes) for x in op.masks]
        return [[self.e.scalar(mask[n]) for mask in read] for n in range(width)]

    def masked(self, dot: Scalar, masks: Sequence[Scalar], is_read: Value | bool) -> Scalar:
        op = self.op
        if op.mask is not None and op.keep is None:
            score = dot.apply(FmaOp, op.scale.value, masks[0].to(dot.element))
        else:
            score = op.masked(
                dot * op.scale.value, dict(zip(op.masks, masks, strict=True)).__getitem__
            )
        if isinstance(is_read, bool):
            return score if is_read else score.like(-math.inf)
        return self.e.scalar(is_read).select(score, -math.inf)

    def is_read(self, first: Index, offset: Index, size: int) -> Value | bool:
        """Of a key in a block of that size."""
        return self.keys % size == 0 or self.e.is_less(offset, self.keys - first)

    def factor(self, total: Scalar) -> Scalar:
        """What a row's sums are multiplied by, on their way to `store`."""
        if self.op.in_parts:
            return total.like(1)
        return softmax.normalizer(self.op, total, self.e.scalar(self.e.index(self.keys)).equals(0))

    def store(self, row: Index, quads: Mapping[Index, Sequence[Scalar]]) -> None:
        """Each quad under its first column."""
        e, result, part = self.e, self.op.result, [self._part] * self.op.in_parts
        with self.group.if_below(self.first + row, self.count) as query:
            for column, quad in quads.items():
                value = e.scalar(e.emit(gpu.PackOp([x.value for x in quad])))
                position = *self.head, *part, query, column + QUAD.lane
                with e.scope():
                    epilogue = Epilogue(self.group.elements, result)
                    epilogue.store(value.to(result.shaped.element).value, position, QUAD)

    def store_totals(self, row: Index, highest: Scalar, total: Scalar, member: Index) -> None:
        """Only parts need them. Of the threads that know them, member 0 stores them."""
        if self.op.in_parts:
            keys = self.e.scalar(self.e.index(self._length)).to(types.i32).to(types.f32)
            with self.group.if_below(member, 1):
                self.store(row, {self.op.value.shaped.shape[-1]: [highest, total, keys, keys]})

    def across(self, x: Scalar, combine: Callable[[Scalar, Scalar], Scalar], team: int) -> Scalar:
        def on_values(a: Value, b: Value) -> Value:
            return combine(self.e.scalar(a), self.e.scalar(b)).value

        return self.e.scalar(self.group.all_reduce(x.value, on_values, team))

    def _share(self) -> tuple[Index, Index]:
        """Where this part's keys start and end. Even a short cache is spread over many cores."""
        e, length, most = self.e, self._length, self.group.kernel.shapes.of(self.op.key)[-2]
        runs = expr.ceildiv(length, self._parts * _RUN)
        first = e.named(self._part * runs, most + self._parts) * _RUN
        return first, e.named(expr.minimum(first + runs * _RUN, length), most + 1)

    def _read_spans(self, spans: Value, wild: Value) -> None:
        """What any query sees, and what is clear for them all."""
        e, group = self.e, self.group
        team = min(self.height, group.device.subgroup or group.card.warp, group.threads)
        keys, rows = e.scalar(e.index(self.keys)).to(types.i32), []
        bounds = [x.value for x in (keys.like(0), keys, keys.like(0), keys.like(0))]
        with e.when(e.is_less(0, group.kernel.shapes.of(spans)[0]), bounds):
            is_tame = e.scalar(group.elements.at(wild, (0, *self.head))).equals(0)
            for row in range(0, self.height, team):
                query = self.first + row + group.thread % team
                position = 0, *self.position(query, self.count, QUAD.lane)
                quad = group.lanes_of(group.elements.at(spans, position, QUAD))
                start, end, *clear = map(e.scalar, quad)
                skips = is_tame & (start < keys)  # With no key to see, hidden ones may have weight.
                rows.append([skips.select(start, 0), skips.select(end, keys), *clear])
            ways = Scalar.minimum, Scalar.maximum, Scalar.maximum, Scalar.minimum
            for n, combine in enumerate(ways):
                bounds[n] = self.across(reduce(combine, (x[n] for x in rows)), combine, team).value
        indices = (e.scalar(x).minimum(keys).to(types.index).value for x in bounds)
        named = [e.variable(index, 0, self.keys + 1) for index in indices]
        self._seen, self._clear = named[:2], named[2:]
