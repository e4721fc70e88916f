"""From symbolic integers to the arithmetic that computes them."""

from collections.abc import Callable
from functools import reduce

from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Index, Type, Value, expr, types


def emit_index(
    builder: Builder, index: Index, lookup: Callable[[str], Value], type: Type = types.index
) -> Value:
    """Emits `index`. `lookup` gives the value of a variable by its name, in the same `type`."""
    if isinstance(index, int):
        return arith.constant(builder, index, type)

    def emit(part: Index) -> Scalar:
        return Scalar(builder, emit_index(builder, part, lookup, type))

    def emit_atom(atom: expr.Atom) -> Scalar:
        if isinstance(atom, expr.Var):
            return Scalar(builder, lookup(atom.name))
        if atom.function == "floordiv":
            division = arith.DivUIOp if expr.at_most(0, atom.left) else arith.FloorDivSIOp
            # A divisor is zero only in an empty tensor, where the quotient is never used.
            return emit(atom.left).apply(division, emit(expr.maximum(atom.right, 1)))
        choice = arith.MinSIOp if atom.function == "min" else arith.MaxSIOp
        return emit(atom.left).apply(choice, emit(atom.right))

    def emit_term(monomial: expr.Monomial, coefficient: int) -> Scalar:
        factors = [emit_atom(atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(emit(coefficient))
        return reduce(Scalar.__mul__, factors)

    return reduce(Scalar.__add__, (emit_term(*term) for term in index.terms.items())).value
