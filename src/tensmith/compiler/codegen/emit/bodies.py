"""Translates the scalar body of an op into kernel code, for all lanes at once.

Whatever could trap or stray is guarded here: it fails the run, and goes on with a harmless value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensmith.compiler import ir
from tensmith.compiler.analysis.access import Element, Position, is_reduction
from tensmith.compiler.analysis.shapes import INDEX_ARITHMETIC, fold_indices
from tensmith.compiler.codegen.emit.emitter import ONE, Emitter, Lanes, vector_type
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.dialects import arith, cf, linalg, math, memref, scf, tensor
from tensmith.errors import CompileError

Datum: TypeAlias = "ir.Value | ir.Index"
"""Indices stay symbolic for as long as they can, so that addresses show their strides."""

Fetch = Callable[[Element, Lanes, ir.Value | None], ir.Value]
"""Reads an element from memory, where a guard allows."""

_SIGNED_QUOTIENTS = (arith.DivSIOp, arith.FloorDivSIOp, arith.CeilDivSIOp)


@dataclass
class Body:
    """One run of a body. A value that is the same in all lanes stays a scalar."""

    kernel: Kernel
    fetch: Fetch
    lanes: Lanes = ONE
    loops: Position = ()
    tensors: dict[ir.Value, ir.Value] = field(default_factory=dict)
    """The tensor behind each memref argument."""
    _data: dict[ir.Value, Datum] = field(default_factory=dict)

    @property
    def emitter(self) -> Emitter:
        return self.kernel.emitter

    def run(self, block: ir.Block, arguments: Sequence[Datum | None]) -> list[ir.Value]:
        """Returns the terminator's operands. An argument that is never used may be None."""
        pairs = zip(block.arguments, arguments, strict=True)
        self._data |= {argument: datum for argument, datum in pairs if datum is not None}
        for op in block.ops[:-1]:
            self._data |= zip(op.results, self._translate(op), strict=True)
        return [self.value(operand) for operand in block.terminator.operands]

    def value(self, source: ir.Value) -> ir.Value:
        datum = self._datum(source)
        return datum if isinstance(datum, ir.Value) else self.emitter.index(datum, self.lanes)

    def _index(self, source: ir.Value) -> ir.Index:
        datum = self._datum(source)
        if isinstance(datum, ir.Value):
            self._data[source] = datum = self.emitter.variable(datum)
        return datum

    def _datum(self, source: ir.Value) -> Datum:
        if source in self._data:
            return self._data[source]
        if source in self.kernel.scalars:
            return self.kernel.scalars[source]
        assert source.op is not None  # a constant of the dispatch
        return self._translate(source.op)[source.index]

    def _translate(self, op: ir.Operation) -> Sequence[Datum]:
        if isinstance(op, arith.ConstantOp):
            number = arith.constant_int(op.result) if op.result.type == ir.types.index else None
            return [self.emitter.emit(op.clone()) if number is None else number]
        if isinstance(op, arith.ElementwiseOp):
            folded = self._fold(op)
            return [self._elementwise(op) if folded is None else folded]
        if isinstance(op, linalg.IndexOp):
            return [self.loops[op.dim]]
        if isinstance(op, tensor.DimOp | memref.DimOp):
            shape = self.kernel.shapes.of(self.tensors.get(op.source, op.source))
            return [shape[ir.expr.estimate(self._index(op.axis))]]
        if isinstance(op, tensor.ExtractOp | memref.LoadOp):
            element, guard = self._checked(op, op.operands[0], op.indices)
            return [self.fetch(element, self.lanes, guard)]
        if isinstance(op, memref.StoreOp):
            self._store(op)
        elif isinstance(op, cf.AssertOp):
            self.kernel.check(self.value(op.condition), self.lanes, op, op.message)
        elif op.name.startswith("scf."):
            return self._control_flow(op)
        else:
            raise CompileError(f"{op.location}: {op.name} cannot run inside a kernel")
        return []

    def _fold(self, op: arith.ElementwiseOp) -> Datum | None:
        if isinstance(op, arith.SelectOp):
            choice = arith.constant_int(self.value(op.condition))
            return None if choice is None else self._datum(op.if_true if choice else op.if_false)
        if op.operands[0].type != ir.types.index:
            return None
        if type(op) in INDEX_ARITHMETIC:
            return fold_indices(op, *map(self._index, op.operands))
        if isinstance(op, arith.CmpIOp) and op.predicate == "eq":
            difference = self._index(op.lhs) - self._index(op.rhs)
            if isinstance(difference, int):
                return self.emitter.constant(difference == 0, ir.types.i1)
        return None

    def _elementwise(self, op: arith.ElementwiseOp) -> ir.Value:
        if parts := _product_and_total(op):
            return self.emitter.emit(math.FmaOp(*self._alike(parts)))
        operands = self._alike(op.operands)
        if isinstance(op, arith.DivisionOp) and (arith.constant_int(op.rhs) or 0) <= 0:
            operands[1] = self._safe_divisor(op, *operands)
        result = ir.types.like(operands[0].type, op.result.type)
        return self.emitter.emit(op.create(operands, [result], op.attributes))

    def _alike(self, sources: Sequence[ir.Value]) -> list[ir.Value]:
        return self.emitter.alike([self.value(source) for source in sources], self.lanes)

    def _safe_divisor(
        self, op: arith.DivisionOp, dividend: ir.Value, divisor: ir.Value
    ) -> ir.Value:
        a, b = self.emitter.scalar(dividend), self.emitter.scalar(divisor)
        safe = b.differs(0)
        self.kernel.check(safe.value, self.lanes, op, "integer division by zero")
        if isinstance(op, (*_SIGNED_QUOTIENTS, arith.RemSIOp)):
            width = ir.types.bit_width(a.element)
            fits = a.differs(-(1 << (width - 1))) | b.differs(-1)
            if not isinstance(op, arith.RemSIOp):  # whose result is 0, as it is for a divisor of 1
                self.kernel.check(fits.value, self.lanes, op, "integer division overflows")
            safe &= fits
        return safe.select(b, 1).value

    def _checked(
        self, op: ir.Operation, source: ir.Value, indices: Sequence[ir.Value]
    ) -> tuple[Element, ir.Value | None]:
        element = Element(self.tensors.get(source, source), tuple(map(self._index, indices)))
        guard = in_range(self.kernel, element, self.lanes)
        if guard is not None:
            self.kernel.check(guard, self.lanes, op, "an index is out of range")
        return element, guard

    def _store(self, op: memref.StoreOp) -> None:
        element, guard = self._checked(op, op.memref, op.indices)
        value, array = self.value(op.value), self.kernel.arrays[element.tensor]
        self.kernel.memory.store(value, array, element.position, self.lanes, guard)

    def _control_flow(self, op: ir.Operation) -> list[ir.Value]:
        """All lanes take the same path, which the schedule has made sure of."""
        e, regions = self.emitter, [ir.Region() for _ in op.regions]
        operands = [self.value(operand) for operand in op.operands]
        if isinstance(op, scf.ForOp):
            operands[3:] = self._spread(operands[3:])
        results = [vector_type(result.type, self.lanes) for result in op.results]
        copy = e.insert(op.create(operands, results, op.attributes, regions))
        for region, new_region in zip(op.regions, regions, strict=True):
            for block in region.blocks:
                taken = [argument.type for argument in block.arguments]
                if isinstance(op, scf.ForOp):
                    taken[1:] = results
                with e.region(new_region.append(ir.Block(taken))) as arguments:
                    e.insert(block.terminator.create(self._spread(self.run(block, arguments))))
        return copy.results

    def _spread(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        return [self.emitter.spread(value, self.lanes) for value in values]


def _product_and_total(op: ir.Operation) -> list[ir.Value] | None:
    """Only a reduction's steps are fused: elsewhere `x * s - max(x * s)` must give exactly 0."""
    if isinstance(op, arith.AddFOp) and is_reduction(op.parent_op):
        for term, total in (op.operands, op.operands[::-1]):
            if isinstance(term.op, arith.MulFOp) and total is op.block.arguments[-1]:
                return [*term.op.operands, total]
    return None


def in_range(kernel: Kernel, element: Element, lanes: Lanes) -> ir.Value | None:
    """Whether the element's position lies inside its tensor; None if it is sure to."""
    e = kernel.emitter
    axes = zip(element.position, kernel.shapes.of(element.tensor), strict=True)
    tests = [
        e.less(i, size, lanes, unsigned=True) for i, size in axes if not ir.expr.within(i, size)
    ]
    return e.all_of(sorted(tests, key=lambda test: isinstance(test.type, ir.VectorType)), lanes)
