"""Reads `(d0, d1)[s0] -> (d0 + s0, d1 floordiv 2)`."""

import operator
from collections.abc import Callable

from tensmith.compiler.ir import expr
from tensmith.compiler.ir.attributes import AffineMap, dim, symbol
from tensmith.compiler.ir.expr import Index
from tensmith.compiler.ir.text.scanner import IDENTIFIER, Scanner

# Polynomials can grow exponentially in the length of their text.
_MAX_TERMS = 256
_MAX_DEPTH = 8
_MAX_DEGREE = 8

Binary = Callable[[Index, Index], Index]

_SUMS: dict[str, Binary] = {"+": operator.add, "-": operator.sub}
_DIVISIONS: dict[str, Binary] = {
    "floordiv": operator.floordiv,
    "ceildiv": expr.ceildiv,
    "mod": operator.mod,
}
_PRODUCTS: dict[str, Binary] = {"*": operator.mul, **_DIVISIONS}
_CALLS: dict[str, Binary] = {"min": expr.minimum, "max": expr.maximum}


def parse_affine_map(scanner: Scanner) -> AffineMap:
    start = scanner.position
    dims = scanner.enclosed("(", scanner.identifier, ")")
    symbols = scanner.enclosed("[", scanner.identifier, "]") if scanner.at("[") else []
    names: dict[str, Index] = {name: dim(n) for n, name in enumerate(dims)}
    names |= {name: symbol(n) for n, name in enumerate(symbols)}
    if len(names) < len(dims) + len(symbols):
        raise scanner.error("the map declares a name twice", start)
    scanner.expect("->")
    results = scanner.enclosed("(", _Expressions(scanner, names).sum, ")")
    return AffineMap(len(dims), tuple(results), len(symbols))


class _Expressions:
    def __init__(self, scanner: Scanner, names: dict[str, Index]) -> None:
        self.scanner = scanner
        self.names = names

    def sum(self) -> Index:
        return self._chain(_SUMS, lambda: self._chain(_PRODUCTS, self._factor))

    def _chain(self, operators: dict[str, Binary], operand: Callable[[], Index]) -> Index:
        left = operand()
        while token := next(filter(self.scanner.accept, operators), None):
            start = self.scanner.position
            right = operand()
            if token in _DIVISIONS and isinstance(right, int) and right <= 0:
                raise self.scanner.error("a divisor must be positive", start)
            left = self._bounded(operators[token](left, right))
        return left

    def _factor(self) -> Index:
        scanner = self.scanner
        if word := scanner.match(IDENTIFIER):
            if word[0] in self.names:
                return self.names[word[0]]
            if word[0] not in _CALLS:
                raise scanner.error(f"the map does not declare '{word[0]}'", word.start())
            with scanner.nested():
                arguments = scanner.enclosed("(", self.sum, ")")
            if len(arguments) != 2:
                raise scanner.error(f"'{word[0]}' takes two arguments", word.start())
            return self._bounded(_CALLS[word[0]](*arguments))
        with scanner.nested():
            if scanner.accept("-"):
                return -self._factor()
            if not scanner.accept("("):
                return scanner.integer()
            inner = self.sum()
            scanner.expect(")")
            return inner

    def _bounded(self, index: Index) -> Index:
        terms = expr.terms_of(index)
        if (
            len(terms) > _MAX_TERMS
            or any(abs(coefficient) >= 2**63 for coefficient in terms.values())
            or any(len(monomial) > _MAX_DEGREE for monomial in terms)
            or any(atom.depth > _MAX_DEPTH for monomial in terms for atom in monomial)
        ):
            raise self.scanner.error("the affine expression is too large")
        return index
