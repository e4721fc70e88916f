"""Convolutions whose windows the copy engine gathers. A tile's row is a tap of one window."""

from typing import NamedTuple

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.schedules.cuda.hopper import copies
from tensmith.compiler.codegen.schedules.cuda.hopper.copies import Layout
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import SLAB, Tile, word
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.ir import Index, Value, expr, types
from tensmith.formats import ptx as launch

_MOST_STRIDE = 8
_REACHES = {1: 32767, 2: 127, 3: 15}  # of padding and taps, by the axes that windows move along


class Slide(NamedTuple):
    """How windows move along an axis of the image."""

    row: int
    stride: int
    tap: int | None
    """Like `row`, a loop of the contraction."""
    dilation: int
    first: Index = 0
    """Where the first window starts, which is minus the padding."""
    last: Index = 0
    """Where the last does, from the last pixel."""


class Image(NamedTuple):
    contraction: Contraction
    layout: Layout
    """Its axes are the batch's, those of `slides`, and the channels'."""
    item: int | None
    """The loop over the batch."""
    slides: list[Slide]
    channel: int


def find_image(kernel: Kernel, c: Contraction) -> Image | None:
    """None unless the left operand is such an image, with whole slabs of channels innermost."""
    rows, steps = ([n for n in loops if c.extents[n] != 1] for loops in (c.rows, c.depth))
    if not steps or c.extents[steps[-1]] % SLAB != 0:
        return None
    point, shape = access.counters("loop", c.extents), kernel.shapes.of(c.left.value)
    reads, (*taps, channel) = c.op.maps[c.left.index](point), steps
    axes = [
        n for k in (*rows, channel) for n, i in enumerate(reads) if expr.depends_on(i, point[k])
    ]
    is_one_each = len(axes) == len(rows) + 1 and reads[axes[-1]] == point[channel]
    if not is_one_each or sorted(axes) != [n for n, size in enumerate(shape) if size != 1]:
        return None
    found = (_slide(reads[axis], point, row, taps) for row, axis in zip(rows, axes, strict=False))
    slides = [slide for slide in found if slide]
    if len(slides) < len(rows) or not (unpadded := _without_padding(kernel, c.left.value, axes)):
        return None
    layout, starts = unpadded
    for n, (it, first, size) in enumerate(zip(slides, starts, layout.sizes, strict=False)):
        last = first + (c.extents[it.row] - 1) * it.stride - (size - 1)
        slides[n] = it._replace(first=first, last=last)
        if not expr.at_most(1, size) and not expr.at_most(shape[axes[n]] - size, _span(it, c)):
            return None  # It might have windows and no pixels, and then there is no map.
    item = slides.pop(0).row if slides[1:] and slides[0][1:] == (1, None, 1, 0, 0) else None
    if item is None:  # A batch of one, whose stride does not matter.
        layout = layout._replace(sizes=(1, *layout.sizes), strides=(SLAB, *layout.strides))
    reach = _REACHES.get(len(slides), -1)
    distances = (n for it in slides for n in (it.first, it.last, _span(it, c)))
    is_in_reach = slides and all(expr.within(n + reach, 2 * reach + 1) for n in distances)
    return Image(c, layout, item, slides, channel) if is_in_reach else None


def _slide(read: Index, point: Position, row: int, taps: list[int]) -> Slide | None:
    """If `read` is `row * stride + tap * dilation`."""
    tap = next((loop for loop in taps if expr.depends_on(read, point[loop])), None)
    counter = 0 if tap is None else point[tap]
    stride, dilation = expr.stride_of(read, point[row]), expr.stride_of(read, counter) or 1
    if not isinstance(stride, int) or not isinstance(dilation, int) or dilation < 1:
        return None
    is_plain = read == point[row] * stride + counter * dilation and 0 < stride <= _MOST_STRIDE
    return Slide(row, stride, tap, dilation) if is_plain else None


def _span(slide: Slide, c: Contraction) -> Index:
    """From a window's first tap to its last."""
    return 0 if slide.tap is None else (c.extents[slide.tap] - 1) * slide.dilation


def _without_padding(
    kernel: Kernel, image: Value, axes: list[int]
) -> tuple[Layout, list[Index]] | None:
    """How these axes lie in memory, and where each starts there."""
    shape = kernel.shapes.of(image)
    position = access.counters("axis", shape)
    if not (stored := copies.find_stored(kernel, Element(image, position))):
        return None
    counters, sizes = [position[n] for n in axes], [shape[n] for n in axes]
    starts: dict[int, Index] = {}
    for index, size in stored.bounds:
        n = next((n for n, x in enumerate(counters[:-1]) if isinstance(index - x, int)), None)
        if n is None or n in starts:
            return None
        starts[n], sizes[n] = index - counters[n], size
    moved = {str(counters[n]): counters[n] - start for n, start in starts.items()}
    layout = copies.layout_of(stored.array, expr.substitute(stored.address, moved), counters, sizes)
    if not layout or not all(layout.strides):
        return None
    return layout, [starts.get(n, 0) for n in range(len(axes))]


class WindowCopy:
    def __init__(self, group: Workgroup, image: Image, tile: Tile) -> None:
        self._group, self._e, self._image = group, group.e, image
        slides, kernel = image.slides[::-1], group.kernel
        corners = launch.Windows(
            tuple(ptx.formula(kernel, it.first) for it in slides),
            tuple(ptx.formula(kernel, it.last) for it in slides),
        )
        steps = 1, *(it.stride for it in slides), 1
        box = tile.span, tile.rows
        self.map = copies.describe(group, image.layout, tile, box, steps=steps, windows=corners)

    def start_at(self, row: Index) -> None:
        """Says which window the following tiles start with."""
        image, c = self._image, self._image.contraction
        at = dict(zip(c.rows, self._group.places(row, c.sizes(c.rows)), strict=True))
        self._window = [at[it.row] * it.stride + it.first for it in image.slides[::-1]]
        self._window.append(0 if image.item is None else at[image.item])

    def load(self, tile: Tile, step: Index, barrier: Value) -> None:
        e, image, c = self._e, self._image, self._image.contraction
        at = dict(zip(c.depth, self._group.places(step, c.sizes(c.depth)), strict=True))
        taps = (0 if it.tap is None else at[it.tap] * it.dilation for it in image.slides[::-1])
        ptx.instruction(
            e,
            f"cp.async.bulk.tensor.{len(self._window) + 1}d.shared::cluster.global.im2col"
            ".mbarrier::complete_tx::bytes [$tile], [$map, $corner], [$barrier], $taps;",
            tile=tile.address(0, 0),
            map=self.map,
            corner=[word(e, index) for index in (at[image.channel], *self._window)],
            barrier=barrier,
            taps=[e.scalar(e.index(tap)).to(types.i16).value for tap in taps],
        )
