"""Ops that make tensors or rearrange them."""

from collections.abc import Sequence

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, noise, sizes
from tensmith.compiler.frontends.builder.shaping import squeeze_all
from tensmith.compiler.frontends.builder.slicing import Padding, PadMode
from tensmith.compiler.frontends.builder.tensor import Subscript
from tensmith.compiler.frontends.rule_tables import option
from tensmith.compiler.frontends.tflite.registry import (
    axis_from,
    fixed,
    moves,
    raw,
    rule,
    shape_from,
    size_from,
)
from tensmith.compiler.ir import Index, expr

raw("SHAPE")(lambda x: tb.from_known(x.shape))
raw("RANK")(lambda x: tb.from_known(x.rank))
moves("BROADCAST_TO")(lambda x, shape: tb.broadcast_to(x, shape_from(shape)))
moves("EXPAND_DIMS")(lambda x, axis: tb.expand_dims(x, axis_from(axis)))
moves("FILL")(lambda shape, value: tb.broadcast_to(value.reshape(()), shape_from(shape)))
moves("REVERSE_V2")(lambda x, axes: tb.flip(x, *fixed(axes, "the axes")))
moves("TILE")(lambda x, repeats: tb.tile(x, shape_from(repeats)))
moves("TRANSPOSE")(lambda x, order: tb.transpose(x, fixed(order, "the order of the axes")))


def _pairs(widths: Tensor) -> Padding:
    numbers = widths.integers()
    return list(zip(numbers[::2], numbers[1::2], strict=True))


@raw("ZEROS_LIKE")
def zeros_like(x: Tensor) -> Tensor:
    return tb.full(x.shape, 0, x.dtype)


@rule("BROADCAST_ARGS")
def broadcast_args(a: Tensor, b: Tensor) -> Tensor:
    return tb.from_known(tb.broadcast_shapes(shape_from(a), shape_from(b)))


@rule("RANGE")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = (x.reshape(()) for x in (start, limit, delta))
    span, step = abs(limit - start), abs(delta)
    count = tb.ceil(span / step) if start.is_float else (span + step - 1) // step
    return start + tb.arange(size_from(count), start.dtype) * delta


