"""The strides and offsets of views, as far as types know them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tensmith.compiler.dialects.slicing import SliceOp
from tensmith.compiler.ir import DYNAMIC, AffineMap, MemRefType, StridedLayout, expr
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.types import is_unranked, static_shape

Groups = Sequence[Sequence[int]]


def layout_of(type: MemRefType) -> StridedLayout:
    return type.layout or StridedLayout(_row_major(type.shape))


def with_identity_layout(type: MemRefType) -> MemRefType:
    return replace(type, layout=None)


def with_dynamic_layout(type: MemRefType) -> MemRefType:
    if is_unranked(type):
        return type
    return replace(type, layout=StridedLayout((DYNAMIC,) * type.rank, DYNAMIC))


def cast(type: MemRefType, shape: Sequence[int]) -> MemRefType:
    """What is known of the layout when the same buffer is given this shape."""
    result = type.with_shape(shape)
    if is_unranked(type) or is_unranked(result):
        return with_dynamic_layout(with_identity_layout(result))
    return result


def from_affine_map(layout: AffineMap) -> StridedLayout | None:
    """The strides of a map with one linear result."""
    if len(layout.results) != 1:
        return None
    strides = [expr.stride_of(layout.results[0], dim(n)) for n in range(layout.dims)]
    if None in strides:
        return None
    [offset] = static_shape(layout([0] * layout.dims))
    return StridedLayout(static_shape(strides), offset)


def can_cast(source: MemRefType, target: MemRefType) -> bool:
    """Whether every buffer of type `source`, if it has the sizes of `target`, has its layout."""
    if source.memory_space != target.memory_space:
        return False
    if is_unranked(source) or is_unranked(target):
        return cast(source, target.shape) == target
    if source.layout == target.layout:
        return True
    have, need = layout_of(source), layout_of(target)
    if target.layout is None and DYNAMIC in need.strides:  # those are unknown, but not free
        return False
    pairs = zip((have.offset, *have.strides), (need.offset, *need.strides), strict=True)
    return all(needed in (DYNAMIC, had) for had, needed in pairs)


def sliced(type: MemRefType, op: SliceOp, shape: Sequence[int]) -> MemRefType:
    """The type of the view of this `shape` that the offsets, sizes and strides of `op` select."""
    layout = layout_of(type)
    terms = [layout.offset, *map(_times, op.static_offsets, layout.strides)]
    kept = op.kept_axes(shape)
    strides = tuple(_times(layout.strides[axis], op.static_strides[axis]) for axis in kept)
    offset = DYNAMIC if DYNAMIC in terms else sum(terms)
    return replace(type, shape=tuple(shape), layout=StridedLayout(strides, offset))


def collapsed(type: MemRefType, groups: Groups, shape: Sequence[int]) -> MemRefType | None:
    """The view that joins each group of axes; None unless they are sure to be evenly spaced."""
    if type.layout is None:
        return type.with_shape(shape)
    strides = []
    for group in groups:
        if not _are_nested(type, group):
            return None
        inner = next((axis for axis in reversed(group) if type.shape[axis] != 1), group[0])
        may_be_unit = type.shape[inner] == DYNAMIC and inner != group[0]
        strides.append(DYNAMIC if may_be_unit else type.layout.strides[inner])
    return _view(type, shape, strides)


def expanded(type: MemRefType, groups: Groups, shape: Sequence[int]) -> MemRefType:
    """The view that splits each axis into a group."""
    if type.layout is None:
        return type.with_shape(shape)
    strides = [
        _times(step, stride)
        for group, stride in zip(groups, type.layout.strides, strict=True)
        for step in _row_major([shape[axis] for axis in group])
    ]
    return _view(type, shape, strides or [1] * len(shape))


def reshaped(type: MemRefType, shape: Sequence[int]) -> MemRefType | None:
    """The same elements under any other shape; None unless they are sure to be contiguous."""
    if type.layout is None:
        return type.with_shape(shape)
    steps = [
        stride for size, stride in zip(type.shape, type.layout.strides, strict=True) if size != 1
    ]
    if steps[-1:] not in ([], [1]) or not _are_nested(type, range(type.rank)):
        return None
    return _view(type, shape, _row_major(shape))


def _view(type: MemRefType, shape: Sequence[int], strides: Sequence[int]) -> MemRefType:
    layout = StridedLayout(tuple(strides), layout_of(type).offset)
    return replace(type, shape=tuple(shape), layout=layout)


def _are_nested(type: MemRefType, axes: Sequence[int]) -> bool:
    """Whether each axis steps over exactly one run of the next. Axes of size 1 never step."""
    strides = layout_of(type).strides
    return all(
        DYNAMIC != strides[outer] == _times(strides[inner], type.shape[inner])
        for outer, inner in pairwise(axis for axis in axes if type.shape[axis] != 1)
    )


def _row_major(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = _times(strides[axis], shape[axis])
    return tuple(strides)


def _times(a: int, b: int) -> int:
    if 0 in (a, b):
        return 0
    return DYNAMIC if DYNAMIC in (a, b) else a * b
