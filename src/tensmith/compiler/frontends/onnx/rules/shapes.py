"""Ops that make tensors or rearrange them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.graph import current
from tensmith.compiler.frontends.builder.shaping import squeeze_all
from tensmith.compiler.frontends.builder.slicing import PadMode, slice_range
from tensmith.compiler.frontends.onnx.outlines import is_whole
from tensmith.compiler.frontends.onnx.registry import (
    Integers,
    Node,
    integers,
    numpy_dtype,
    option,
    rule,
)
from tensmith.compiler.frontends.onnx.rules.axes import checked_axes, marked, spread, without
from tensmith.compiler.frontends.onnx.strings import Strings, strings
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

# What exporters write for "to the end". ONNX Runtime takes these for that in either direction.
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def shape_from(source: Integers) -> list[Index]:
    return [sizes.as_size(size, "a size") for size in integers(source)]


@rule("Identity")
def identity(x: Any = None) -> tuple[Any]:
    return (x,)


@rule("Constant")
def constant(**attributes: Any) -> Tensor | Strings:
    [(name, value)] = attributes.items()
    if isinstance(value, Tensor | Strings):
        return value
    if name.startswith("value_string"):
        return strings(value)
    kinds = {"value_int": dtypes.int64, "value_float": dtypes.float32}
    return tb.constant(value, option("the attribute", name.removesuffix("s"), kinds))


@rule("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    fill = tb.constant(0, dtypes.float32) if value is None else value.reshape(())
    return tb.broadcast_to(fill, shape_from(shape))


@rule("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return tb.from_known(x.shape[start:end])


@rule("Size")
def size(x: Tensor) -> Tensor:
    return tb.from_known(x.size)


@rule("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    start, limit, delta = (x.reshape(()).widened() for x in (start, limit, delta))
    if start.is_float and not all(map(is_whole, (start, limit, delta))):
        first, end, stride = (x.astype(dtypes.float64) for x in (start, limit, delta))
        count = tb.ceil((end - first) / stride).integer()
    else:
        span, step = limit.integer() - start.integer(), delta.integer()
        sizes.require(1 - sizes.is_equal(step, 0), "a range's step must not be 0")
        ahead = sizes.choose(sizes.is_less(step, 0), -span, span)
        count = expr.ceildiv(ahead, sizes.maximum(step, -step))
    steps = tb.arange(sizes.maximum(count, 0), start.dtype)
    return (start + steps * delta).astype(dtype)


@rule("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = map(tb.arange, x.shape)
    return tb.equal(rows[:, None] + k, columns).astype(numpy_dtype(dtype) if dtype else x.dtype)


@rule("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = shape.integers()
    for axis, size in enumerate(wanted[: 0 if allowzero else x.rank]):
        if _may_ask_for_copy(x, wanted, axis):
            wanted[axis] = sizes.choose(sizes.is_equal(size, 0), x.shape[axis], size)
    inferred = [sizes.is_equal(size, -1) for size in wanted]
    if all(isinstance(mark, int) for mark in inferred):
        return x.reshape([n if n == -1 else sizes.as_size(n, "a size") for n in wanted])
    message = "only one size can be inferred, but the shape is [{}]"
    sizes.require(sizes.is_less(expr.total(inferred), 2), message, wanted)
    given = [
        sizes.as_size(sizes.choose(c, 1, n), "a size")
        for c, n in zip(inferred, wanted, strict=True)
    ]
    rest = x.size // sizes.maximum(expr.product(given), 1)
    return x.reshape([sizes.choose(c, rest, n) for c, n in zip(inferred, given, strict=True)])


def _may_ask_for_copy(x: Tensor, wanted: Sequence[Index], axis: int) -> bool:
    """Whether a call must look for a 0 in the wanted size, which stands for the size in `x`.

    Looking hides how the size relates to others. So a mere regrouping of `x`'s own sizes, such as
    `[n // 7, 7]`, is taken as it is: with a 0 there, `x` is empty or the call fails.
    """
    size, others = wanted[axis], expr.product(tb.replaced(wanted, axis))
    if isinstance(size, int) or not sizes.at_most(0, size):
        return True
    if sizes.at_most(1, size) or any(sizes.known_equal(size, own) for own in x.shape):
        return False
    is_foreign = not set(expr.variables(size)) <= set(expr.variables(x.size))
    return is_foreign or (x.size % size != 0 and (others == -1 or others * x.shape[axis] == x.size))


@rule("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return tb.regroup(x, (expr.product(x.shape[:axis]), expr.product(x.shape[axis:])))


@rule("Squeeze")
def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    if axes is None or not integers(axes):
        return squeeze_all(x)
    listed = list(dict.fromkeys(checked_axes(axes, x.rank)))
    for axis in listed:
        message = "axis {} of {} must have size 1"
        sizes.require(sizes.is_equal(sizes.pick(axis, x.shape), 1), message, axis, x)
    return tb.regroup(x, without(x.shape, marked(listed, x.rank), len(listed)))


@rule("Unsqueeze")
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    rank = x.rank + len(integers(axes))
    marks = marked(checked_axes(axes, rank), rank)
    sources = (axis - expr.total(marks[:axis]) for axis in range(rank))
    old = (sizes.pick(source, (*x.shape, 1)) for source in sources)
    return tb.regroup(x, [sizes.choose(new, 1, size) for new, size in zip(marks, old, strict=True)])


@rule("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return tb.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@rule("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return tb.concatenate(parts, axis)


@rule("Split")
def split(
    x: Tensor, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0, node: Node
) -> list[Tensor]:
    if split is not None and integers(split):
        return tb.split(x, integers(split), axis)
    if not num_outputs:
        return tb.split_evenly(x, len(node.outputs), axis)
    length = x.shape[x.axis(axis)]
    step = expr.ceildiv(length, num_outputs)
    ends = [sizes.minimum(n * step, length) for n in range(1, num_outputs)]
    return tb.split(x, [b - a for a, b in zip([0, *ends], [*ends, length], strict=True)], axis)


@rule("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return tb.broadcast_to(x, tb.broadcast_shapes(x.shape, shape_from(shape)))


@rule("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return tb.tile(x, shape_from(repeats))


@rule("Slice")
def slice_(
    x: Tensor,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Tensor:
    if isinstance(starts, Tensor) and isinstance(ends, Tensor):
        # A slice of open bounds, such as `offsets[i : i + 1]`, has a length that the run checks.
        guess = 1 if axes is None else len(integers(axes))
        starts, ends = (
            y if isinstance(y.size, int) else y.reshape((guess,)) for y in (starts, ends)
        )
    count = len(integers(starts))
    listed = checked_axes(range(count) if axes is None else axes, x.rank)
    marked(listed, x.rank)
    strides = integers([1] * count if steps is None else steps)
    ranges = []
    for axis, start, end, step in zip(
        listed, integers(starts), integers(ends), strides, strict=True
    ):
        size = sizes.pick(axis, x.shape)
        ranges.append(slice_range(_as_python_slice(start, end, step, size), size))
    whole = [0] * x.rank, x.shape, [1] * x.rank
    first, shape, stride = (spread(listed, [r[n] for r in ranges], whole[n]) for n in range(3))
    return tb.extract_slice(x, first, [sizes.as_size(n, "a size") for n in shape], stride)


def _as_python_slice(start: Index, end: Index, step: Index, size: Index) -> slice:
    step = sizes.maximum(step, 1 - 2**63)  # the lowest integer has no negative
    backward = sizes.is_less(step, 0)
    # Backwards from before the first element, ONNX takes that element and Python takes none.
    start = sizes.choose(backward, sizes.maximum(start, -size), start)
    if end in _OPEN_ENDS or (backward == 1 and end in (-(2**31), 1 - 2**31)):
        return slice(start, None, step)
    if backward != 0 and current().depends_on_data(end):
        is_open = sizes.any_of(*(sizes.is_equal(end, n) for n in _OPEN_ENDS))
        end = sizes.choose(backward * is_open, -size - 1, end)
    return slice(start, end, step)


@rule("Pad")
def pad(
    x: Tensor,
    pads: Integers,
    value: Operand | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    listed, widths = checked_axes(range(x.rank) if axes is None else axes, x.rank), integers(pads)
    if len(widths) != 2 * len(listed):
        raise CompileError(f"expected {2 * len(listed)} pads, but got {len(widths)}")
    lows, highs = (
        spread(listed, w, [0] * x.rank) for w in (widths[: len(listed)], widths[len(listed) :])
    )
    padding = list(zip(lows, highs, strict=True))
    modes: dict[str, PadMode | None] = {
        "constant": None,
        "edge": "edge",
        "reflect": "reflect",
        "wrap": "wrap",
    }
    if own := option("mode", mode, modes):
        return tb.pad_with_own(x, padding, own)
    if value is None or (isinstance(value, Tensor) and value.size == 0):
        value = 0
    return tb.pad(x, padding, value)


@rule("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    listed = checked_axes(range(x.rank) if axes is None else axes, x.rank)
    growth = [
        new - old
        for new, old in zip(spread(listed, shape_from(shape), x.shape), x.shape, strict=True)
    ]
    lows = [sizes.maximum(n, 0) // 2 - sizes.maximum(-n, 0) // 2 for n in growth]
    return tb.pad(x, [(low, n - low) for low, n in zip(lows, growth, strict=True)])


@rule("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, _, h, w = x.shape
    if option("mode", mode, {"DCR": True, "CRD": False}):
        blocks = tb.transpose(tb.unflatten(x, 1, (blocksize, blocksize, -1)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = tb.transpose(tb.unflatten(x, 1, (-1, blocksize, blocksize)), (0, 1, 4, 2, 5, 3))
    return tb.regroup(blocks, (n, blocks.shape[1], h * blocksize, w * blocksize))


@rule("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    blocks = tb.unflatten(tb.unflatten(x, 3, (-1, blocksize)), 2, (-1, blocksize))
    order = option("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    return tb.flatten(tb.transpose(blocks, order), 1, 4)
