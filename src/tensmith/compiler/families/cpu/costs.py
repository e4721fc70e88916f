"""How long a layer takes in each precision, as far as a CPU's description tells.

The unit is one core's time for one product of f32 numbers, when all lanes are busy.
"""

from collections.abc import Sequence

import numpy as np
from ml_dtypes import bfloat16

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.codegen.schedules.cpu.contraction import matrix_plan
from tensmith.compiler.ir import Operation, expr
from tensmith.compiler.layout import winograd
from tensmith.compiler.precision.int8 import COST_TO_SCALE
from tensmith.compiler.precision.layers import Layer, entry_point
from tensmith.compiler.precision.rows import cost_to_quantize
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.instructions import MatrixInstruction

_BYTES = {"f32": 4, "bf16": 2, "int8": 1}
_OPERANDS = {"f32": (), "bf16": (bfloat16,), "int8": (np.int8, np.uint8, np.int16)}
_SPEED_WITH_WIDENING = 0.9  # of narrow numbers that no instruction takes as they are
_COST_OF_ADDING = 1.5  # for an instruction that leaves its products to another
_COST_OF_SHUFFLING = 1.4  # for one that takes two rows


class Costs:
    def __init__(
        self, module: Operation, layers: Sequence[Layer], inputs: Sequence[Shape], target: CpuTarget
    ) -> None:
        """`inputs` has the shapes of a typical call."""
        self._target, self._declared, self._typical = target, Shapes(module), Shapes(module)
        for argument, shape in zip(entry_point(module).body.arguments, inputs, strict=True):
            if shape:
                self._typical.assume(argument, shape)
        weights = sum(self._weights(c) for layer in layers for c in layer.products)
        self._streams = weights * _BYTES["f32"] > target.l2_bytes

    def of(self, layer: Layer, precision: str) -> float:
        cost = sum(self._product(c, precision) for c in layer.products)
        if precision == "int8":
            x = layer.products[0].left.value
            cost += cost_to_quantize(x) * _count(self._typical.of(x))
            results = sum(_count(self._typical.of(c.op.result)) for c in layer.products)
            cost += COST_TO_SCALE * results
        return cost

    def products(self, layer: Layer) -> int:
        return sum(_count(self._typical.loops(c.op)) for c in layer.products)

    def _product(self, c: Contraction, precision: str) -> float:
        """Weights are fetched while others are multiplied, so the slower of the two counts."""
        core, loops = self._target.core, self._typical.loops(c.op)
        rows = _count([loops[loop] for loop in c.rows])
        if precision == "f32":
            speed = winograd.speedup(c.op, self._declared, core)
        else:
            speed = self._speed(precision, rows)
        fetching = core.rows_that_a_stream_costs * _BYTES[precision] / _BYTES["f32"]
        return self._weights(c) * max(rows / speed, fetching if self._streams else 0)

    def _weights(self, c: Contraction) -> int:
        return _count(self._typical.of(c.right.value))

    def _speed(self, precision: str, rows: int) -> float:
        usable = (
            each
            for each in self._target.instructions
            if each.left in _OPERANDS[precision] and rows >= min(each.rows, matrix_plan.LEAST_ROWS)
        )
        return max(map(self._speed_of, usable), default=_SPEED_WITH_WIDENING)

    def _speed_of(self, instruction: MatrixInstruction) -> float:
        target, unit = self._target, self._target.matrix_unit
        in_vectors = instruction.lanes * instruction.depth * _BYTES["f32"] / target.vector_bytes
        if not instruction.has_registers:
            in_vectors *= instruction.rows / _COST_OF_SHUFFLING if instruction.rows > 1 else 1
            return in_vectors if instruction.accumulates else in_vectors / _COST_OF_ADDING
        cycles = unit.cycles + unit.cycles_to_fetch / 4  # Four instructions share what is fetched.
        return in_vectors * instruction.rows / (cycles * target.core.fmas_per_cycle)


def _count(shape: Sequence[expr.Index]) -> int:
    return expr.estimate(expr.product(shape))
