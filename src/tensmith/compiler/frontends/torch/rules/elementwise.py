"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, special, where
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.rule_tables import Rule
from tensmith.compiler.frontends.torch.promotion import cast, computed, result_type, scaled
from tensmith.compiler.frontends.torch.registry import rule


def _arithmetic(function: Callable[..., Tensor]) -> Rule:
    """Every operand is brought to the result's type."""

    def apply(*operands: Operand | None, dtype: DType) -> Tensor:
        return function(*(None if x is None else computed(x, dtype) for x in operands))

    return apply


def _comparison(function: Callable[..., Tensor]) -> Rule:
    def apply(a: Operand, b: Operand) -> Tensor:
        dtype = result_type(a, b)
        return function(cast(a, dtype), cast(b, dtype))

    return apply


def _logical(function: Callable[..., Tensor]) -> Rule:
    return lambda *operands: function(*(cast(x, dtypes.bool_) for x in operands))


def _sign(x: Tensor) -> Tensor:
    """That of NaN is 0."""
    return x if x.dtype == dtypes.bool_ else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


_SAME_NAME = """acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc exp exp2
    expm1 floor floor_divide fmod log log10 log1p log2 maximum minimum relu remainder rsqrt
    sigmoid silu sin sinh sqrt tan tanh trunc bitwise_and bitwise_or bitwise_xor leaky_relu"""
_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(tb, name) for name in _SAME_NAME.split()},
    "abs": tb.absolute,
    "neg": tb.negative,
    "sign": _sign,
    "sgn": _sign,
    "round.default": tb.round_even,
    "reciprocal": lambda x: 1 / x,
    "true_divide": tb.divide,
    "bitwise_not": tb.invert,
    "__and__": tb.bitwise_and,
    "__or__": tb.bitwise_or,
    "__xor__": tb.bitwise_xor,
    "bitwise_left_shift": tb.shift_left,
    "bitwise_right_shift": tb.shift_right,
    "__lshift__": tb.shift_left,
    "__rshift__": tb.shift_right,
    "max.other": tb.maximum,
    "min.other": tb.minimum,
    "fmax": lambda a, b: where(tb.isnan(b) | (a > b), a, b),
    "fmin": lambda a, b: where(tb.isnan(b) | (a < b), a, b),
    "clamp": tb.clip,
    "clamp_min": tb.maximum,
    "clamp_max": tb.minimum,
    "hardtanh": tb.clip,
    "lgamma": partial(tb.elementwise, special.lgamma),
    "digamma": partial(tb.elementwise, special.digamma),
    "erfinv": partial(tb.elementwise, special.erfinv),
    "relu6": lambda x: tb.clip(x, 0, 6),
    "hardsigmoid": lambda x: tb.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * tb.clip(x + 3, 0, 6) / 6,
    "mish": tb.mish,
    "log_sigmoid": lambda x: -tb.softplus(-x),
    "elu": lambda x, alpha, scale, slope: scale * where(x > 0, x, alpha * tb.expm1(x * slope)),
    "softplus": lambda x, beta, linear: where(x * beta > linear, x, tb.softplus(x * beta) / beta),
}
for _name, _function in _ARITHMETIC.items():
    rule(_name)(_arithmetic(_function))
for _name, _function in {
    "eq": tb.equal,
    "ne": tb.not_equal,
    "lt": tb.less,
    "le": tb.less_equal,
    "gt": tb.greater,
    "ge": tb.greater_equal,
}.items():
    rule(_name)(_comparison(_function))

rule("logical_and")(_logical(tb.bitwise_and))
rule("logical_or")(_logical(tb.bitwise_or))
rule("logical_xor")(_logical(tb.bitwise_xor))
rule("logical_not")(_logical(tb.invert))
rule("isnan")(lambda x: tb.isnan(x))


@rule("add")
def add(a: Operand, b: Operand, scalar_alpha: Operand = 1, *, dtype: DType, **given: Any) -> Tensor:
    alpha = given.get("alpha", scalar_alpha)
    a, b = computed(a, dtype), computed(b, dtype)
    return a | (b & cast(alpha, dtype)) if dtype == dtypes.bool_ else a + scaled(b, alpha)


@rule("sub")
def sub(a: Operand, b: Operand, scalar_alpha: Operand = 1, *, dtype: DType, **given: Any) -> Tensor:
    return computed(a, dtype) - scaled(computed(b, dtype), given.get("alpha", scalar_alpha))


@rule("rsub")
def rsub(a: Operand, b: Operand, *alpha: Operand, dtype: DType, **given: Any) -> Tensor:
    return sub(b, a, *alpha, dtype=dtype, **given)


@rule("mul")
def mul(a: Operand, b: Operand, *, dtype: DType) -> Tensor:
    a, b = computed(a, dtype), computed(b, dtype)
    return a & b if dtype == dtypes.bool_ else a * b


@rule("div")
def div(a: Operand, b: Operand, *, dtype: DType, rounding_mode: str | None = None) -> Tensor:
    a, b = computed(a, dtype), computed(b, dtype)
    if rounding_mode == "floor":
        return a // b
    return tb.trunc((a / b).astype(dtype)) if rounding_mode == "trunc" else a / b


@rule("pow")
def power(base: Operand, exponent: Operand, *, dtype: DType) -> Tensor:
    # As numbers, not as tensors, these are roots even of -inf. Only f16 has no such shortcut.
    if exponent in (0.5, -0.5) and dtype != dtypes.float16:
        return (tb.sqrt if exponent == 0.5 else tb.rsqrt)(computed(base, dtype))
    if dtype == dtypes.bool_:
        return cast(base, dtype) | ~cast(exponent, dtype)
    return tb.power(computed(base, dtype), computed(exponent, dtype))


@rule("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther")
def select(condition: Tensor, a: Operand, b: Operand, *, dtype: DType) -> Tensor:
    return where(condition.astype(dtypes.bool_), cast(a, dtype), cast(b, dtype))


@rule("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, cast(value, x.dtype), x)


@rule("isinf")
def isinf(x: Tensor) -> Tensor:
    return tb.equal(abs(x), math.inf) if x.is_float else tb.full(x.shape, False, dtypes.bool_)


@rule("signbit")
def signbit(x: Tensor) -> Tensor:
    return (tb.copysign(1, x.widened()) if x.is_float else x) < 0


@rule("gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return tb.gelu_tanh(x) if approximate == "tanh" else tb.gelu(x)
