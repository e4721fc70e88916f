"""The inputs of a traced graph: their dimensions, and what the trace has assumed of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes, sizes
from tensmith.compiler.frontends.torch.arrays import numpy_dtype
from tensmith.compiler.frontends.torch.promotion import Real
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

_LEAST_TRACED = 2  # PyTorch traces every dynamic size as 2 or more, and then admits 0 and 1


def declare(name: str, traced: Any) -> tb.Input:
    """A number that varies is a 0-d input."""
    if not isinstance(traced, torch.Tensor):
        is_float = isinstance(traced, float | torch.SymFloat)
        return tb.Input(name, dtypes.float64 if is_float else dtypes.int64, ())
    try:
        return tb.Input(name, numpy_dtype(traced.dtype), tuple(map(_dimension, traced.shape)))
    except CompileError as error:
        raise CompileError(f"input {name!r}: {error}") from None


def _dimension(size: Any) -> int | str | None:
    formula = _formula(size)
    if not formula.is_Symbol:
        return int(formula) if formula.is_Integer else None
    environment = size.node.shape_env
    given = getattr(environment, "source_name_to_debug_name", {})
    names = (given.get(source.name) for source in environment.var_to_sources.get(formula, ()))
    return next((name for name in names if name and name.isidentifier()), str(formula))


def _formula(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


class Symbols:
    """PyTorch's symbols for sizes, as the inputs of the function being built determine them."""

    def __init__(self) -> None:
        self._sizes: dict[sympy.Symbol, Index] = {}
        self._declared: set[sympy.Symbol] = set()
        """Those of a named `Dim`, whose least size is the user's own."""

    def bind(self, inputs: Sequence[tuple[str, Any, tb.Tensor]]) -> list[Any]:
        """Takes each input's name, traced value and tensor, and gives its value in the graph."""
        axes = [
            (_formula(size), actual)
            for _, traced, x in inputs
            if isinstance(traced, torch.Tensor)
            for size, actual in zip(traced.shape, x.shape, strict=True)
        ]
        for formula, actual in sorted(axes, key=lambda pair: not pair[0].is_Symbol):
            self._solve(formula, actual)
        values = []
        for name, traced, x in inputs:
            with tb.layer(name):
                values.append(self._checked(name, traced, x))
        return values

    def _solve(self, formula: Any, actual: Index) -> None:
        """Learns a symbol from a size such as `2 * n + 1`."""
        unknown = [symbol for symbol in formula.free_symbols if symbol not in self._sizes]
        if len(unknown) == 1:
            rest, term = formula.as_independent(*unknown, as_Add=True)
            if (factor := term / unknown[0]).is_Integer and self._follows(rest):
                self._sizes[unknown[0]] = (actual - self._size(rest)) // int(factor)
        if not self._follows(formula):  # as after a graph break
            self._sizes[formula] = actual

    def _follows(self, formula: Any) -> bool:
        if formula.is_Integer or formula in self._sizes:
            return True
        is_power = formula.is_Pow and formula.exp.is_Integer and formula.exp > 0
        is_known = formula.is_Add or formula.is_Mul or is_power or isinstance(formula, FloorDiv)
        return is_known and all(map(self._follows, formula.args))

    def _checked(self, name: str, traced: Any, x: tb.Tensor) -> Any:
        if isinstance(traced, float | torch.SymFloat):
            return Real.of(x)
        if isinstance(traced, bool | torch.SymBool):
            return x.integer()
        if not isinstance(traced, torch.Tensor):
            formula = _formula(traced)
            if not self._follows(formula):
                self._solve(formula, x.integer())
            return self._size(formula)
        shape = [self._size(_formula(size)) for size in traced.shape]
        for axis, (size, actual) in enumerate(zip(traced.shape, x.shape, strict=True)):
            if isinstance(dim := _dimension(size), str) and dim != str(_formula(size)):
                self._declared.add(_formula(size))
            place = f"axis {axis} of input {name!r}"
            # PyTorch's formula explains a size, such as 2*n, that is solved from this very axis.
            wanted = str(size) if expr.depends_on(shape[axis], actual) else shape[axis]
            message = "{} must have the size {}, but has {}"
            sizes.require(sizes.is_equal(actual, shape[axis]), message, place, wanted, actual)
        return tb.regroup(x, shape)

    def _size(self, formula: Any) -> Index:
        if formula.is_Integer:
            return int(formula)
        if formula in self._sizes:
            return self._sizes[formula]
        if formula.is_Add or formula.is_Mul:
            return (expr.total if formula.is_Add else expr.product)(map(self._size, formula.args))
        if formula.is_Pow:
            return expr.product([self._size(formula.base)] * int(formula.exp))
        return self._size(formula.args[0]) // self._size(formula.args[1])

    def require_ranges(self, ranges: Mapping[Any, Any]) -> None:
        for symbol, size in self._sizes.items():
            if symbol not in ranges:
                continue
            low, high = ranges[symbol].lower, ranges[symbol].upper
            subject = sizes.origin(size)
            message = "{} must be at {} {}, but is {}"
            if low.is_Integer and low > (0 if symbol in self._declared else _LEAST_TRACED):
                sizes.nonnegative(size - int(low), message, subject, "least", low, size)
            if high.is_Integer:
                fits = sizes.is_less(size, int(high) + 1)
                sizes.require(fits, message, subject, "most", high, size)