@rule("RANDOM_UNIFORM")
def random_uniform(shape: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return noise.uniform(shape_from(shape), dtypes.float32, abs(seed ^ seed2))


@rule("RANDOM_STANDARD_NORMAL")
def random_normal(shape: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return noise.normal(shape_from(shape), dtypes.float32, abs(seed ^ seed2))


@rule("MULTINOMIAL")
def multinomial(logits: Tensor, count: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return noise.categorical(logits, size_from(count), abs(seed ^ seed2))


@moves("RESHAPE")
def reshape(x: Tensor, shape: Tensor | None = None, *, new_shape: Sequence[int] = ()) -> Tensor:
    if shape is None or shape.rank != 1:
        return x.reshape(() if new_shape == [0] else new_shape)  # as old files spell a scalar
    return x.reshape([n if n == -1 else sizes.as_size(n, "a size") for n in shape.integers()])


@moves("SQUEEZE")
def squeeze(x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    return tb.squeeze(x, *{*map(x.axis, squeeze_dims)}) if squeeze_dims else squeeze_all(x)


@moves("CONCATENATION")
def concatenation(*parts: Tensor, axis: int = 0) -> Tensor:
    return tb.concatenate(parts, axis)


@moves("PACK")
def pack(*parts: Tensor, axis: int = 0) -> Tensor:
    return tb.stack(parts, axis)


@moves("UNPACK")
def unpack(x: Tensor, *, num: int, axis: int) -> list[Tensor]:
    return [tb.squeeze(part, axis) for part in tb.split(x, [1] * num, axis)]


@moves("SPLIT")
def split(axis: Tensor, x: Tensor, *, num_splits: int) -> list[Tensor]:
    return tb.split_evenly(x, num_splits, axis_from(axis))


@moves("SPLIT_V")
def split_v(x: Tensor, lengths: Tensor, axis: Tensor) -> list[Tensor]:
    along, parts = axis_from(axis), lengths.integers()
    rest = x.shape[x.axis(along)] - expr.total(parts) - 1
    return tb.split(x, [rest if n == -1 else n for n in parts], along)


@moves("SLICE")
def slice_(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    starts, shape = [sizes.as_size(n, "a slice's start") for n in begin.integers()], []
    for start, count, length in zip(starts, size.integers(), x.shape, strict=True):
        count = sizes.choose(sizes.is_equal(count, -1), length - start, count)
        sizes.require(sizes.is_less(start + count, length + 1), "a slice ends outside {}", x)
        shape.append(sizes.as_size(count, "a slice's size"))
    return tb.extract_slice(x, starts, shape)


@moves("STRIDED_SLICE")
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    def entry(n: int, start: Index, stop: Index, step: Index) -> Subscript:
        bit = 1 << n
        if (ellipsis_mask | new_axis_mask) & bit:
            return ... if ellipsis_mask & bit else None
        if shrink_axis_mask & bit:
            return 0 if begin_mask & bit else start
        stop = start + stop if offset else stop
        return slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)

    bounds = zip(begin.integers(), end.integers(), strides.integers(), strict=True)
    return tb.subscript(x, [entry(n, *each) for n, each in enumerate(bounds)])


@moves("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    what = "the room around an update"
    room = [sizes.as_size(n - k, what) for n, k in zip(x.shape, update.shape, strict=True)]
    clamped = map(sizes.minimum, (sizes.maximum(n, 0) for n in starts.integers()), room)
    return tb.insert_slice(x, update, list(clamped))


@moves("PAD", "PADV2")
def pad(x: Tensor, widths: Tensor, fill: Tensor | None = None, *, zero: Operand) -> Tensor:
    return tb.pad(x, _pairs(widths), zero if fill is None else fill)


@moves("MIRROR_PAD")
def mirror_pad(x: Tensor, widths: Tensor, *, mode: int = 0) -> Tensor:
    modes: dict[int, PadMode] = {0: "reflect", 1: "symmetric"}
    return tb.pad_with_own(x, _pairs(widths), option("the mode", mode, modes))


@moves("DEPTH_TO_SPACE")
def depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    blocks = tb.moveaxis(tb.unflatten(x, 3, (block_size, block_size, -1)), 3, 2)
    return tb.flatten(tb.flatten(blocks, 3, 5), 1, 3)


@moves("SPACE_TO_DEPTH")
def space_to_depth(x: Tensor, *, block_size: int) -> Tensor:
    blocks = tb.unflatten(tb.unflatten(x, 2, (-1, block_size)), 1, (-1, block_size))
    return tb.flatten(tb.moveaxis(blocks, 2, 3), 3)


@moves("SPACE_TO_BATCH_ND")
def space_to_batch(x: Tensor, block: Tensor, widths: Tensor, *, zero: Operand) -> Tensor:
    steps = fixed(block, "the block's shape")
    x = tb.pad(x, [*_pairs(widths), *[(0, 0)] * (x.rank - 1 - len(steps))], zero)
    for axis, step in reversed(list(enumerate(steps, 1))):
        x = tb.flatten(tb.moveaxis(tb.unflatten(x, axis, (-1, step)), axis + 1, 0), 0, 2)
    return x


@moves("BATCH_TO_SPACE_ND")
def batch_to_space(x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    steps = fixed(block, "the block's shape")
    for axis, step in enumerate(steps, 1):
        x = tb.flatten(tb.moveaxis(tb.unflatten(x, 0, (step, -1)), 0, axis + 1), axis, axis + 2)
    return tb.pad(x, [*_pairs(-crops), *[(0, 0)] * (x.rank - 1 - len(steps))])
