"""Takes the values that a schedule has computed through the rest of the dispatch, to memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.analysis.epilogues import follow_epilogue
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.dialects import arith, vector
from tensmith.compiler.ir import Index, Value

_MAX_LIGHT_OPS = 8


@dataclass
class Epilogue:
    elements: Elements
    root: Value

    @property
    def is_light(self) -> bool:
        """Whether it is short enough to be repeated for every register of a tile."""
        dispatch = self.elements.kernel.dispatch
        ops = [op for op in dispatch.walk() if isinstance(op, arith.ElementwiseOp)]
        return len(ops) <= _MAX_LIGHT_OPS and not any(op.name.startswith("math.") for op in ops)

    def apply(
        self, value: Value, position: Sequence[Index], lanes: Lanes
    ) -> tuple[Value, Position]:
        """What becomes of `value` in the dispatch's result, and where."""
        kernel, [result] = self.elements.kernel, self.elements.kernel.results
        ops = kernel.dispatch.body.ops[:-1]
        landed = follow_epilogue(self.root, tuple(position), ops, kernel.shapes)[result]
        self.elements.give(self.root, value)
        return self.elements.at(result, landed, lanes), landed

    def store(self, value: Value, position: Sequence[Index], lanes: Lanes) -> None:
        kernel = self.elements.kernel
        if lanes.count == 1:  # then no position mentions the lane, and all else is scalar
            value, lanes = kernel.emitter.emit(vector.ExtractOp(value, 0)), ONE
        final, landed = self.apply(value, position, lanes)
        kernel.memory.store(final, kernel.outputs[0], landed, lanes)
