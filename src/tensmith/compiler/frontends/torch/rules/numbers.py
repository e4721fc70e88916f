"""Python's own arithmetic, on sizes and on numbers read from tensors. A truth is 0 or 1."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.sampling import scaled_length
from tensmith.compiler.frontends.torch.promotion import Real, cast
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.ir import Index, expr


class _ScaledSize(Real):
    """A size times a positive constant, which the host can round down with no kernel."""

    __slots__ = ("factor", "length")

    def __init__(self, product: Tensor, length: Index, factor: float) -> None:
        super().__init__(product.source, (), product.dtype)
        self.length, self.factor = length, factor


def _is_real(number: Operand) -> bool:
    return isinstance(number, float | Tensor)


def _whole(number: Any) -> Any:
    return int(number) if isinstance(number, bool) else number


def _arithmetic(
    on_reals: Callable[..., Tensor], on_integers: Callable[..., Index] | None = None
) -> Callable[..., Operand]:
    def apply(*numbers: Operand) -> Operand:
        if on_integers and not any(map(_is_real, numbers)):
            return on_integers(*map(_whole, numbers))
        result = on_reals(*(cast(number, dtypes.float64) for number in numbers))
        return Real.of(result) if result.is_float else result.integer()

    return apply


def _floor_divide(a: Index, b: Index) -> Index:
    sizes.require(1 - sizes.is_equal(b, 0), "a size of {} is divided by zero", a)
    is_negative = sizes.is_less(b, 0)
    return sizes.choose(is_negative, -a, a) // sizes.choose(is_negative, -b, b)


def _through_tensors(function: Callable[..., Tensor]) -> Callable[..., Index]:
    return lambda *numbers: function(*map(tb.from_known, numbers)).integer()


def _bitwise(
    on_tensors: Callable[..., Tensor], on_truths: Callable[..., Index]
) -> Callable[..., Index]:
    def apply(a: Index, b: Index) -> Index:
        are_truths = expr.within(a, 2) and expr.within(b, 2)
        return on_truths(a, b) if are_truths else _through_tensors(on_tensors)(a, b)

    return apply


_OPERATORS: list[tuple[object, Callable[..., Tensor], Callable[..., Index] | None]] = [
    (operator.add, tb.add, operator.add),
    (operator.sub, tb.subtract, operator.sub),
    (operator.neg, tb.negative, operator.neg),
    (operator.pos, lambda x: x, lambda n: n),
    (operator.abs, tb.absolute, lambda n: sizes.maximum(n, -n)),
    (operator.truediv, tb.divide, None),
    (operator.floordiv, tb.floor_divide, _floor_divide),
    (operator.mod, tb.remainder, lambda a, b: a - b * _floor_divide(a, b)),
    (operator.pow, tb.power, _through_tensors(tb.power)),
    (operator.lshift, tb.shift_left, _through_tensors(tb.shift_left)),
    (operator.rshift, tb.shift_right, _through_tensors(tb.shift_right)),
    (operator.and_, tb.bitwise_and, _bitwise(tb.bitwise_and, operator.mul)),
    (operator.or_, tb.bitwise_or, _bitwise(tb.bitwise_or, sizes.any_of)),
    (operator.eq, tb.equal, sizes.is_equal),
    (operator.ne, tb.not_equal, lambda a, b: 1 - sizes.is_equal(a, b)),
    (operator.lt, tb.less, sizes.is_less),
    (operator.gt, tb.greater, lambda a, b: sizes.is_less(b, a)),
    (operator.le, tb.less_equal, lambda a, b: sizes.is_less(a, b + 1)),
    (operator.ge, tb.greater_equal, lambda a, b: sizes.is_less(b, a + 1)),
    (torch.sym_min, tb.minimum, sizes.minimum),
    (torch.sym_max, tb.maximum, sizes.maximum),
    (torch.sym_not, lambda x: tb.equal(x, 0), lambda truth: 1 - truth),
    (torch.sym_float, lambda x: x, None),
    (math.pow, tb.power, None),
    (math.sqrt, tb.sqrt, None),
]
for _function, _on_reals, _on_integers in _OPERATORS:
    rule(_function)(_arithmetic(_on_reals, _on_integers))

for _name in ("sqrt", "log2", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"):
    rule(getattr(torch, f"_sym_{_name}"))(_arithmetic(getattr(tb, _name)))


@rule(operator.mul)
def multiply(a: Any, b: Any) -> Operand:
    product = _arithmetic(tb.multiply, operator.mul)(a, b)
    for size, factor in (a, b), (b, a):
        if isinstance(product, Tensor) and isinstance(factor, float) and 0 < factor < math.inf:
            real = cast(size, dtypes.float64)
            is_size = real.known is not None and real.constant is None
            if is_size and sizes.at_most(0, length := real.integer()):
                return _ScaledSize(product, length, factor)
    return product


def _rounding_down(function: Callable[[Tensor], Tensor]) -> Callable[[Any], Index]:
    def apply(x: Any) -> Index:
        if isinstance(x, _ScaledSize):
            return scaled_length(x.length, x.factor, dtypes.float64)
        return _rounding(function)(x)

    return apply


def _rounding(function: Callable[[Tensor], Tensor]) -> Callable[[Any], Index]:
    return lambda x: function(cast(x, dtypes.float64)).integer() if _is_real(x) else x


rule(math.floor)(_rounding_down(tb.floor))
rule(math.ceil)(_rounding(tb.ceil))
rule(math.trunc, torch.sym_int)(_rounding_down(tb.trunc))
rule(round)(_rounding(tb.round_even))
rule(operator.getitem)(lambda results, position: results[position])
rule("sym_size.int")(lambda x, axis: x.shape[axis])
rule("sym_numel")(lambda x: x.size)


@rule(torch.sym_sum)
def sym_sum(*terms: Any) -> Index:
    return expr.total(terms[0] if isinstance(terms[0], Sequence) else terms)


@rule(torch.sym_ite)
def sym_ite(condition: Index, a: Any, b: Any) -> Operand:
    if _is_real(a):
        return tb.where(cast(condition, dtypes.bool_), Real.of(a), Real.of(b))
    return sizes.choose(condition, _whole(a), _whole(b))


@rule("item", "_local_scalar_dense")
def item(x: Tensor) -> Operand:
    return Real.of(x) if x.is_float else x.integer()


@rule("_assert_scalar")
def assert_scalar(holds: Index, message: str) -> None:
    given = [part for n in sizes.behind(holds) for part in (sizes.origin(n), n)]
    sizes.require(holds, "{}" + "; {} is {}" * (len(given) // 2), message, *given)


@rule("_assert_async")
def assert_async(holds: Tensor, message: str = "an assertion failed") -> None:
    sizes.require(holds.astype(dtypes.bool_).integer(), message)


@rule("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(size: Index, *, min: int | None = None, max: int | None = None) -> None:
    if min is not None:
        sizes.nonnegative(size - min, "a size must be at least {}, but is {}", min, size)
    if max is not None:
        message = "a size must be at most {}, but is {}"
        sizes.require(sizes.is_less(size, max + 1), message, max, size)


@rule("_assert_tensor_metadata")
def assert_tensor_metadata(*_: object) -> None:
    """Tracing has settled it."""
