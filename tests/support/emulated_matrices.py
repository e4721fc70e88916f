"""Matrix units made of plain arithmetic, so that their schedules run on any Vulkan device."""

from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.schedules.gpu.matrices import Matrices
from tensmith.compiler.dialects import gpu
from tensmith.compiler.dialects.gpu import MATRIX_SIZE
from tensmith.compiler.ir import types

PAIR = Lanes(2, 2)  # of f16, which is the least that a tile is read by


class EmulatedMatrices(Matrices):
    """A thread's sums are a run of the square's elements. A right factor stays in its tile."""

    def __init__(self, group, element):
        super().__init__(group, element)
        count = MATRIX_SIZE**2 // group.device.subgroup
        self.lanes, first = Lanes(count, count), group.thread % group.device.subgroup * count
        self.cells = [divmod_by_size(first + n) for n in range(count)]

    def zero(self):
        return self.e.constant(0, types.f32, self.lanes)

    def load(self, role, tile, position):
        if role == gpu.RIGHT:
            return tile, position
        words, rows = {}, dict.fromkeys(row for row, _ in self.cells)
        steps = range(MATRIX_SIZE)
        return {
            row: [self.read((tile, position), row, n, words).value for n in steps] for row in rows
        }

    def multiply_add(self, left, right, sums):
        """Registers have no index, so the left factor's move up after each pair of steps."""
        count, rows = self.lanes.width, list(left)
        carried = self.group.lanes_of(sums, self.lanes)
        carried += [left[row][step] for step in range(MATRIX_SIZE) for row in rows]
        for pair in self.e.loop(MATRIX_SIZE // 2, carried):
            factors = {}
            for n, (row, column) in enumerate(self.cells):
                for step in range(2):
                    a = self.e.scalar(carried[count + step * len(rows) + rows.index(row)])
                    b = self.read(right, 2 * pair + step, column, factors)
                    carried[n] = (a * b + self.e.scalar(carried[n])).value
            done = count + 2 * len(rows)
            carried[count:] = carried[done:] + carried[count:done]
        return self.e.emit(gpu.PackOp(carried[:count]))

    def store(self, sums, tile, position):
        *outer, top, first = position
        for (row, column), x in zip(self.cells, self.group.lanes_of(sums, self.lanes), strict=True):
            self.group.memory.store(x, tile, (*outer, top + row, first + column), ONE)

    def read(self, square, row, column, words):
        tile, (top, first) = square
        address = tile.address((top + row, first + column))
        if (word := (tile.buffer, address // 2)) not in words:
            pair = self.group.memory.load(tile.flat, [address // 2 * 2 + PAIR.lane], PAIR)
            words[word] = self.group.lanes_of(self.e.scalar(pair).to(types.f32).value, PAIR)
        low, high = map(self.e.scalar, words[word])
        if isinstance(half := address % 2, int):
            return high if half else low
        return self.e.scalar(self.e.less(half, 1)).select(low, high)


def divmod_by_size(number):
    return number // MATRIX_SIZE, number % MATRIX_SIZE
