"""The left factor of a product with few rows, which its kernel may have to compute.

Each workgroup then does so for itself, which is quicker than waiting for another kernel.
"""

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.gpu.rows import Team
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD, WORD_BYTES
from tensmith.compiler.dialects import linalg
from tensmith.compiler.ir import Index, Value, expr

_MOST_LOADED_AHEAD = 4  # vectors of a thread, from each tensor


class LeftRows:
    """All threads make it, for the `count` steps of the sum from `first` on.

    Where there is room, they go to a tile if they take computing, or if `in_tile` asks for it.
    """

    def __init__(
        self, operands: Operands, first: Index, count: Index, in_tile: bool = False
    ) -> None:
        self.operands, self.group, self._first = operands, operands.group, first
        self._element, self._rows = operands.contraction.sum_type, expr.estimate(operands.rows)
        self.tile: Array | None = None
        step = expr.counter("left", operands.depth)
        traced = [x for row in range(self._rows) for x in self._trace(row, step)]
        ops = self.group.kernel.dispatch.find(linalg.GenericOp)
        computed = [x for op in ops if not access.is_view(op) for x in traced if x.tensor.op is op]
        self._by_row = [
            x for x in computed if not x.follows_steps and expr.as_var(step) not in x.variables
        ]
        room = self.group.device.memory_bytes // 2 // WORD_BYTES
        if (computed or in_tile) and isinstance(count, int) and 0 < self._rows * count <= room:
            self._stage(count)
        else:
            self._reduce()

    def read(self, row: int, step: Index, lanes: Lanes) -> Value:
        """Zeros past the end of the sum."""
        if self.tile:
            return self.group.memory.load(self.tile, (row, step - self._first + lanes.lane), lanes)
        value = self.operands.left(row, step, lanes)
        return self.operands.factor(value, True, step, lanes, self._element)

    def _trace(self, row: int, step: Index) -> list[Element]:
        element = self.operands.left_element(row, step)
        return [x for x, _ in access.trace(element, self.group.kernel.shapes)]

    def _reduce(self) -> None:
        """What is the same all along a row, such as a norm's scale."""
        team = Team(self.group, self.group.threads, self.group.thread)
        for element in self._by_row:
            if access.is_reduction(element.tensor.op):
                team.reduce(element)
            self.group.elements.at(*element)

    def _stage(self, count: int) -> None:
        group, operands = self.group, self.operands
        is_ample = count > group.threads and operands.depths[-1] % QUAD.width == 0
        lanes = QUAD if is_ample and count % QUAD.width == 0 else ONE
        vectors = count // lanes.width

        def places(turn: Index) -> list[tuple[int, Index, Element]]:
            offset = group.clamped(turn * group.threads + group.thread, vectors) * lanes.width
            last = operands.depth // lanes.width
            step = group.clamped((self._first + offset) // lanes.width, last) * lanes.width
            rows = range(self._rows)
            return [(row, offset, operands.left_element(row, step + lanes.lane)) for row in rows]

        def store(row: int, offset: Index, element: Element) -> None:
            value = group.e.spread(group.elements.at(*element, lanes), lanes)
            value = operands.factor(value, True, self._first + offset, lanes, self._element)
            group.memory.store(value, tile, (row, offset + lanes.lane), lanes)

        turns = -(-vectors // group.threads)
        is_short = turns <= _MOST_LOADED_AHEAD
        ahead = [place for turn in range(turns if is_short else 0) for place in places(turn)]
        for *_, element in ahead:
            group.load_ahead(element, lanes)
        tile = group.tile((self._rows, count), self._element)
        self._reduce()
        for place in ahead or (each for turn in group.e.loop(turns) for each in places(turn)):
            store(*place)
        group.barrier()
        self.tile = tile
