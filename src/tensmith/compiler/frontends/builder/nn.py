"""Activations, normalisation and attention. Narrow floats are computed in f32."""

import math
from collections.abc import Callable

from tensmith.compiler.dialects import linalg, tsm
from tensmith.compiler.dialects import math as math_ops
from tensmith.compiler.dialects.quantized import BlockFormat, DequantizeOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, reductions, sizes
from tensmith.compiler.frontends.builder.arithmetic import (
    clip,
    exp,
    expm1,
    isnan,
    log,
    log1p,
    maximum,
    sqrt,
    tanh,
    where,
)
from tensmith.compiler.frontends.builder.broadcasting import (
    broadcast_shapes,
    broadcast_to,
    elementwise,
)
from tensmith.compiler.frontends.builder.graph import emit
from tensmith.compiler.frontends.builder.nests import empty
from tensmith.compiler.frontends.builder.reductions import Axes, mean
from tensmith.compiler.frontends.builder.shaping import (
    concatenate,
    flatten,
    regroup,
    repeat,
    stack,
    transpose,
    unflatten,
)
from tensmith.compiler.frontends.builder.slicing import narrow
from tensmith.compiler.frontends.builder.tensor import Operand, Tensor, common_dtype, replaced
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError


def _real(x: Tensor) -> Tensor:
    if not x.is_float:
        raise CompileError(f"this operation is not defined on {x.dtype}")
    return x.widened()


def _activation(formula: Callable[[Scalar], Scalar]) -> Callable[[Tensor], Tensor]:
    return lambda x: elementwise(formula, _real(x)).astype(x.dtype)


@_activation
def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).apply(math_ops.ExpOp))


@_activation
def gelu(x: Scalar) -> Scalar:
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply(math_ops.ErfOp))


@_activation
def gelu_tanh(x: Scalar) -> Scalar:
    """`(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which does not cancel for negative `u`."""
    exponent = -2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return x / (1 + exponent.apply(math_ops.ExpOp))


def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return where(x < 0, x * slope, x)


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x < 0, alpha * expm1(x), x)


def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


def hard_sigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return clip(slope * x + offset, 0, 1)


