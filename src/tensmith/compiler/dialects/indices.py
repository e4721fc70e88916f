"""From symbolic integers to the arithmetic that computes them."""

from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from typing import Any, cast

from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.scalar import Binary
from tensmith.compiler.ir import Builder, Index, Type, Value, expr, types


def emit_index(
    builder: Builder,
    index: Index,
    lookup: Callable[[str], Value],
    type: Type = types.index,
    known: dict[Hashable, Any] | None = None,
) -> Value:
    """Emits `index`. `lookup` gives the value of a variable by its name, in the same `type`.

    Parts that are `known` are not emitted again, and the new ones are added there.
    """
    known = {} if known is None else known

    def emit(part: Index) -> Value:
        if (part, type) not in known:
            known[part, type] = emit_anew(part)
        return cast(Value, known[part, type])

    def emit_anew(part: Index) -> Value:
        if isinstance(part, int):
            return arith.constant(builder, part, type)
        if part.atom is not None:
            return emit_atom(part.atom)
        return combine(arith.AddIOp, (emit_term(*term) for term in part.terms.items()))

    def emit_atom(atom: expr.Atom) -> Value:
        if isinstance(atom, expr.Var):
            return lookup(atom.name)
        if atom.function == "floordiv":
            division = arith.DivUIOp if expr.at_most(0, atom.left) else arith.FloorDivSIOp
            # A divisor is zero only in an empty tensor, where the quotient is never used.
            return builder.emit(division(emit(atom.left), emit(expr.maximum(atom.right, 1))))
        choice = arith.MinSIOp if atom.function == "min" else arith.MaxSIOp
        return builder.emit(choice(emit(atom.left), emit(atom.right)))

    def emit_term(monomial: expr.Monomial, coefficient: int) -> Value:
        factors = [emit(expr.alone(atom)) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(emit(coefficient))
        return combine(arith.MulIOp, factors)

    def combine(kind: Binary, values: Iterable[Value]) -> Value:
        return reduce(lambda a, b: builder.emit(kind(a, b)), values)

    return emit(index)
