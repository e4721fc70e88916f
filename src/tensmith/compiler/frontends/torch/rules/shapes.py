"""Views, and other ops that move elements without looking at them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, sizes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.reductions import normalized_axes
from tensmith.compiler.frontends.builder.slicing import PadMode, checked_position, slice_range
from tensmith.compiler.frontends.torch.promotion import cast
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError


def with_axis(x: Tensor) -> Tensor:
    """PyTorch lets the axes 0 and -1 name a 0-d tensor's only element."""
    return x if x.rank else x.reshape((1,))


rule("view.default", "_unsafe_view", "reshape", "view_copy.default")(tb.reshape)
rule("view_as", "reshape_as")(lambda x, other: tb.reshape(x, other.shape))
rule("unflatten.int")(tb.unflatten)
rule("unsqueeze")(lambda x, axis: tb.expand_dims(x, axis))
rule("permute")(tb.transpose)
rule("flip")(lambda x, axes: tb.flip(x, *axes) if x.rank else x)
rule("expand_as")(lambda x, other: tb.broadcast_to(x, other.shape))
rule("tril")(lambda x, diagonal: tb.triangle(x, tb.from_known(diagonal), upper=False))
rule("triu")(lambda x, diagonal: tb.triangle(x, tb.from_known(diagonal), upper=True))


@rule("flatten.using_ints")
def flatten(x: Tensor, first: int, last: int) -> Tensor:
    x = with_axis(x)
    return tb.flatten(x, x.axis(first), x.axis(last) + 1)


@rule("squeeze.default", "squeeze.dim", "squeeze.dims")
def squeeze(x: Tensor, axes: int | Sequence[int] | None = None, *, node: fx.Node) -> Tensor:
    """The trace decides which axes go, since the rank cannot wait for the run."""
    traced = _traced_input(node).shape
    listed = normalized_axes(x, axes) if x.rank else []
    dropped = [n for n in listed if statically_known_true(traced[n] == 1)]
    for n in sorted(set(listed) - set(dropped)):
        message = f"the export assumes that squeeze keeps axis {n}, so its size must not be 1"
        sizes.require(1 - sizes.is_equal(x.shape[n], 1), message)
    return tb.squeeze(x, *dropped)