def softmax(x: Tensor, axis: int) -> Tensor:
    wide = _real(x)
    op = linalg.SoftmaxOp(wide.value, empty(x.shape, wide.dtype).value, x.axis(axis))
    return Tensor(emit(op), x.shape, wide.dtype).astype(x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest element's 1 is kept out of the sum, where it would swallow all small terms."""
    shifted = _real(x) - reductions.max(x, axis, keepdims=True).widened()
    below = shifted < 0
    smaller = reductions.sum(where(below, exp(shifted), 0), axis, keepdims=True)
    ties = reductions.sum(where(below, 0, shifted + 1), axis, keepdims=True) - 1  # NaN at +inf
    return (shifted - log1p(smaller + ties)).astype(x.dtype)


def logsumexp(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    wide = _real(x)
    peak = reductions.max(wide, axes, keepdims=True)
    peak = where(isnan(peak - peak), 0, peak)
    total = reductions.sum(exp(wide - peak), axes, keepdims)
    return (log(total) + regroup(peak, total.shape)).astype(x.dtype)


def standardize(x: Tensor, axes: Axes, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with mean 0 and variance 1, then the mean, and one over the deviation, that it had."""
    wide = _real(x)
    center = mean(wide, axes, keepdims=True)
    deviation = wide - center
    inverse = 1 / sqrt(mean(deviation * deviation, axes, keepdims=True) + epsilon)
    return (deviation * inverse).astype(x.dtype), center, inverse


def rms_normalize(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    wide = _real(x)
    return (wide * (1 / sqrt(mean(wide * wide, axes, keepdims=True) + epsilon))).astype(x.dtype)


def per_channel(vector: Tensor, x: Tensor, axis: int = 1) -> Tensor:
    """Shapes a vector so that it broadcasts along one axis of `x`."""
    return vector.reshape((vector.size, *[1] * (x.rank - x.axis(axis) - 1)))


def dequantize(
    codes: Tensor,
    scales: Tensor | None,
    offsets: Tensor | None,
    dtype: dtypes.DType,
    *,
    axis: int = -1,
    group: int = 0,
    packed: tuple[int, Index] | None = None,
) -> Tensor:
    """`(codes - offsets) * scales`, which broadcast, and are each for a `group` along `axis`.

    If several codes along `axis` share a byte, `packed` is their bits and their number.
    """
    axis, shape, bits = codes.axis(axis) if codes.rank else 0, codes.shape, 8 * codes.dtype.itemsize
    if packed:
        bits, count = packed
        fits = sizes.is_less(count * bits, shape[axis] * 8 + 1)
        sizes.require(fits, "{} is too short for {} numbers", codes, count)
        shape = replaced(shape, axis, count)
        codes = narrow(codes, axis, 0, expr.ceildiv(count * bits, 8))
    if offsets is not None and offsets.constant is not None and not offsets.constant.any():
        offsets = None
    blocks = replaced(shape, axis, expr.ceildiv(shape[axis], group)) if group else shape
    inputs = [codes.value]
    for x in (x for x in (scales, offsets) if x is not None):
        axes = zip(x.shape[::-1], blocks[::-1], strict=False)
        inputs.append(broadcast_to(x, [1 if n == 1 else size for n, size in axes][::-1]).value)
    given = scales is not None, offsets is not None
    format = BlockFormat(bits, codes.dtype.kind != "u", axis, group, *given)
    return Tensor(emit(DequantizeOp(inputs, empty(shape, dtype).value, format)), shape, dtype)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """From `[batch, length, heads * depth]` to `[batch, heads, length, depth]`."""
    return transpose(unflatten(x, 2, (heads, -1)), (0, 2, 1, 3))


def merge_heads(x: Tensor) -> Tensor:
    return flatten(transpose(x, (0, 2, 1, 3)), 2)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Rotary embedding: turns as many pairs of the last axis as there are angles."""
    half = cos.shape[-1]
    turned, rest = x[..., : 2 * half].widened(), x[..., 2 * half :]
    cos, sin = cos.widened(), sin.widened()
    if interleaved:
        a, b = turned[..., ::2], turned[..., 1::2]
    else:
        a, b = turned[..., :half], turned[..., half:]
    pair = [part.astype(x.dtype) for part in (a * cos - b * sin, a * sin + b * cos)]
    parts = [flatten(stack(pair, -1), -2)] if interleaved else pair
    return concatenate([*parts, rest], -1)


def repeat_heads(x: Tensor, query: Tensor) -> Tensor:
    """Gives keys or values `[..., heads, length, depth]` as many heads as the query has."""
    heads, wanted = x.shape[-3], query.shape[-3]
    if heads == wanted:
        return x
    message = "{} heads cannot share {} evenly"
    sizes.require(sizes.is_equal(wanted % heads, 0), message, wanted, heads)
    return repeat(x, wanted // heads, -3)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    zero_masked_rows: bool = False,
    *,
    keep: Tensor | None = None,
    fill: float = -math.inf,
    lengths: Tensor | None = None,
) -> Tensor:
    """`softmax(where(keep, scale * query @ key.T, fill) + mask) @ value`.

    Only the first `lengths` keys and values of each head are read. The leading axes, `mask`, `keep`
    and `lengths` broadcast.
    """
    dtype = common_dtype(query, key, value)
    sizes.same_size(query.shape[-1], key.shape[-1], "the depths of queries and keys")
    length = sizes.same_size(key.shape[-2], value.shape[-2], "the numbers of keys and values")
    lead = broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    q, k, v = (broadcast_to(_real(x), (*lead, *x.shape[-2:])) for x in (query, key, value))
    scores = (*q.shape[:-1], length)
    output = empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    op = tsm.AttentionOp(
        *(q.value, k.value, v.value, output.value),
        mask=None if mask is None else broadcast_to(mask.astype(q.dtype), scores).value,
        keep=None if keep is None else broadcast_to(keep, scores).value,
        lengths=None if lengths is None else broadcast_to(lengths.astype(dtypes.int64), lead).value,
        scale=scale,
        fill=fill,
        zero_masked_rows=zero_masked_rows,
    )
    return Tensor(emit(op), output.shape, q.dtype).astype(dtype)
