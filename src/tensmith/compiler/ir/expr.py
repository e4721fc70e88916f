"""Symbolic integers: the one algebra behind shapes, indexing maps, addresses and arena sizes.

An `Index` is a plain `int` or an `Expr`, a canonical polynomial over atoms. A remainder is spelled
`a - b * (a // b)`, so splitting an index and joining it again cancels by arithmetic alone.
Variables carry their ranges, and these decide the rest: `(4 * i + j) // 4` is `i` when `j < 4`.
Divisors are taken to be positive.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, TypeAlias

Index: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"

_PROOF_DEPTH = 12
_SHALLOW = 2  # claims about atoms this deep are quicker to search than to try out
_TRIALS = 6
_MOST_MENTIONS = 12


@dataclass(frozen=True, slots=True)
class Var:
    """An unknown in `[low, end)`; `None` leaves that side open."""

    name: str
    low: int | None = None
    end: Index | None = None
    depth: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + _depth(self.end or 0))

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Apply:
    """An operation that no polynomial expresses."""

    function: Literal["floordiv", "min", "max"]
    left: Index
    right: Index
    depth: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max(_depth(self.left), _depth(self.right)))

    def __str__(self) -> str:
        if self.function == "floordiv":
            return f"({_bracket(self.left)} floordiv {_bracket(self.right)})"
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Var | Apply


class Expr:
    """A polynomial that is not constant. Equal polynomials compare equal."""

    __slots__ = ("_hash", "_text", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._text = ""  # kept once it is known, since terms are sorted by it

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: Index) -> Index:
        if other == 0:
            return self
        terms = dict(self.terms)
        for monomial, coefficient in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return from_terms(terms)

    def __mul__(self, other: Index) -> Index:
        if other == 1:
            return self
        if isinstance(other, int):
            return from_terms({monomial: c * other for monomial, c in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=str))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return _floordiv(other, self)

    def __mod__(self, other: Index) -> Index:
        return self - other * (self // other)

    def __rmod__(self, other: Index) -> Index:
        return other - self * (other // self)

    def __repr__(self) -> str:
        self._text = self._text or self._spell()
        return self._text

    def _spell(self) -> str:
        text = ""
        for monomial, coefficient in sorted_terms(self):
            factors = [str(atom) for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.append(str(abs(coefficient)))
            term = " * ".join(factors)
            if text:
                text += f" - {term}" if coefficient < 0 else f" + {term}"
            else:
                text = f"-{term}" if coefficient < 0 else term
        return text


def var(name: str, low: int | None = None, end: Index | None = None) -> Expr:
    return Expr({(Var(name, low, end),): 1})


def counter(name: str, end: Index) -> Index:
    """A loop variable in `[0, end)`."""
    return 0 if end == 1 else var(name, 0, end)


def as_var(index: Index) -> Var | None:
    """The variable that `index` is, if it is nothing else."""
    atom = _as_atom(index)
    return atom if isinstance(atom, Var) else None


def terms_of(index: Index) -> Mapping[Monomial, int]:
    if isinstance(index, Expr):
        return index.terms
    return {(): int(index)} if index else {}


@lru_cache(maxsize=1 << 14)
def sorted_terms(index: Index) -> tuple[tuple[Monomial, int], ...]:
    """The terms in an order that is the same in every process, with the constant last."""
    terms = terms_of(index).items()
    return tuple(sorted(terms, key=lambda term: (not term[0], [*map(str, term[0])])))


def from_terms(terms: Mapping[Monomial, int]) -> Index:
    kept = {monomial: c for monomial, c in terms.items() if c}
    return Expr(kept) if any(kept) else kept.get((), 0)


def product(factors: Iterable[Index]) -> Index:
    result: Index = 1
    for factor in factors:
        result = result * factor
    return result


def total(addends: Iterable[Index]) -> Index:
    result: Index = 0
    for addend in addends:
        result = result + addend
    return result


def ceildiv(a: Index, b: Index) -> Index:
    return (a + b - 1) // b


def minimum(a: Index, b: Index) -> Index:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else _apply("min", *sorted((a, b), key=str))


def maximum(a: Index, b: Index) -> Index:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else _apply("max", *sorted((a, b), key=str))


def at_most(a: Index, b: Index) -> bool:
    """Whether `a <= b` is proved for all values of the variables. False means "not known"."""
    return _nonnegative(b - a, _PROOF_DEPTH)


def within(index: Index, end: Index) -> bool:
    """Whether `0 <= index < end` is proved."""
    return at_most(0, index) and at_most(index + 1, end)


def variables(index: Index) -> Iterator[Var]:
    """Every occurrence of a variable in `index`."""
    for monomial, _ in sorted_terms(index):
        for atom in monomial:
            if isinstance(atom, Var):
                yield atom
            else:
                yield from variables(atom.left)
                yield from variables(atom.right)


def depends_on(index: Index, variable: Index) -> bool:
    return isinstance(variable, Expr) and any(v == as_var(variable) for v in variables(index))


def substitute(index: Index, values: Mapping[str, Index]) -> Index:
    """Replaces variables by name, and simplifies with what is known of their replacements."""
    if isinstance(index, int):
        return index
    if (variable := as_var(index)) is not None:
        return values.get(variable.name, index)

    def replace(atom: Atom) -> Index:
        if isinstance(atom, Var):
            return values[atom.name] if atom.name in values else Expr({(atom,): 1})
        left, right = substitute(atom.left, values), substitute(atom.right, values)
        return _FUNCTIONS[atom.function](left, right)

    return total(product(map(replace, monomial)) * c for monomial, c in index.terms.items())


def is_small(index: Index) -> bool:
    """Whether it is worth going on with symbolically: repeated squaring, say, soon is not."""
    terms = terms_of(index)
    if len(terms) > 32 or _depth(index) > 8 or max(map(len, terms), default=0) > 8:
        return False
    # Padding to a multiple mentions a size several times, so layers of it grow exponentially.
    return all(_mentions(atom) <= _MOST_MENTIONS for monomial in terms for atom in monomial)


@lru_cache(maxsize=1 << 14)
def _mentions(atom: Atom) -> int:
    return sum(1 for _ in variables(Expr({(atom,): 1})))


def estimate(index: Index, unknown: int | None = None) -> int:
    """A typical value, for choices that affect only speed: every variable counts as `unknown`.

    That is 128 by default, or more where that would leave next to nothing, as of strided audio.
    """
    for guess in (128, 2048, 32768) if unknown is None else (unknown,):
        number = substitute(index, {variable.name: guess for variable in variables(index)})
        if isinstance(number, int) and abs(number) > 2:
            break
    assert isinstance(number, int)
    return number


def linearize(position: Iterable[Index], shape: Iterable[Index]) -> Index:
    """The row-major number of an element."""
    number: Index = 0
    for index, size in zip(position, shape, strict=True):
        number = number * size + index
    return number


def delinearize(number: Index, shape: Sequence[Index]) -> tuple[Index, ...]:
    """The position of the element with this row-major number."""
    position: list[Index] = []
    for axis in reversed(range(len(shape))):
        if shape[axis] in (0, 1):
            position.append(0)
        elif all(size == 1 for size in shape[:axis]):
            position.append(number)
        else:
            position.append(number % shape[axis])
            number = number // shape[axis]
    return tuple(reversed(position))


def stride_of(index: Index, variable: Index) -> Index | None:
    """The `s` for which `index = rest + s * variable`, or None if `index` is not linear in it."""
    atom = as_var(variable)
    if atom is None:
        return 0
    stride, rest = _isolate(index, atom)
    return None if depends_on(stride, variable) or depends_on(rest, variable) else stride


def _bracket(index: Index) -> str:
    return str(index) if isinstance(index, int) or _as_atom(index) else f"({index})"


def _depth(index: Index) -> int:
    return max((atom.depth for monomial in terms_of(index) for atom in monomial), default=0)


def _as_atom(index: Index) -> Atom | None:
    if isinstance(index, Expr) and len(index.terms) == 1:
        [(monomial, coefficient)] = index.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def _apply(function: Literal["floordiv", "min", "max"], left: Index, right: Index) -> Expr:
    return Expr({(Apply(function, left, right),): 1})


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def _isolate(index: Index, atom: Atom) -> tuple[Index, Index]:
    """Splits `index` into `coefficient * atom + rest`."""
    return _divide(index, Expr({(atom,): 1}))


def _divide(a: Index, b: Index) -> tuple[Index, Index]:
    """Splits `a` into `quotient * b + rest`, moving only terms that `b` divides exactly."""
    lead, lead_coefficient = max(sorted_terms(b), key=lambda term: len(term[0]))
    quotient: Index = 0
    while True:
        terms = terms_of(a)
        divisible = {
            remaining: c // lead_coefficient
            for monomial, c in terms.items()
            if c % lead_coefficient == 0 and (remaining := _without(monomial, lead)) is not None
        }
        part = from_terms(divisible)
        rest = a - part * b
        if len(terms_of(rest)) >= len(terms):
            return quotient, a
        quotient, a = quotient + part, rest


def _shared_factors(a: Index, b: Index) -> list[Index]:
    """The proper factors of a one-term `b` that some term of `a` has too."""
    if len(terms_of(b)) != 1:
        return []
    [(divisor, divisor_coefficient)] = terms_of(b).items()
    factors: list[Index] = []
    for monomial, c in sorted_terms(a):
        shared = tuple(atom for atom in dict.fromkeys(divisor) if atom in monomial)
        factor = from_terms({shared: math.gcd(c, divisor_coefficient)})
        if monomial and factor not in (1, b, *factors):
            factors.append(factor)
    return factors


@lru_cache(maxsize=1 << 14)
def _floordiv(a: Index, b: Index) -> Index:
    if isinstance(b, int):
        if b == 0:  # only in an empty tensor, where the quotient is never used
            return a
        if isinstance(a, int):
            return a // b
        if b < 0:
            return _floordiv(-a, -b)
    quotient, rest = _divide(a, b)
    if isinstance(b, int):
        carry = terms_of(rest).get((), 0) // b
        quotient, rest = quotient + carry, rest - carry * b
    if rest == 0 or within(rest, b):
        return quotient
    for factor in _shared_factors(rest, b):
        high, low = _divide(rest, factor)
        if low == 0 or within(low, factor):
            return quotient + high // _divide(b, factor)[0]
    inner = _as_atom(rest)
    if isinstance(inner, Apply) and inner.function == "floordiv":
        return quotient + inner.left // (inner.right * b)
    return quotient + _apply("floordiv", rest, b)


_FUNCTIONS: dict[str, Callable[[Index, Index], Index]] = {
    "floordiv": _floordiv,
    "min": minimum,
    "max": maximum,
}


@lru_cache(maxsize=1 << 16)
def _nonnegative(index: Index, depth: int) -> bool:
    """Proves `index >= 0` by replacing one atom after another with its worst-case bound."""
    if isinstance(index, int):
        return index >= 0
    if depth == 0:
        return False

    def holds(claim: Index) -> bool:
        return _nonnegative(claim, depth - 1)

    # The deepest atom goes first, since its bounds mention only shallower ones.
    atom = max((a for monomial in index.terms for a in monomial), key=lambda a: (a.depth, str(a)))
    if atom.depth > _SHALLOW and _has_counterexample(index):
        return False
    c, rest = _isolate(index, atom)
    if isinstance(atom, Apply) and atom.function != "floordiv":
        cases = (holds(c * side + rest) for side in (atom.left, atom.right))
        one_is_enough = holds(c if atom.function == "max" else -c)
        return any(cases) if one_is_enough else all(cases)
    rising = holds(c)
    if not rising and not holds(-c):
        return False
    if isinstance(atom, Var):
        highest = None if atom.end is None else atom.end - 1
        bound = atom.low if rising else highest
        return bound is not None and holds(c * bound + rest)
    a, b = atom.left, atom.right
    if rising and holds(a) and holds(rest):
        return True
    # b * (a // b) lies in [a - b + 1, a]; the claim is scaled by b to use that.
    scaled = a - b + 1 if rising else a
    whole, remainder = _divide(c, b)
    if remainder == 0 and holds(whole * scaled + rest):
        return True
    return holds(c * scaled + b * rest + b - 1)


def _has_counterexample(claim: Index) -> bool:
    """The search for a proof that does not exist is exponential, so a few points are tried."""
    values = (_value(claim, trial) for trial in range(_TRIALS))
    return any(value is not None and value < 0 for value in values)


def _value(index: Index, trial: int) -> int | None:
    """At one point within the ranges, or None where that is no valid point."""
    result = 0
    for monomial, term in terms_of(index).items():
        for atom in monomial:
            if (factor := _atom_value(atom, trial)) is None:
                return None
            term *= factor
        result += term
    return result


@lru_cache(maxsize=1 << 16)
def _atom_value(atom: Atom, trial: int) -> int | None:
    if isinstance(atom, Apply):
        a, b = _value(atom.left, trial), _value(atom.right, trial)
        if a is None or b is None or (atom.function == "floordiv" and b <= 0):
            return None
        value = _FUNCTIONS[atom.function](a, b)
        assert isinstance(value, int)
        return value
    low = -1000 if atom.low is None else atom.low
    if atom.end is None:
        return low + zlib.crc32(f"{trial}{atom}".encode()) % (1 << 4 * trial)
    end = _value(atom.end, trial)
    if end is None or end <= low:
        return None
    return end - 1 if trial % 2 else low
