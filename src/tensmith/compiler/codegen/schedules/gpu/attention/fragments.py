"""Products of squares whose cells the threads can get at, in the order of `in_registers`."""

from collections.abc import Sequence
from functools import reduce

from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.attention.in_registers import PAIR, STRIP, TEAM
from tensmith.compiler.codegen.schedules.gpu.matrices import Matrices
from tensmith.compiler.dialects import arith, gpu
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, types

Factors = Sequence[tuple[Value, Value]]


class Fragments:
    """For a device that keeps the cells in just that way, as NVIDIA's do."""

    def __init__(self, matrices: Matrices) -> None:
        self.matrices, self.group, self.e = matrices, matrices.group, matrices.e
        threads = self.group.device.subgroup
        lane = self.group.thread % threads
        self.rows = [top + lane // TEAM for top in range(0, matrices.size, threads // TEAM)]
        lefts = (left + lane % TEAM * PAIR.width for left in range(0, matrices.size, STRIP))
        self._pairs = [(row, left) for left in lefts for row in self.rows]

    def prepare(self) -> None:
        """Takes what it needs of the workgroup's memory."""

    def left(self, cells: Sequence[Value]) -> Value:
        narrow = self.e.scalar(self.e.emit(gpu.PackOp(cells))).to(self.matrices.element)
        return self.e.emit(gpu.MatrixJoinOp(gpu.LEFT, narrow.value))

    def product(self, factors: Factors, cells: Sequence[Value] = ()) -> list[Value]:
        """The sum of the products of these pairs, and of `cells`."""
        e = self.e
        start = e.emit(gpu.MatrixJoinOp(gpu.SUMS, e.emit(gpu.PackOp(cells)))) if cells else None
        return list(e.insert(gpu.MatrixSplitOp(self._sum(factors, start))).results)

    def is_right(self) -> Value:
        """Finds out whether the device is of that kind, which Vulkan does not tell."""
        e, matrices, size = self.e, self.matrices, self.matrices.size
        places = [(row, left + n) for row, left in self._pairs for n in range(PAIR.width)]
        numbers = [self._number(row * size + column) for row, column in places]
        ones = [self._number(row - column).equals(0).to(types.f32) for row, column in places]
        with self.group.briefly():
            tile = self.group.tile((2 * size, size), matrices.element)
        with self.group.if_below(matrices.subgroup, 1):
            for top, cells in (0, numbers), (size, ones):
                self._store([x.value for x in cells], tile, top)
        self.group.barrier()
        identity = matrices.load(gpu.RIGHT, tile, (size, 0))
        lefts = matrices.load(gpu.LEFT, tile, (0, 0)), self.left([x.value for x in numbers])
        copies = [cell for left in lefts for cell in self.product([(left, identity)])]
        self.group.barrier()
        same = (number.equals(e.scalar(x)) for number, x in zip(numbers * 2, copies, strict=True))
        return self.group.all_agree(reduce(Scalar.__and__, same).value)

    def _number(self, index: Index) -> Scalar:
        return self.e.scalar(self.e.index(index)).to(types.i32).to(types.f32)

    def _store(self, cells: Sequence[Value], tile: Array, top: Index) -> None:
        for n, (row, left) in enumerate(self._pairs):
            pair = self.e.emit(gpu.PackOp(cells[PAIR.width * n :][: PAIR.width]))
            narrow = self.e.scalar(pair).to(self.matrices.element).value
            self.group.memory.store(narrow, tile, (top + row, left + PAIR.lane), PAIR)

    def _sum(self, factors: Factors, start: Value | None = None) -> Value:
        sums = self.matrices.zero() if start is None else start
        for left, right in factors:
            sums = self.matrices.multiply_add(left, right, sums)
        return sums


class ThroughMemory(Fragments):
    """For any device: each subgroup passes its squares through tiles of its own."""

    def prepare(self) -> None:
        group, size = self.group, self.matrices.size
        shape = group.threads // group.device.subgroup * size, size
        self._factors = group.tile(shape, self.matrices.element)
        self._sums = group.tile(shape, types.f32)
        self._top = self.matrices.subgroup * size

    def left(self, cells: Sequence[Value]) -> Value:
        self._wait()
        self._store(cells, self._factors, self._top)
        self._wait()
        return self.matrices.load(gpu.LEFT, self._factors, (self._top, 0))

    def product(self, factors: Factors, cells: Sequence[Value] = ()) -> list[Value]:
        e, group, sums = self.e, self.group, self._sum(factors)
        self._wait()
        self.matrices.store(sums, self._sums, (self._top, 0))
        self._wait()
        positions = ((self._top + row, left + PAIR.lane) for row, left in self._pairs)
        pairs = (group.memory.load(self._sums, position, PAIR) for position in positions)
        new = [x for pair in pairs for x in group.lanes_of(pair, PAIR)]
        return [e.emit(arith.AddFOp(*two)) for two in zip(cells, new, strict=False)] or new

    def _wait(self) -> None:
        self.e.insert(gpu.BarrierOp()).within_subgroup = True
