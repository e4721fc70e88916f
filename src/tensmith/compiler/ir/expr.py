"""Symbolic integers: the one algebra behind shapes, indexing maps, addresses and arena sizes.

An `Index` is a plain `int` or an `Expr`, a canonical polynomial over atoms. A remainder is spelled
`a - b * (a // b)`, so splitting an index and joining it again cancels by arithmetic alone.
Variables carry their ranges, and these decide the rest: `(4 * i + j) // 4` is `i` when `j < 4`.
Divisors are taken to be positive.

Equal expressions are one object, so a sum, a product or a proof is worked out only once.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias, cast

from tensmith.compiler.ir.interning import Interned, intern

Index: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"

_PROOF_DEPTH = 12
_SHALLOW = 2  # claims about atoms this deep are quicker to search than to try out
_TRIALS = 6
_MOST_MENTIONS = 12

_remembered = lru_cache(maxsize=1 << 15, typed=True)


@dataclass(frozen=True, eq=False)
class Var(Interned):
    """An unknown in `[low, end)`; `None` leaves that side open."""

    name: str
    low: int | None = None
    end: Index | None = None
    depth: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + _depth(self.end or 0))

    @property
    def variables(self) -> tuple[Var, ...]:
        return (self,)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Apply(Interned):
    """An operation that no polynomial expresses."""

    function: Literal["floordiv", "min", "max"]
    left: Index
    right: Index
    depth: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max(_depth(self.left), _depth(self.right)))

    @property
    def variables(self) -> tuple[Var, ...]:
        return variables(self.left) + variables(self.right)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        if self.function == "floordiv":
            return f"({_bracket(self.left)} floordiv {_bracket(self.right)})"
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Var | Apply


class Expr:
    """A polynomial that is not constant. Only `from_terms` makes one."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        """In an order that is the same in every process, with the constant last."""
        [(first, coefficient), *others] = terms.items()
        self.atom = first[0] if coefficient == 1 and len(first) == 1 and not others else None
        """The atom that it is, if it is nothing else."""

    def __reduce__(self) -> tuple[Any, ...]:
        return from_terms, (self.terms,)

    @cached_property
    def variables(self) -> tuple[Var, ...]:
        return tuple(v for monomial in self.terms for atom in monomial for v in atom.variables)

    def __add__(self, other: Index) -> Index:
        return self if other == 0 else _add(self, other)

    def __mul__(self, other: Index) -> Index:
        return self if other == 1 else _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return _multiply(self, -1)

    def __sub__(self, other: Index) -> Index:
        return self if other == 0 else _add(self, -other)

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return _floordiv(other, self)

    def __mod__(self, other: Index) -> Index:
        return _remainder(self, other)

    def __rmod__(self, other: Index) -> Index:
        return _remainder(other, self)

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        text = ""
        for monomial, coefficient in self.terms.items():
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
    return alone(Var(name, low, end))


@_remembered
def alone(atom: Atom) -> Expr:
    """The expression that is just this atom."""
    return cast(Expr, from_terms({(atom,): 1}))


@_remembered
def counter(name: str, end: Index) -> Index:
    """A loop variable in `[0, end)`."""
    return 0 if end == 1 else var(name, 0, end)


def as_var(index: Index) -> Var | None:
    """The variable that `index` is, if it is nothing else."""
    atom = index.atom if isinstance(index, Expr) else None
    return atom if isinstance(atom, Var) else None


def terms_of(index: Index) -> Mapping[Monomial, int]:
    if isinstance(index, Expr):
        return index.terms
    return {(): int(index)} if index else {}


def from_terms(terms: Mapping[Monomial, int]) -> Index:
    kept = [(monomial, int(c)) for monomial, c in terms.items() if c]
    return _polynomial(frozenset(kept))


@_remembered
def addends(index: Index) -> tuple[Index, ...]:
    """Each term by itself."""
    return tuple(from_terms({monomial: c}) for monomial, c in terms_of(index).items())


def product(factors: Iterable[Index]) -> Index:
    result: Index = 1
    for factor in factors:
        result = result * factor
    return result


def total(parts: Iterable[Index]) -> Index:
    result: Index = 0
    for part in parts:
        result = result + part
    return result


def ceildiv(a: Index, b: Index) -> Index:
    return (a + b - 1) // b


@_remembered
def minimum(a: Index, b: Index) -> Index:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else _apply("min", *sorted((a, b), key=str))


@_remembered
def maximum(a: Index, b: Index) -> Index:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else _apply("max", *sorted((a, b), key=str))


@_remembered
def at_most(a: Index, b: Index) -> bool:
    """Whether `a <= b` is proved for all values of the variables. False means "not known"."""
    return _nonnegative(b - a, _PROOF_DEPTH)


def within(index: Index, end: Index) -> bool:
    """Whether `0 <= index < end` is proved."""
    return at_most(0, index) and at_most(index + 1, end)


def variables(index: Index) -> tuple[Var, ...]:
    """Every occurrence of a variable in `index`."""
    return index.variables if isinstance(index, Expr) else ()


def depends_on(index: Index, variable: Index) -> bool:
    return as_var(variable) in variables(index)


def substitute(index: Index, values: Mapping[str, Index]) -> Index:
    """Replaces variables by name, and simplifies with what is known of their replacements."""
    if isinstance(index, int):
        return index
    if isinstance(index.atom, Var):
        return values.get(index.atom.name, index)
    return _substitute(index, *[values.get(variable.name) for variable in index.variables])


@_remembered
def _substitute(index: Expr, *replacements: Index | None) -> Index:
    pairs = zip(index.variables, replacements, strict=True)
    values = {variable.name: new for variable, new in pairs if new is not None}

    def replace(atom: Atom) -> Index:
        if isinstance(atom, Var):
            return values[atom.name] if atom.name in values else alone(atom)
        left, right = substitute(atom.left, values), substitute(atom.right, values)
        return _FUNCTIONS[atom.function](left, right)

    return total(product(map(replace, monomial)) * c for monomial, c in index.terms.items())


@_remembered
def is_small(index: Index) -> bool:
    """Whether it is worth going on with symbolically: repeated squaring, say, soon is not."""
    terms = terms_of(index)
    if len(terms) > 32 or _depth(index) > 8 or max(map(len, terms), default=0) > 8:
        return False
    # Padding to a multiple mentions a size several times, so layers of it grow exponentially.
    return all(len(atom.variables) <= _MOST_MENTIONS for monomial in terms for atom in monomial)


@_remembered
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


@_remembered
def stride_of(index: Index, variable: Index) -> Index | None:
    """The `s` for which `index = rest + s * variable`, or None if `index` is not linear in it."""
    atom = as_var(variable)
    if atom is None:
        return 0
    stride, rest = _isolate(index, atom)
    return None if depends_on(stride, variable) or depends_on(rest, variable) else stride


def _bracket(index: Index) -> str:
    return str(index) if isinstance(index, int) or index.atom else f"({index})"


def _depth(index: Index) -> int:
    return max((atom.depth for monomial in terms_of(index) for atom in monomial), default=0)


@_remembered
def _polynomial(terms: frozenset[tuple[Monomial, int]]) -> Index:
    if not any(monomial for monomial, _ in terms):
        return sum(c for _, c in terms)
    ordered = sorted(terms, key=lambda term: (not term[0], [*map(str, term[0])]))
    return intern(terms, Expr(dict(ordered)))


def _apply(function: Literal["floordiv", "min", "max"], left: Index, right: Index) -> Expr:
    return alone(Apply(function, left, right))


@_remembered
def _add(a: Expr, b: Index) -> Index:
    terms = dict(a.terms)
    for monomial, coefficient in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + coefficient
    return from_terms(terms)


@_remembered
def _multiply(a: Expr, b: Index) -> Index:
    if not isinstance(b, Expr):
        return from_terms({monomial: c * b for monomial, c in a.terms.items()})
    terms: dict[Monomial, int] = {}
    for left, c in a.terms.items():
        for right, d in b.terms.items():
            monomial = tuple(sorted(left + right, key=str))
            terms[monomial] = terms.get(monomial, 0) + c * d
    return from_terms(terms)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def _isolate(index: Index, atom: Atom) -> tuple[Index, Index]:
    """Splits `index` into `coefficient * atom + rest`."""
    return _divide(index, alone(atom))


@_remembered
def _divide(a: Index, b: Index) -> tuple[Index, Index]:
    """Splits `a` into `quotient * b + rest`, moving only terms that `b` divides exactly."""
    lead, lead_coefficient = max(terms_of(b).items(), key=lambda term: len(term[0]))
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
    for monomial, c in terms_of(a).items():
        shared = tuple(atom for atom in dict.fromkeys(divisor) if atom in monomial)
        factor = from_terms({shared: math.gcd(c, divisor_coefficient)})
        if monomial and factor not in (1, b, *factors):
            factors.append(factor)
    return factors


@_remembered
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
    inner = rest.atom if isinstance(rest, Expr) else None
    if isinstance(inner, Apply) and inner.function == "floordiv":
        return quotient + inner.left // (inner.right * b)
    return quotient + _apply("floordiv", rest, b)


@_remembered
def _remainder(a: Index, b: Index) -> Index:
    return a - b * _floordiv(a, b)


_FUNCTIONS: dict[str, Callable[[Index, Index], Index]] = {
    "floordiv": _floordiv,
    "min": minimum,
    "max": maximum,
}


@_remembered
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


@_remembered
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
