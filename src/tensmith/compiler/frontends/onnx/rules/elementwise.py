"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, clip, dtypes, sizes, where
from tensmith.compiler.frontends.builder.tensor import as_tensor
from tensmith.compiler.frontends.onnx.registry import Node, numpy_dtype, option, rule
from tensmith.compiler.frontends.refusals import Unsupported

_DIRECT: dict[str, Callable[..., Tensor]] = {
    "Abs": tb.absolute, "Acos": tb.acos, "Acosh": tb.acosh, "Add": tb.add, "And": tb.bitwise_and,
    "Asin": tb.asin, "Asinh": tb.asinh, "Atan": tb.atan, "Atanh": tb.atanh,
    "BitwiseAnd": tb.bitwise_and, "BitwiseNot": tb.invert, "BitwiseOr": tb.bitwise_or,
    "BitwiseXor": tb.bitwise_xor, "Ceil": tb.ceil, "Cos": tb.cos, "Cosh": tb.cosh, "Div": tb.divide,
    "Elu": tb.elu, "Equal": tb.equal, "Erf": tb.erf, "Exp": tb.exp, "Expm1": tb.expm1,
    "Floor": tb.floor, "Greater": tb.greater, "GreaterOrEqual": tb.greater_equal, "IsNaN": tb.isnan,
    "Less": tb.less, "LessOrEqual": tb.less_equal, "Log": tb.log, "Log1p": tb.log1p,
    "Mul": tb.multiply, "Neg": tb.negative, "Not": tb.invert, "Or": tb.bitwise_or, "Pow": tb.power,
    "PRelu": tb.leaky_relu, "Relu": tb.relu, "Round": tb.round_even, "Sigmoid": tb.sigmoid,
    "Sign": tb.sign, "Sin": tb.sin, "Sinh": tb.sinh, "Softplus": tb.softplus, "Sqrt": tb.sqrt,
    "Sub": tb.subtract, "Tan": tb.tan, "Tanh": tb.tanh, "Where": tb.where, "Xor": tb.bitwise_xor,
}  # fmt: skip
for _op, _function in _DIRECT.items():
    rule(_op)(_function)


@rule("Sum")
def sum_(*xs: Tensor) -> Tensor:
    return reduce(tb.add, xs)


@rule("Mean")
def mean(*xs: Tensor) -> Tensor:
    return sum_(*xs) / len(xs)


@rule("Max")
def max_(*xs: Tensor) -> Tensor:
    return reduce(tb.maximum, xs)


@rule("Min")
def min_(*xs: Tensor) -> Tensor:
    return reduce(tb.minimum, xs)


@rule("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return tb.fmod(a, b) if fmod else a % b


@rule("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@rule("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    shift = option("direction", direction, {"LEFT": tb.shift_left, "RIGHT": tb.shift_right})
    return shift(x, count)


@rule("Clip")
def clip_(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """A bound that is missing is the largest finite number, and one that is NaN does nothing."""
    if not x.is_float:
        return clip(x, *(n.reshape(()) if isinstance(n, Tensor) else n for n in (min, max)))

    def bound(given: Operand | None, sign: int) -> Tensor:
        finite = sign * float(np.nextafter(*np.array([np.inf, 0], x.dtype)))
        n = as_tensor(finite if given is None else given, x.dtype).reshape(())
        return where(tb.isnan(n), sign * math.inf, n)

    return clip(x, bound(min, -1), bound(max, 1))


@rule("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    top = math.inf if detect_positive else math.nan
    bottom = -math.inf if detect_negative else math.nan
    return tb.equal(x, top) | tb.equal(x, bottom)


@rule("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes concern 8-bit floats only, which are refused."""
    return x.astype(numpy_dtype(to))


@rule("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(like.dtype)


@rule("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    return tb.bitcast(x, numpy_dtype(to))


@rule("Dropout")
def dropout(
    x: Tensor, ratio: Operand = 0.5, training: Tensor | None = None, *, seed: int = 0, node: Node
) -> tuple[Tensor, Tensor]:
    if training is not None:
        drops = tb.not_equal(ratio, 0).reshape(()) if isinstance(ratio, Tensor) else 1
        is_random = (training.reshape(()) & drops).integer()
        message = "dropout in training mode is random, which is not supported; export in eval mode"
        if is_random == 1:
            raise Unsupported(message)
        sizes.require(1 - is_random, message)
    kept = node.opset >= 12  # until then the mask is left open, and ONNX Runtime's is all zeros
    return x, tb.full(x.shape, kept, dtypes.bool_ if node.opset >= 10 else x.dtype)


@rule("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return tb.leaky_relu(x, alpha)


@rule("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@rule("Selu")
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * tb.elu(x, alpha)


@rule("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return tb.where(x < 0, alpha * tb.expm1(x / alpha), x)


@rule("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return option("approximate", approximate, {"none": tb.gelu, "tanh": tb.gelu_tanh})(x)


@rule("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return tb.hard_sigmoid(x, alpha, beta)


@rule("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * tb.hard_sigmoid(x)


@rule("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return tb.silu(x) if alpha == 1 else x * tb.sigmoid(alpha * x)


rule("Mish")(tb.mish)


@rule("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@rule("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if x.is_float else x.astype(dtypes.float64)
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).astype(x.dtype)


@rule("ImageScaler")
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = (0,)) -> Tensor:
    """It has left the standard, but models that came from Core ML begin with it."""
    return x * scale + tb.constant(bias, x.dtype)[:, None, None]
