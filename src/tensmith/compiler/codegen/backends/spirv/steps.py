"""Estimates what one thread of a kernel runs, so that the driver can keep submissions short."""

from collections.abc import Iterable
from math import ceil
from typing import TypeAlias

from tensmith.compiler.codegen.backends.spirv.buffers import Shared
from tensmith.compiler.codegen.backends.spirv.emulation import uses_f64
from tensmith.compiler.codegen.backends.spirv.function import Function
from tensmith.compiler.dialects import arith, gpu, scf, tsm
from tensmith.compiler.ir import Block, MemRefType, Operation, Value, types
from tensmith.formats.spirv import Steps

Polynomial: TypeAlias = dict[tuple[Value, ...], float]
"""The factor of each product of the kernel's constants and parameters."""

_UNKNOWN = 64  # the trips of a loop that depends on data
_MEMORY = 16  # the steps that an element from the device's memory is worth
_MATRIX_PRODUCT = 32
_NATIVE_F64, _EMULATED_F64 = 16, 128


def count_steps(f: Function) -> tuple[Steps, ...]:
    """`f` must have been printed."""
    arguments = f.kernel.body.arguments
    constants = [value for value in arguments if not isinstance(value.type, MemRefType)]
    return tuple(
        Steps(
            min(ceil(factor), 2**63),
            tuple(constants.index(x) for x in values if x.op is None),
            tuple(constants.index(x.op.operands[0]) for x in values if x.op is not None),
        )
        for values, factor in _Counter(f).steps(f.kernel.body).items()
    )


class _Counter:
    def __init__(self, f: Function) -> None:
        self._f = f
        self._known: dict[Value, Polynomial | None] = {}

    def steps(self, block: Block) -> Polynomial:
        """Both sides of a branch count, since the threads of a subgroup wait for one another."""
        parts: list[Polynomial] = [{(): 1 + sum(map(self._weight, block))}]
        for op in (op for op in block if op.regions):
            inside = _sum(self.steps(inner) for region in op.regions for inner in region.blocks)
            parts.append(_product(inside, self._trips(op)))
        return _sum(parts)

    def _trips(self, op: Operation) -> Polynomial:
        if isinstance(op, scf.IfOp):
            return {(): 1}
        most = self._most(op.upper) if isinstance(op, scf.ForOp) else None
        return {(): _UNKNOWN} if most is None else most

    def _weight(self, op: Operation) -> int:
        if isinstance(op, gpu.MatrixProductOp):
            return _MATRIX_PRODUCT
        lanes = max((len(self._f.terms[x]) for x in (*op.operands, *op.results)), default=1)
        if buffers := [self._f.buffers[x] for x in op.operands if x in self._f.buffers]:
            return lanes if isinstance(buffers[0], Shared) else lanes * _MEMORY
        if not isinstance(op, arith.ElementwiseOp):
            return 0
        f64 = _NATIVE_F64 if types.f64 in self._f.floats else _EMULATED_F64
        return lanes * f64 if uses_f64(op) else lanes

    def _most(self, value: Value) -> Polynomial | None:
        """About the most that an index can be, if its variables are not negative."""
        if value not in self._known:
            self._known[value] = self._bound(value)
        return self._known[value]

    def _bound(self, value: Value) -> Polynomial | None:
        op, owner = value.op, value.block.parent_op
        if (number := arith.constant_int(value)) is not None:
            return {(): number} if number > 0 else {}
        if isinstance(op, tsm.ParameterOp) or (op is None and owner is self._f.kernel):
            return {(value,): 1} if value.type == types.index else None
        if op is None:
            is_counter = isinstance(owner, scf.ForOp) and value is owner.induction
            return self._most(owner.operands[1]) if is_counter and owner else None
        if not isinstance(op, arith.ElementwiseOp):
            return None
        bounds = [*map(self._most, op.operands[isinstance(op, arith.SelectOp) :])]
        known = [bound for bound in bounds if bound is not None]
        match op:
            case arith.MinSIOp() | arith.MinUIOp():
                return min(known, key=_growth, default=None)
            case arith.RemUIOp() | arith.RemSIOp():
                return bounds[1]
            case arith.DivUIOp() | arith.DivSIOp() if bounds[0] is not None:
                return _product(bounds[0], {(): 1 / max(arith.constant_int(op.rhs) or 1, 1)})
            case arith.SubIOp() | arith.CastOp():
                return bounds[0]
            case arith.MulIOp() if {} in known:
                return {}
            case arith.MulIOp() if len(known) == 2:
                return _product(*known)
            case arith.AddIOp() | arith.MaxSIOp() | arith.SelectOp() if known:
                return _sum(known)
        return None


def _growth(polynomial: Polynomial) -> tuple[int, float]:
    return max(map(len, polynomial), default=0), sum(polynomial.values())


def _sum(polynomials: Iterable[Polynomial]) -> Polynomial:
    total: Polynomial = {}
    for polynomial in polynomials:
        for values, factor in polynomial.items():
            total[values] = total.get(values, 0) + factor
    return total


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    return _sum(
        {tuple(sorted((*left, *right), key=_number)): a * b}
        for left, a in first.items()
        for right, b in second.items()
    )


def _number(variable: Value) -> int:
    return (variable.op.operands[0] if variable.op else variable).index
