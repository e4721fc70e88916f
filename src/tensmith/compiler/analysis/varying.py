"""Which of the host's scalars change from call to call, though the inputs keep their shapes.

These must not key a recording. Kernels read them from the parameter buffer, and a grid or a buffer
whose size follows one gets the size that it would have at capacity.
"""

from functools import reduce

from tensmith.compiler.analysis import flow
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, func, memref, tsm, util
from tensmith.compiler.ir import (
    Builder,
    Index,
    IntegerType,
    Operation,
    ShapedType,
    Value,
    expr,
    types,
)

FIXED, EXACT = 0, 1
"""A scalar's *step*: a larger one says that sizes are made for its next multiple of that."""

_COUNTER_STEP = 256  # for an integer that the state holds, such as a position
_DEEPEST_CHOICE = 8
_LONGEST_STEP = 8  # positions for each row


class Varying:
    def __init__(self, module: Operation, shapes: Shapes) -> None:
        self._shapes = shapes
        self._steps: dict[Value, int] = {}
        self._rounded: dict[Index, Index] = {}
        self._most: dict[Index, Index] = {}
        for function in flow.host_functions(module):
            for op in flow.host_ops(function):
                self._steps |= dict.fromkeys(op.results, self._step_after(op))

    def is_parameter(self, value: Value) -> bool:
        """Whether a kernel should get this scalar with each submission."""
        return isinstance(value.type, IntegerType) and self._steps.get(value, EXACT) != FIXED

    def step_of(self, index: Index) -> int:
        sources = (self._shapes.source(variable) for variable in expr.variables(index))
        return max((self._step(*source) for source in sources), default=FIXED)

    def most(self, index: Index) -> Index:
        """At least `index`, and the same for many calls."""
        if index not in self._most:
            self._most[index] = self._bound(index, True, _DEEPEST_CHOICE)
        return self._most[index]

    def _step_after(self, op: Operation) -> int:
        match op:
            case util.GlobalLoadOp():
                return op.capacity or (FIXED if op.pure else _COUNTER_STEP)
            case memref.DimOp():
                return self._step(op.source, arith.constant_int(op.axis) or 0)
            case arith.ConstantOp() | arith.ElementwiseOp():
                return max((self._step(value, None) for value in op.operands), default=FIXED)
        return EXACT

    def _step(self, source: Value, axis: int | None) -> int:
        if axis is None:
            return self._steps.get(source, EXACT)
        if source.op or not flow.is_entry_point(source.block.parent_op):
            return EXACT
        rows = _limit(tsm.ROWS, source, axis)
        return (rows if rows > EXACT else FIXED) if rows else _limit(tsm.CAPACITY, source, axis)

    def _bound(self, index: Index, above: bool, depth: int) -> Index:
        if self.step_of(index) <= EXACT:
            return index
        return expr.total(
            factor * self._product(atoms, above == (factor > 0), depth)
            for atoms, factor in expr.terms_of(index).items()
        )

    def _product(self, atoms: expr.Monomial, above: bool, depth: int) -> Index:
        if len(atoms) == 1:
            return self._atom(atoms[0], above, depth)
        ranges = [[self._atom(atom, side, depth) for side in (False, True)] for atom in atoms]
        if all(expr.at_most(0, low) for low, _ in ranges):
            return expr.product(ends[above] for ends in ranges)
        magnitude = expr.product(expr.maximum(high, -low) for low, high in ranges)
        return magnitude if above else -magnitude

    def _atom(self, atom: expr.Atom, above: bool, depth: int) -> Index:
        itself = expr.from_terms({(atom,): 1})
        if self.step_of(itself) <= EXACT:
            return itself
        if isinstance(atom, expr.Var):
            return self._variable(atom, above, depth)
        left = self._bound(atom.left, above, depth)
        if atom.function != "floordiv":
            choose = expr.minimum if atom.function == "min" else expr.maximum
            return choose(left, self._bound(atom.right, above, depth))
        if self.step_of(atom.right) <= EXACT:
            return left // atom.right
        return expr.maximum(left, 0) if above else expr.minimum(left, 0)

    def _variable(self, variable: expr.Var, above: bool, depth: int) -> Index:
        if above and variable.end is not None:
            return variable.end - 1
        if not above and variable.low is not None:
            return variable.low
        source, axis = self._shapes.source(variable)
        match op := source.op if axis is None else None:
            case arith.SelectOp() if depth:
                sides = map(self._shapes.index, (op.if_true, op.if_false))
                a, b = (self._bound(side, above, depth - 1) for side in sides)
                return expr.maximum(a, b) if above else expr.minimum(a, b)
            case arith.IndexCastUIOp() if op.operands[0].type == types.i1:
                return int(above)
        itself = expr.from_terms({(variable,): 1})
        if above:
            return self._rounded_up(itself, source, axis, least=1)
        return -self._rounded_up(-itself, source, axis, least=0)

    def _rounded_up(self, index: Index, source: Value, axis: int | None, least: int) -> Index:
        if index not in self._rounded:
            step = self._step(source, axis)
            builder = Builder.after(source.op) if source.op else Builder.at_start(source.block)
            count = expr.ceildiv(index, step)
            if axis is not None and _limit(tsm.ROWS, source, axis):
                count, step = expr.maximum(index, self._rows_to_record(source, step)), 1
            steps = self._shapes.emit(builder, expr.maximum(count, least))
            # Without a barrier, the rounding would sink into the recording, behind its key.
            key = builder.emit(util.OptimizationBarrierOp([steps]))
            self._steps[key] = FIXED
            self._rounded[index] = expr.maximum(self._shapes.index(key), least) * step
        return self._rounded[index]

    def _rows_to_record(self, source: Value, rows: int) -> Index:
        """All, for a short step. A long prompt would need too large an arena for them."""
        inputs = [x for x in source.block.arguments if isinstance(x.type, ShapedType)]
        sizes = (size for x in inputs for size in self._shapes.of(x) if not isinstance(size, int))
        lengths: list[Index] = [1, *(n for n in sizes if self.step_of(n) == FIXED)]
        longest = reduce(expr.maximum, lengths)
        return expr.minimum(rows, rows * _LONGEST_STEP // longest)


def _limit(attribute: str, argument: Value, axis: int) -> int:
    function = argument.block.parent_op
    assert isinstance(function, func.FunctionLike)
    limits = function.argument_attributes(argument.index).get(attribute)
    return limits[axis] if limits else FIXED
