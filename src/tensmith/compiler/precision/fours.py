"""CPUs multiply four neighbouring bytes at once, so a sum of bytes gets whole fours of terms.

The weights are lengthened with zeros. An image of three channels, say, needs no fourth: the
channels of neighbouring pixels lie side by side, so a row of the window is one run of bytes.
"""

from collections.abc import Sequence

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.dialects.idioms import Access
from tensmith.compiler.dialects.quantized import DOT_DEPTH
from tensmith.compiler.ir import AffineMap, Builder, Value, expr, types
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.rewriting import permuting


def in_fours(
    builder: Builder, shapes: Shapes, op: linalg.GenericOp, *factors: Access
) -> Sequence[Access]:
    """Factors with the same sum of products as these, which stand for the inputs of `op`."""
    c = match_contraction(op, shapes)
    channels = set(op.reduction_dims).intersection(*(m.positions for _, m in factors))
    if not c or c.batch or not access.is_constant(c.right.value) or len(channels) != 1:
        return factors
    [loop], tap = channels, op.reduction_dims[-1]
    length, taps = c.extents[loop], c.extents[tap]
    if not isinstance(length, int) or not isinstance(taps, int) or length % DOT_DEPTH == 0:
        return factors
    if tap != loop and all(_axis_walked(tap, m) is not None for _, m in factors):
        factors = tuple(_in_rows(builder, shapes, x, loop, tap, length) for x in factors)
        loop, length = tap, taps * length
    more = -length % DOT_DEPTH
    return [
        (_lengthened(builder, x, [more * expr.depends_on(i, dim(loop)) for i in m.results]), m)
        for x, m in factors
    ]


def _axis_walked(loop: int, indexing: AffineMap) -> int | None:
    """The only axis along which the loop moves, if it does so one element at a time."""
    strides = [expr.stride_of(index, dim(loop)) for index in indexing.results]
    return strides.index(1) if [n for n in strides if n != 0] == [1] else None


def _in_rows(
    builder: Builder, shapes: Shapes, factor: Access, channel: int, tap: int, channels: int
) -> Access:
    """The loop `tap` then walks the channels too, and `channel` has a single step."""
    x, indexing = factor
    row, reads = _axis_walked(tap, indexing), list(indexing.results)
    assert row is not None
    reads[row] = (reads[row] - dim(tap)) * channels + dim(tap)
    joined = _joined(builder, shapes, x, row, indexing.positions.index(channel))
    return joined, AffineMap(indexing.dims, tuple(reads))


def _joined(builder: Builder, shapes: Shapes, x: Value, row: int, inner: int) -> Value:
    """Moves the axis `inner` into `row`, and leaves a size of 1. A pad stays outermost."""
    shape, pad = list(shapes.of(x)), _fixed_pad(x)
    count = expr.estimate(shape[inner])
    if count == 1:
        return x
    shape[row], shape[inner] = shape[row] * count, 1
    if pad and pad.static_low[inner] == pad.static_high[inner] == 0:
        low, high = (
            [n * count if axis == row else n for axis, n in enumerate(widths)]
            for widths in (pad.static_low, pad.static_high)
        )
        return _repadded(builder, pad, _joined(builder, shapes, pad.source, row, inner), low, high)
    order = [axis for axis in range(len(shape)) if axis != inner]
    order.insert(order.index(row) + 1, inner)
    sizes = [shapes.mixed(builder, size) for size in shape]
    return builder.emit(tsm.ReshapeOp(permuting.transposed(builder, shapes, x, order), sizes))


def _lengthened(builder: Builder, x: Value, more: Sequence[int]) -> Value:
    """What meets the weights' zeros may be anything, so a pad that an image has can grow."""
    if not any(more):
        return x
    if pad := _fixed_pad(x):
        high = [n + k for n, k in zip(pad.static_high, more, strict=True)]
        return _repadded(builder, pad, pad.source, pad.static_low, high)
    low, zero = [0] * len(more), arith.constant(builder, 0, types.i8)
    return builder.emit(tensor.PadOp(x, low, more, zero, _padded_type(x, low, more)))


def _fixed_pad(x: Value) -> tensor.PadOp | None:
    """What pads an image by fixed widths."""
    if not isinstance(x.op, tensor.PadOp) or x.op.dynamic_low or x.op.dynamic_high:
        return None
    return None if access.is_constant(x.op.source) else x.op


def _repadded(
    builder: Builder, pad: tensor.PadOp, x: Value, low: Sequence[int], high: Sequence[int]
) -> Value:
    other = builder.insert(pad.clone({pad.source: x}))
    other.static_low, other.static_high = tuple(low), tuple(high)
    other.result.type = _padded_type(x, low, high)
    return other.result


def _padded_type(x: Value, low: Sequence[int], high: Sequence[int]) -> types.TensorType:
    axes = zip(low, x.shaped.shape, high, strict=True)
    return types.tensor_type(
        [None if n == types.DYNAMIC else a + n + b for a, n, b in axes], types.i8
    )
