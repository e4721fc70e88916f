"""Recognises the 3x3 convolutions that Winograd's method can compute."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from numpy.typing import NDArray

from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor
from tensmith.compiler.ir import Index, Value, types
from tensmith.compiler.ir.attributes import dim


@dataclass(frozen=True)
class Convolution:
    """The orders list the axes for batch, height, width and channel."""

    op: linalg.GenericOp
    image: Value
    margins: tuple[Index, Index]
    """The rows of zeros above the image, and the columns to its left."""
    image_order: tuple[int, ...]
    result_order: tuple[int, ...]
    filter: NDArray[Any]
    """By height, width, input channel and output channel."""


def match_convolution(op: linalg.GenericOp, shapes: Shapes) -> Convolution | None:
    found = match_contraction(op, shapes)
    if found is None or found.batch or len(found.rows) != 3 or len(found.depth) != 3:
        return None
    weights, start = arith.constant_elements(found.right.value), op.outputs[0].op
    starts_at_zero = (
        isinstance(start, linalg.FillOp) and arith.constant_number(start.inputs[0]) == 0
    )
    if (
        weights is None
        or not starts_at_zero
        or {v.shaped.element for v in op.operands} != {types.f32}
    ):
        return None
    reads, filter_loops = op.maps[found.left.index].results, op.maps[found.right.index].positions
    windows = [
        pair for pair in product(found.rows, found.depth) if dim(pair[0]) + dim(pair[1]) in reads
    ]
    if len(reads) != 4 or len(windows) != 2 or any(found.extents[tap] != 3 for _, tap in windows):
        return None
    (height, tap_y), (width, tap_x) = windows
    batch, channel = {*found.rows} - {height, width}, {*found.depth} - {tap_y, tap_x}
    if len(batch) != 1 or len(channel) != 1:
        return None
    taps = (tap_y, tap_x, *channel, found.column)
    inner = [dim(height) + dim(tap_y), dim(width) + dim(tap_x), dim(*channel)]
    if sorted(filter_loops, key=str) != sorted(taps, key=str) or inner[2] not in reads:
        return None
    image_order = [reads.index(read) for read in inner]
    [batch_axis] = set(range(4)) - set(image_order)
    is_one_image = reads[batch_axis] == 0 and found.extents[min(batch)] == 1
    if reads[batch_axis] != dim(*batch) and not is_one_image:
        return None
    result_order = map(op.maps[-1].positions.index, (*batch, height, width, found.column))
    filter = weights.array.transpose([filter_loops.index(loop) for loop in taps]).copy()
    image, low = _without_zeros(found.left.value, image_order[:2], shapes)
    return Convolution(op, image, low, (batch_axis, *image_order), (*result_order,), filter)


def _without_zeros(
    image: Value, axes: list[int], shapes: Shapes
) -> tuple[Value, tuple[Index, Index]]:
    """The image under a padding of its height and width, and where in the padding it starts."""
    pad = image.op
    if not isinstance(pad, tensor.PadOp) or arith.constant_number(pad.fill) != 0:
        return image, (0, 0)
    sizes = enumerate(zip(shapes.of(image), shapes.of(pad.source), strict=True))
    if any(new != old for axis, (new, old) in sizes if axis not in axes):
        return image, (0, 0)
    top, left = (shapes.index(pad.low[axis]) for axis in axes)
    return pad.source, (top, left)
