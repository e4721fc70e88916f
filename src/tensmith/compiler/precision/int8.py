"""Quantises the operands of products with weights to bytes. `multiply-codes` then sums in i32.

Weights get a scale for each column. Activations get a scale and an offset for each row, from the
range that the row has in this call, so no samples are needed. A convolution's window may span
pixels, and then the whole image counts as one row.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensmith.compiler import interpreter
from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor
from tensmith.compiler.dialects.idioms import is_elementwise
from tensmith.compiler.dialects.quantized import DOT_DEPTH, BlockFormat, DequantizeOp
from tensmith.compiler.interpreter.machine import Array
from tensmith.compiler.ir import (
    Builder,
    DenseElements,
    Operation,
    Pass,
    ShapedType,
    Statistics,
    Use,
    Value,
    expr,
    types,
)
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.precision import bf16
from tensmith.compiler.precision.integer_products import MOST_TERMS, decoder_of
from tensmith.compiler.precision.rows import cost_to_quantize, quantize_rows
from tensmith.compiler.rewriting import permuting

COST_TO_SCALE = 4
"""An element of the result, in the time of so many f32 products."""
LEAST_BLOCK = 32
"""Of the steps that `multiply-in-blocks` sums in integers."""
_COST_OF_A_GRID = 640  # for a row
_SAVED_OVER_BF16 = 1 / 2 - 1 / 4  # by each product

# Smaller products would not repay quantising their input, and tend to compute positions or angles.
_LEAST_STEPS, _LEAST_COLUMNS = 32, 32
_LEAST_CHANNELS = 3  # fewer would be padded to mostly zeros
_LEAST_SHARE = 1e-3  # of its column's largest weight; a channel below it counts as that

# Samples change a gain only so far, which bounds the error of inputs that are unlike them.
_LEAST_CHANGE, _MOST_CHANGE = 1 / 8, 2

Axes = tuple[int, ...]


@dataclass(frozen=True)
class QuantizeProducts(Pass, name="quantize-products"):
    signed: bool = False
    """Whether activations get signed codes. Weights always do."""
    default: str = "int8"
    """The precision of the products that have none of their own."""
    has_bf16: bool = False
    """Whether the target multiplies bf16 too. Convolutions with few channels then get it."""
    leaves_matmuls: bool = False
    """To `multiply-in-blocks`, for when their weights will be stored in groups."""

    def run(self, module: Operation) -> Statistics:
        ops = [
            op for op in module.find(linalg.GenericOp) if (op.precision or self.default) == "int8"
        ]
        if not ops:
            return Statistics()
        shapes = Shapes(module)
        if self.leaves_matmuls:
            ops = [op for op in ops if not _will_be_in_blocks(op, shapes)]
        if self.has_bf16:
            _leave_some_to_bf16(ops, shapes)
        ops = [op for op in ops if op.precision != "bf16"]
        count = sum(self._quantize(products, shapes) for products in by_input(ops, shapes))
        erase_dead_ops(module)
        return Statistics({"num-quantized": count})

    def _quantize(self, products: Sequence[Contraction], shapes: Shapes) -> int:
        """What comes from bytes already stays so."""
        weights = {c: evaluated(c.right.value) for c in products if not decoder_of(c.right, shapes)}
        # No code can stand for a weight that is not finite.
        products = [c for c in products if c not in weights or np.isfinite(weights[c]).all()]
        weights = {c: np.asarray(weights[c], np.float32) for c in products if c in weights}
        readers = [c for c in products if not decoder_of(c.left, shapes)]
        has_gains = products and all(takes_gains(c, shapes) for c in products)
        gains = _gains(weights) if has_gains else None
        if readers:
            x, axes = readers[0].left.value, _summed_axes(readers[0].left, readers[0])
            builder = Builder.after(x.op) if x.op else Builder.at_start(x.block)
            builder.location = readers[0].op.location
            factors = None if gains is None else _constant(builder, gains)
            decoded = quantize_rows(builder, shapes, x, axes, self.signed, factors)
            for c in readers:
                c.left.set(decoded)
        for c, reals in weights.items():
            c.right.set(_quantized_weights(c, reals, gains, shapes))
        return len(products)


def _will_be_in_blocks(op: linalg.GenericOp, shapes: Shapes) -> bool:
    c = match_contraction(op, shapes)
    return c is not None and suits_blocks(c) and not decoder_of(c.right, shapes)


def _leave_some_to_bf16(ops: Iterable[linalg.GenericOp], shapes: Shapes) -> None:
    readers: dict[Value, list[Contraction]] = defaultdict(list)
    for op in ops:
        if not op.precision and (c := match_contraction(op, shapes)):
            readers[c.left.value].append(c)
    for products in filter(prefers_bf16, readers.values()):
        for c in products:
            c.op.precision = "bf16"


def prefers_bf16(products: Sequence[Contraction]) -> bool:
    """Of one input. The kernel that makes an image can store bf16, but bytes take another pass."""
    if any(len(c.depth) == 1 or not bf16.is_large(c) or _gives_positions(c) for c in products):
        return False
    saved = sum(
        expr.estimate(c.column_count)
        * (_SAVED_OVER_BF16 * expr.estimate(c.step_count) - COST_TO_SCALE)
        for c in filter(repays, products)
    )
    first = products[0]
    return saved < _COST_OF_A_GRID + cost_to_quantize(first.left.value) * _channels(first)


def by_input(ops: Iterable[Operation], shapes: Shapes) -> list[list[Contraction]]:
    """The products that repay int8. Those of one list share their rows, as Q, K and V do."""
    sharers: dict[tuple[Value, Axes], list[Contraction]] = defaultdict(list)
    for op in ops:
        if (c := match_contraction(op, shapes)) and repays(c):
            sharers[c.left.value, _summed_axes(c.left, c)].append(c)
    return list(sharers.values())


def takes_gains(c: Contraction, shapes: Shapes) -> bool:
    is_quantized = decoder_of(c.left, shapes) or decoder_of(c.right, shapes)
    return not is_quantized and _channel_axis(c) is not None


def input_in_rows(c: Contraction, x: Array) -> Array:
    """As `[row, pixel, channel]`. Only a convolution with a window has more than one pixel."""
    return _grouped(x, _summed_axes(c.left, c))


def weights_in_columns(c: Contraction) -> Array:
    """As `[column, tap, channel]`."""
    axes = sorted(_summed_axes(c.right, c), key=lambda axis: axis == _channel_axis(c))
    return _grouped(evaluated(c.right.value), axes)


def _grouped(array: Array, axes: Sequence[int]) -> Array:
    moved = np.moveaxis(np.asarray(array, np.float32), axes, range(-len(axes), 0))
    outer, inner = moved.shape[: -len(axes)], moved.shape[-len(axes) : -1]
    return moved.reshape(math.prod(outer), math.prod(inner), moved.shape[-1])


def _gains(weights: Mapping[Contraction, Array]) -> Array:
    """What to multiply each channel of the input by, and to divide its weights by.

    A channel whose weights are all small gets few of their codes. Half of that loss, in bits, moves
    to the input, where such a channel tends to be large. Samples may have shown better gains.
    """
    shares = []
    for c, reals in weights.items():
        others = tuple(n for n in range(reals.ndim) if n != _channel_axis(c))
        shares.append((abs(reals) / _peaks(c, reals)).max(others))
    gains: Array = np.sqrt(np.max(shares, 0).clip(_LEAST_SHARE))
    if fitted := next(iter(weights)).op.gains:
        change = fitted.array / gains
        gains *= (change / np.median(change)).clip(_LEAST_CHANGE, _MOST_CHANGE)
        gains /= gains.max()  # so that no input overflows
    return gains


def _peaks(c: Contraction, reals: Array) -> Array:
    peaks = abs(reals).max(_summed_axes(c.right, c), keepdims=True)
    return np.where(peaks == 0, 1, peaks)


def _quantized_weights(c: Contraction, reals: Array, gains: Array | None, shapes: Shapes) -> Value:
    if gains is not None:
        axis = _channel_axis(c)
        reals = reals / gains.reshape([-1 if n == axis else 1 for n in range(reals.ndim)])
    scales = np.maximum(_peaks(c, reals) / 127, np.finfo(np.float32).tiny)
    builder = Builder.before(c.op)
    inputs = [_constant(builder, x) for x in (np.rint(reals / scales).astype(np.int8), scales)]
    output = permuting.empty(builder, shapes, reals.shape, c.right.value)
    return builder.emit(DequantizeOp(inputs, output, BlockFormat()))


def _channel_axis(c: Contraction) -> int | None:
    """The weights' axis that goes with the input's last summed one, if they have just one."""
    loop = c.op.maps[c.left.index].positions[_summed_axes(c.left, c)[-1]]
    loops = c.op.maps[c.right.index].positions
    is_plain = loop is not None and loops.count(loop) == 1 and not c.batch
    return loops.index(loop) if is_plain else None


def _constant(builder: Builder, array: Array) -> Value:
    return builder.emit(arith.ConstantOp(DenseElements(array)))


def repays(c: Contraction) -> bool:
    channels = _channels(c)
    fills_dots = channels % DOT_DEPTH == 0 or (channels >= _LEAST_CHANNELS and not c.batch)
    fits = _LEAST_STEPS <= expr.estimate(c.step_count) <= MOST_TERMS
    return fills_dots and fits and _may_round(c) and not _has_groups(c.right.value)


def suits_blocks(c: Contraction) -> bool:
    is_matmul = len(c.depth) == 1 and not access.is_windowed(c.op)
    has_blocks = isinstance(c.step_count, int) and c.step_count % LEAST_BLOCK == 0
    return is_matmul and has_blocks and c.step_count != 0 and _may_round(c)


def _may_round(c: Contraction) -> bool:
    weights = c.right.value
    return (
        c.sum_type == types.f32
        and access.is_constant(weights)
        and _is_known(weights)
        and expr.estimate(c.column_count) >= _LEAST_COLUMNS
        and not _gives_positions(c)
    )


def _channels(c: Contraction) -> int:
    plain = c.op.maps[c.left.index].positions
    return expr.estimate(expr.product(c.extents[loop] for loop in c.depth if loop in plain))


def _is_known(value: Value) -> bool:
    """A slice of a constant is not, if a loop or an input picks it."""
    op = value.op
    sources = [*op.operands, *op.captures()] if op else []
    if not sources:
        return isinstance(op, arith.ConstantOp | tensor.EmptyOp)
    return isinstance(value.type, ShapedType) and all(map(_is_known, sources))


def _has_groups(weights: Value) -> bool:
    """Such weights came in few bits. Rounding them again would only add to their error."""
    op = weights.op
    if isinstance(op, DequantizeOp):
        return op.format.group > 0
    return op is not None and access.is_view(op) and _has_groups(op.operands[0])


def _gives_positions(c: Contraction) -> bool:
    """Whether its result is soon cut to an index, which a small error would turn into another."""
    pending, seen = [c.op.result], set[Operation]()
    while pending:
        for user in set(pending.pop().users) - seen:
            seen.add(user)
            if is_elementwise(user) or access.is_view(user):
                casts = user.find(arith.CastOp)
                whole = (op for op in casts if isinstance(op, arith.FPToSIOp | arith.FPToUIOp))
                if any(op.result.type in (types.i32, types.i64) for op in whole):
                    return True
                pending.append(user.result)
    return False


def _summed_axes(use: Use, c: Contraction) -> Axes:
    """The axes along which one sum reads several elements. That of the channels comes last."""
    point, indexing = access.counters("loop", c.extents), c.op.maps[use.index]
    steps = {expr.as_var(point[loop]) for loop in c.depth}
    axes = [n for n, index in enumerate(indexing(point)) if steps & set(expr.variables(index))]
    return tuple(sorted(axes, key=lambda axis: indexing.positions[axis] is not None))


def evaluated(constant: Value) -> Array:
    op = constant.op
    assert op is not None
    return interpreter.evaluate(op, [evaluated(x) for x in (*op.operands, *op.captures())])[0]
