"""Ops on each element, or on each pair of them."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.builder.quantizing import round_away
from tensmith.compiler.frontends.tflite.model import Layer
from tensmith.compiler.frontends.tflite.registry import moves, raw, rule

_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "ABS": tb.absolute,
    "ADD": tb.add,
    "ADD_N": lambda *terms: reduce(tb.add, terms),
    "ATAN2": tb.atan2,
    "BITWISE_XOR": tb.bitwise_xor,
    "CEIL": tb.ceil,
    "COS": tb.cos,
    "DEQUANTIZE": lambda x: x,
    "DIV": tb.divide,
    "ELU": lambda x: tb.elu(x),
    "EQUAL": tb.equal,
    "EXP": tb.exp,
    "FLOOR": tb.floor,
    "FLOOR_DIV": lambda a, b: tb.floor(a / b) if a.is_float else a // b,
    "FLOOR_MOD": tb.remainder,
    "GREATER": tb.greater,
    "GREATER_EQUAL": tb.greater_equal,
    "HARD_SWISH": lambda x: x * tb.hard_sigmoid(x),
    "LESS": tb.less,
    "LESS_EQUAL": tb.less_equal,
    "LOG": tb.log,
    "LOGICAL_AND": tb.bitwise_and,
    "LOGICAL_NOT": tb.invert,
    "LOGICAL_OR": tb.bitwise_or,
    "LOGISTIC": tb.sigmoid,
    "NEG": tb.negative,
    "NOT_EQUAL": tb.not_equal,
    "POW": tb.power,
    "PRELU": tb.leaky_relu,
    "RELU": tb.relu,
    "RELU6": lambda x: tb.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: tb.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: tb.clip(x, -1, 1),
    "RIGHT_SHIFT": tb.shift_right,
    "ROUND": tb.round_even,
    "RSQRT": tb.rsqrt,
    "SIGN": tb.sign,
    "SIN": tb.sin,
    "SQRT": tb.sqrt,
    "SQUARE": lambda x: x * x,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
    "SUB": tb.subtract,
    "TANH": tb.tanh,
}
for op, formula in _FORMULAS.items():
    rule(op)(formula)

moves("MAXIMUM")(tb.maximum)
moves("MINIMUM")(tb.minimum)
moves("SELECT_V2")(tb.where)
raw("DENSIFY")(lambda x: x)  # Sparse weights are made dense as they are read.


@moves("SELECT")
def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """A vector chooses whole rows."""
    rows = tb.per_channel(condition, if_true, 0) if condition.rank == 1 else condition
    return tb.where(rows, if_true, if_false)


@rule("LEAKY_RELU")
def leaky_relu(x: Tensor, *, alpha: float = 0.0) -> Tensor:
    return tb.leaky_relu(x, alpha)


@rule("GELU")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return tb.gelu_tanh(x) if approximate else tb.gelu(x)


@raw("CAST")
def cast(x: Tensor | Complex, *, layer: Layer) -> list[Tensor | Complex]:
    if layer.outputs[0].type != "complex64":
        return [(x.real if isinstance(x, Complex) else x).astype(layer.outputs[0].real_dtype)]
    if isinstance(x, Complex):
        return [x]
    return [Complex.of(x.astype(dtypes.float32))]


@rule("MUL")
def multiply(a: Any, b: Any) -> list[Tensor | Complex]:
    return [a * b]


@raw("BITCAST")
def bitcast(x: Tensor, *, layer: Layer) -> Tensor:
    return tb.bitcast(x, layer.outputs[0].real_dtype)


@rule("QUANTIZE")
def quantize(x: Tensor, *, layer: Layer) -> Tensor:
    """It divides and rounds just as LiteRT does, since a normalised image may be all ties."""
    [result] = layer.outputs
    if not (coded := result.quantization):
        return x
    scaled = x.astype(dtypes.float32) / tb.constant(coded.scales, dtypes.float32)
    return coded.round(round_away(scaled), result.real_dtype)


@rule("FAKE_QUANT")
def fake_quant(x: Tensor, *, min: float, max: float, num_bits: int) -> Tensor:
    last = (1 << num_bits) - 1
    scale = (max - min) / last
    zero = sorted((0, math.floor(0.5 - min / scale), last))[1]
    low = -zero * scale
    return round_away((tb.clip(x, low, (last - zero) * scale) - low) / scale) * scale + low


@rule("BUCKETIZE")
def bucketize(x: Tensor, *, boundaries: Sequence[float]) -> Tensor:
    real = x if x.is_float else x.astype(dtypes.float64)
    return tb.sum((real[..., None] >= tb.constant(boundaries, real.dtype)).astype(dtypes.int32), -1)
