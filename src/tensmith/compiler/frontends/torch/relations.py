"""Finds the sizes at which the assumptions of a trace hold, and those at which they fail."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, product
from typing import Any

import sympy

from tensmith.compiler.frontends.torch.assumptions import Assumption
from tensmith.compiler.frontends.torch.examples import Sizes
from tensmith.errors import CompileError

_SEARCHED = 1024  # sizes above the traced one, for another that the trace admits


def symbol_for(name: str) -> sympy.Symbol:
    return sympy.Symbol(name, integer=True, nonnegative=True)


def _holds(relation: Any, sizes: Sizes) -> bool:
    values = {symbol_for(name): sympy.Integer(size) for name, size in sizes.items()}
    try:
        return bool(relation.xreplace(values) == sympy.true)
    except (ZeroDivisionError, AssertionError, ValueError):
        return False


def _names(relation: Any) -> list[str]:
    return sorted(symbol.name for symbol in relation.free_symbols)


def _ties_two(relation: Any) -> bool:
    return relation.func is sympy.Eq and all(side.is_Symbol for side in relation.args)


@dataclass(frozen=True)
class Relations:
    """What a trace at these `sizes` has assumed, in the names that `shapes=` gives them."""

    assumed: list[Assumption]
    sizes: Sizes
    pins: Sizes
    appended_to: set[str]
    """The lengths of caches."""

    def refuse_pinning(self, traced: Collection[sympy.Symbol]) -> None:
        for name, size in self.sizes.items():
            own = [each.relation for each in self.assumed if _names(each.relation) == [name]]
            nearby = chain(range(size + 1, size + _SEARCHED), range(size), [2 * size])
            admitted = (n for n in nearby if all(_holds(relation, {name: n}) for relation in own))
            if symbol_for(name) not in traced or next(admitted, None) is None:
                raise CompileError(
                    f"shapes lets the size {name!r} vary, but the trace fixes it at {size}, as "
                    "len(x), int(n), a Python loop, a weight of that size and a few of PyTorch's "
                    "own ops do; write x.shape[0] for len(x), or give shapes a number"
                ) from ValueError(f"the trace assumes that {name} == {size}")

    def compares_as(self, sizes: Sizes) -> bool:
        relations = (each.relation for each in self.assumed if not _ties_two(each.relation))
        return all(_holds(relation, sizes) for relation in relations if _compares(relation))

    def exceptions(self) -> Iterator[Sizes]:
        """Sizes at which an assumption fails, and another trace may not."""
        for relation, is_check in self.assumed:
            if _ties_two(relation) and not self.pins:  # Either may be broadcast.
                yield from ({**self.sizes, name: 1} for name in _names(relation))
            elif not is_check:
                yield from self._failures(relation)

    def _failures(self, relation: Any) -> Iterator[Sizes]:
        """With as few small sizes as make it fail.

        A cache may start empty. Any other size is tried at 0 only if that alone makes it fail.
        """
        tied = (tie for tie in self._ties if tie.free_symbols & relation.free_symbols)
        names = sorted({name for each in (relation, *tied) for name in _names(each)})
        found: list[Sizes] = []
        for group in chain(*(combinations(names, n) for n in (1, 2, 3))):
            for values in product((1, 0), repeat=len(group)):
                pins = dict(zip(group, values, strict=True))
                like = {n: size if n in self.appended_to else 1 for n, size in pins.items()}
                is_known = any(old.items() <= new.items() for old in found for new in (pins, like))
                is_idle = pins != like and (len(pins) > 1 or self.appended_to.intersection(names))
                sizes = None if is_known or is_idle else self._tied(pins)
                if sizes and not _holds(relation, sizes):
                    found.append(pins)
                    yield sizes

    @cached_property
    def _ties(self) -> list[Any]:
        """Equations such as `total == past + new`, even if the code only asked which is larger."""
        return [
            equation
            for relation, _ in self.assumed
            if _compares(relation)
            and (relation.func is sympy.Eq or len(relation.free_symbols) + len(self.pins) > 2)
            and _holds(equation := sympy.Eq(*relation.args), self.sizes)
        ]

    def _tied(self, pins: Sizes) -> Sizes | None:
        """These sizes, and the others moved so that the ties hold."""
        sizes = {**self.sizes, **pins}
        for tie in self._ties:
            if not _holds(tie, sizes):
                free = sorted(set(_names(tie)) - pins.keys(), key=lambda n: (-self.sizes[n], n))
                choices = (
                    {name: size}
                    for name in free
                    if (size := _solution(tie, name, sizes)) >= (name not in self.appended_to)
                )
                if (choice := next(choices, None)) is None:
                    return None
                sizes |= choice
        return sizes


def _compares(relation: Any) -> bool:
    """Whether it weighs sizes against other sizes, and not against a number."""
    if not isinstance(relation, sympy.Rel) or len(relation.free_symbols) < 2:
        return False
    terms = sympy.Add.make_args(sympy.expand(relation.lhs - relation.rhs))
    return len({term.could_extract_minus_sign() for term in terms if term.free_symbols}) > 1


def _solution(equation: Any, name: str, sizes: Sizes) -> int:
    """The size that meets a linear equation, given the others, or else -1."""
    others = {symbol_for(n): sympy.Integer(size) for n, size in sizes.items() if n != name}
    with suppress(ZeroDivisionError, AssertionError, ValueError):
        gap = (equation.lhs - equation.rhs).xreplace(others)
        at_zero, at_one = (gap.xreplace({symbol_for(name): sympy.Integer(n)}) for n in (0, 1))
        size = int(at_zero // (at_zero - at_one)) if at_zero != at_one else -1
        if size >= 0 and _holds(equation, {**sizes, name: size}):
            return size
    return -1