@rule("transpose.int", "t")
def transpose(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return tb.transpose(x, order)


@rule("expand")
def expand(x: Tensor, shape: Sequence[Index], *, implicit: bool = False) -> Tensor:
    own = (1,) * (len(shape) - x.rank) + x.shape
    return tb.broadcast_to(x, [a if b == -1 else b for a, b in zip(own, shape, strict=True)])


@rule("prims.broadcast_in_dim")
def broadcast_in_dim(x: Tensor, shape: Sequence[Index], axes: Sequence[int]) -> Tensor:
    return tb.broadcast_to(tb.expand_dims(x, *set(range(len(shape))) - set(axes)), shape)


@rule("repeat")
def repeat(x: Tensor, counts: Sequence[Index]) -> Tensor:
    return tb.tile(tb.expand_dims(x, *range(len(counts) - x.rank)), counts)


@rule("cat.default")
def cat(parts: Sequence[Tensor], axis: int, *, dtype: DType) -> Tensor:
    if all(x.shape == (0,) for x in parts):
        return parts[0]
    return tb.concatenate([x.astype(dtype) for x in parts], axis)


@rule("stack")
def stack(parts: Sequence[Tensor], axis: int, *, dtype: DType) -> Tensor:
    return tb.stack([x.astype(dtype) for x in parts], axis)


@rule("slice.Tensor")
def slice_(x: Tensor, axis: int, start: Index | None, end: Index | None, step: Index) -> Tensor:
    start = _start_of_new_part(start, x.shape[x.axis(axis)])
    return x[(*[slice(None)] * x.axis(axis), slice(start, end, step))]


def _start_of_new_part(start: Index | None, size: Index) -> Index | None:
    """As in `mask[:, -new:]`. With -0 it would take all, so later sizes would follow the cache."""
    if start is None or isinstance(start, int) or not sizes.is_joined(size):
        return start
    if not (expr.at_most(start, 0) and expr.at_most(-start, size)):
        return start
    is_from_end = sizes.any_of(sizes.is_less(start, 0), sizes.is_equal(size, 0))
    sizes.require(is_from_end, "a slice of the last {} of {} needs at least one", -start, size)
    return size + start


@rule("select.int")
def select(x: Tensor, axis: int, position: Index) -> Tensor:
    return x[(*[slice(None)] * x.axis(axis), position)]


@rule("slice_scatter")
def slice_scatter(
    x: Tensor, update: Tensor, axis: int, start: Index | None, end: Index | None, step: Index
) -> Tensor:
    axis = x.axis(axis)
    first, count, step = slice_range(slice(start, end, step), x.shape[axis])
    update = tb.broadcast_to(update.astype(x.dtype), tb.replaced(x.shape, axis, count))
    if count == 0 or count == x.shape[axis]:
        return x if count == 0 else update
    starts, steps = tb.replaced([0] * x.rank, axis, first), tb.replaced([1] * x.rank, axis, step)
    return tb.insert_slice(x, update, starts, steps)


@rule("select_scatter")
def select_scatter(x: Tensor, update: Tensor, axis: int, position: Index) -> Tensor:
    starts = tb.replaced([0] * x.rank, x.axis(axis), checked_position(position, x.shape[axis]))
    return tb.insert_slice(x, tb.expand_dims(update.astype(x.dtype), axis), starts)


rule("split_with_sizes")(tb.split)


@rule("split.Tensor")
def split(x: Tensor, size: Index, axis: int, *, node: fx.Node) -> list[Tensor]:
    full_parts = len(node.meta["val"]) - 1
    last = x.shape[axis] - full_parts * size
    sizes.require(sizes.is_less(last, size + 1), "{} must split into {} parts", x, full_parts + 1)
    return tb.split(x, [*[size] * full_parts, last], axis)


@rule("chunk")
def chunk(x: Tensor, count: int, axis: int, *, node: fx.Node) -> list[Tensor]:
    return split(x, expr.ceildiv(x.shape[axis], count), axis, node=node)


@rule("unbind.int")
def unbind(x: Tensor, axis: int, *, node: fx.Node) -> list[Tensor]:
    return [tb.squeeze(part, axis) for part in tb.split(x, [1] * len(node.meta["val"]), axis)]


@rule("roll")
def roll(x: Tensor, shifts: Sequence[Index], axes: Sequence[int]) -> Tensor:
    if not axes:
        return roll(tb.flatten(x), shifts, [0]).reshape(x.shape)
    for shift, axis in zip(shifts, axes, strict=True) if x.rank else ():
        moved = shift % sizes.maximum(x.shape[axis], 1)
        x = tb.concatenate(tb.split(x, [x.shape[axis] - moved, moved], axis)[::-1], axis)
    return x


@rule("diagonal.default")
def diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    axes = x.axis(first), x.axis(second)
    x = tb.transpose(x, [*(n for n in range(x.rank) if n not in axes), *axes])
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    length = sizes.minimum(*x.shape[-2:])
    return tb.diagonal(tb.extract_slice(x, [0] * x.rank, (*x.shape[:-2], length, length)))


@rule("diagonal_scatter")
def diagonal_scatter(x: Tensor, update: Tensor, offset: int, first: int, second: int) -> Tensor:
    rows, columns = x.axis(first), x.axis(second)

    def place(i: Sequence[Any]) -> list[Any]:
        others = iter(i)
        along = {rows: i[-1] + max(-offset, 0), columns: i[-1] + max(offset, 0)}
        return [along[n] if n in along else next(others) for n in range(x.rank)]

    return tb.scatter(x, update.astype(x.dtype), place, independent=range(update.rank))


@rule("unfold")
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if x.rank == 0:
        return with_axis(x)[:size]
    axis = x.axis(axis)
    message = "axis {} of {} is shorter than a slice of {}"
    count = sizes.nonnegative(x.shape[axis] - size, message, axis, x, size) // step + 1
    shape = (*tb.replaced(x.shape, axis, count), size)
    return tb.compute(shape, lambda i: x.at(*tb.replaced(i[:-1], axis, i[axis] * step + i[-1])))


def _traced_input(node: fx.Node) -> torch.Tensor:
    traced: torch.Tensor = node.all_input_nodes[0].meta["val"]
    return traced


def _memory_order(node: fx.Node) -> list[int]:
    """How PyTorch would store the first input's axes, outermost first."""
    traced = _traced_input(node)
    order = list(traced.dim_order())
    is_whole = statically_known_true(traced.storage_offset() == 0)
    if not is_whole or not traced.permute(order).is_contiguous():
        raise CompileError("it looks at the memory of a view; make its input contiguous")
    return order


def _strided(
    memory: Tensor, shape: Sequence[Index], strides: Sequence[Index], offset: Index | None
) -> Tensor:
    def place(i: Sequence[Index]) -> Index:
        return (offset or 0) + expr.total(n * s for n, s in zip(i, strides, strict=True))

    is_inside = sizes.is_less(place([size - 1 for size in shape]), memory.size)
    is_empty = sizes.is_equal(expr.product(shape), 0)
    message = "the view reaches beyond its input: its shape is [{}], and there are {} elements"
    sizes.require(sizes.any_of(is_inside, is_empty), message, list(shape), memory.size)
    return tb.compute(shape, lambda i: memory.at(place(i)))


@rule("as_strided")
def as_strided(x: Tensor, *view: Any, node: fx.Node) -> Tensor:
    return _strided(tb.flatten(tb.transpose(x, _memory_order(node))), *view)


@rule("as_strided_scatter")
def as_strided_scatter(x: Tensor, update: Tensor, *view: Any, node: fx.Node) -> Tensor:
    order = _memory_order(node)
    stored = tb.transpose(x, order)
    places = _strided(tb.arange(x.size), *view)
    memory = tb.scatter(tb.flatten(stored), update.astype(x.dtype), lambda i: [places.at(*i)])
    return tb.transpose(memory.reshape(stored.shape), [order.index(n) for n in range(x.rank)])


@rule("sym_stride.int")
def sym_stride(x: Tensor, axis: int, *, node: fx.Node) -> Index:
    order = _memory_order(node)
    return expr.product(x.shape[n] for n in order[order.index(x.axis(axis)) + 1 :])


@rule("sym_storage_offset")
def sym_storage_offset(_: Tensor, *, node: fx.Node) -> Index:
    _memory_order(node)
    return 0


@rule("resize")
def resize(x: Tensor, shape: Sequence[Index]) -> Tensor:
    return tb.pad(tb.flatten(x), [(0, expr.product(shape) - x.size)]).reshape(shape)


def _pairs(widths: Sequence[Index]) -> list[tuple[Index, Index]]:
    """PyTorch lists the last axis first."""
    return list(zip(widths[::2], widths[1::2], strict=True))[::-1]


@rule("constant_pad_nd")
def constant_pad(x: Tensor, widths: Sequence[Index], value: Operand) -> Tensor:
    return tb.pad(x, _pairs(widths), cast(value, x.dtype))


@rule("pad")
def pad(x: Tensor, widths: Sequence[Index], mode: str, value: Operand | None) -> Tensor:
    if mode == "constant":
        return constant_pad(x, widths, 0 if value is None else value)
    modes: dict[str, PadMode] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    pairs = _pairs(widths)
    if mode == "circular":
        return tb.pad_with_own(x, pairs, modes[mode])
    grown = tb.pad_with_own(
        x, [(sizes.maximum(a, 0), sizes.maximum(b, 0)) for a, b in pairs], modes[mode]
    )
    return tb.pad(grown, [(sizes.minimum(a, 0), sizes.minimum(b, 0)) for a, b in pairs])


rule(*(f"reflection_pad{n}d" for n in (1, 2, 3)))(lambda x, widths: pad(x, widths, "reflect", 0))
rule(*(f"replication_pad{n}d" for n in (1, 2, 3)))(lambda x, widths: pad(x, widths, "replicate", 0))
