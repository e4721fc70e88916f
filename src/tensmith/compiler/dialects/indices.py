"""From symbolic integers to the arithmetic that computes them."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import reduce

from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.scalar import Binary
from tensmith.compiler.ir import Builder, Index, Type, Value, expr, types


def emit_index(
    builder: Builder,
    index: Index,
    lookup: Callable[[str], Value],
    type: Type = types.index,
    known: dict[Hashable, Value] | None = None,
) -> Value:
    """Emits `index`. `lookup` gives the value of a variable by its name, in the same `type`.

    Parts that are `known` are not emitted again, and the new ones are added there.
    """
    return _Speller(builder, lookup, type, {} if known is None else known).emit(index)


@dataclass
class _Speller:
    builder: Builder
    lookup: Callable[[str], Value]
    type: Type
    known: dict[Hashable, Value]

    def emit(self, index: Index) -> Value:
        if (key := (index, self.type)) not in self.known:
            self.known[key] = self._emit_anew(index)
        return self.known[key]

    def _emit_anew(self, index: Index) -> Value:
        if isinstance(index, int):
            return arith.constant(self.builder, index, self.type)
        if index.atom is not None:
            return self._atom(index.atom)
        return self._combine(arith.AddIOp, (self._term(*term) for term in index.terms.items()))

    def _atom(self, atom: expr.Atom) -> Value:
        if isinstance(atom, expr.Var):
            return self.lookup(atom.name)
        if atom.function == "floordiv":
            division = arith.DivUIOp if expr.at_most(0, atom.left) else arith.FloorDivSIOp
            # A divisor is zero only in an empty tensor, where the quotient is never used.
            sides = atom.left, expr.maximum(atom.right, 1)
            return self._combine(division, map(self.emit, sides))
        choice = arith.MinSIOp if atom.function == "min" else arith.MaxSIOp
        return self._combine(choice, map(self.emit, (atom.left, atom.right)))

    def _term(self, monomial: expr.Monomial, coefficient: int) -> Value:
        factors = [self.emit(expr.alone(atom)) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(self.emit(coefficient))
        return self._combine(arith.MulIOp, factors)

    def _combine(self, kind: Binary, values: Iterable[Value]) -> Value:
        return reduce(lambda a, b: self.builder.emit(kind(a, b)), values)
