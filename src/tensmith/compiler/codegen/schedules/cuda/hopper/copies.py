"""Copies from the device's memory into tiles, which go on while the threads that began them do."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.emitter import Emitter
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import CHUNK, ELEMENT_BYTES, Tile, word
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.dialects import arith, linalg, tensor
from tensmith.compiler.dialects.ptx import TensorMapOp
from tensmith.compiler.ir import Index, Operation, Type, Value, expr, types
from tensmith.formats.ptx import TensorMap

_MOST_AXES = 5


class Stored(NamedTuple):
    """Where an element lies in memory."""

    array: Array
    address: Index
    bounds: list[tuple[Index, Index]]
    """Indices with their ends. Unless each lies in its range, the element is a zero of padding."""

    @property
    def element(self) -> Type:
        return self.array.buffer.shaped.element


def find_stored(kernel: Kernel, element: Element) -> Stored | None:
    """None unless only views, widenings and padding with zeros lie between it and memory."""
    shapes, bounds = kernel.shapes, list[tuple[Index, Index]]()
    while (op := (element := access.locate(element, shapes)).tensor.op) is not None:
        if not (_pads_with_zeros(op) or _only_widens(op)):
            return None
        element = access.source_of(element, shapes)
        if isinstance(op, tensor.PadOp):
            axes = zip(element.position, shapes.of(element.tensor), strict=True)
            bounds += [axis for axis in axes if not expr.within(*axis)]
    array = kernel.arrays[element.tensor]
    return Stored(array.flat, array.address(element.position), bounds)


def _pads_with_zeros(op: Operation) -> bool:
    if not isinstance(op, tensor.PadOp):
        return False
    [fill] = op.body.terminator.operands
    is_converted = isinstance(fill.op, arith.TruncFOp | arith.ExtFOp)
    return arith.constant_number(fill.op.operands[0] if fill.op and is_converted else fill) == 0


def _only_widens(op: Operation) -> bool:
    if not isinstance(op, linalg.GenericOp) or len(op.uses) != 2 or op.reduction_dims:
        return False
    source, [value] = op.body.arguments[0], op.body.terminator.operands
    if isinstance(value.op, arith.TruncFOp) and value.type == source.type:  # there and back
        value = value.op.operand
    return isinstance(value.op, arith.ExtFOp) and value.op.operand is source


class Layout(NamedTuple):
    """Matrices whose rows are contiguous and aligned. Its axes are any of a batch, then theirs."""

    array: Array
    offset: Index
    sizes: tuple[Index, ...]
    strides: tuple[Index, ...]

    @property
    def element(self) -> Type:
        return self.array.buffer.shaped.element

    @property
    def axes(self) -> list[int]:
        """Innermost first, without those of the batch that all share one matrix."""
        count = len(self.sizes)
        return [axis for axis in reversed(range(count)) if axis >= count - 2 or self.strides[axis]]


def find_layout(
    kernel: Kernel, source: Value, position: Callable[..., Position], sizes: Sequence[Index]
) -> Layout | None:
    """Of the elements at `position(*batch, row, column)`, if the copy engine can read them."""
    counters = access.counters("axis", tuple(sizes))
    stored = find_stored(kernel, Element(source, position(*counters)))
    if not stored or stored.bounds:
        return None
    return layout_of(stored.array, stored.address, counters, sizes)


def layout_of(
    array: Array, address: Index, counters: Sequence[Index], sizes: Sequence[Index]
) -> Layout | None:
    """Of the elements at `address`, as the `counters` run up to their `sizes`."""
    found = (expr.stride_of(address, counter) for counter in counters)
    strides = [stride for stride in found if stride is not None]
    if len(strides) < len(sizes) or any(expr.depends_on(s, c) for s in strides for c in counters):
        return None
    offset = address - expr.total(s * c for s, c in zip(strides, counters, strict=True))
    if sizes[-2] == 1:
        strides[-2] = CHUNK.width
    layout = Layout(array, offset, tuple(sizes), tuple(strides))
    is_aligned = all(n % CHUNK.width == 0 and expr.at_most(0, n) for n in (offset, *strides[:-1]))
    fits = strides[-1] == 1 and strides[-2] != 0 and len(layout.axes) <= _MOST_AXES
    return (
        layout
        if is_aligned and fits and types.byte_width(layout.element) == ELEMENT_BYTES
        else None
    )


def describe(
    group: Workgroup, layout: Layout, tile: Tile, box: tuple[int, ...], **more: Any
) -> Value:
    """Adds a tensor map to the kernel's launch, and returns its address."""
    kernel, launch, axes = group.kernel, group.kernel.function.launch, layout.axes
    described = TensorMap(
        binding=layout.array.buffer.index,
        element=str(layout.element),
        sizes=tuple(ptx.formula(kernel, layout.sizes[axis]) for axis in axes),
        strides=tuple(ptx.formula(kernel, layout.strides[n] * ELEMENT_BYTES) for n in axes[1:]),
        box=box,
        offset=ptx.formula(kernel, layout.offset * ELEMENT_BYTES),
        swizzle=tile.span * ELEMENT_BYTES,
        **more,
    )
    maps = launch.get("maps", ())
    kernel.function.launch = launch | {"maps": (*maps, described)}
    return group.e.emit(TensorMapOp(len(maps)))


def prefetch_map(e: Emitter, address: Value) -> None:
    """Ahead of the first copy, which would else wait for it."""
    ptx.instruction(e, "prefetch.tensormap [$map];", map=address)


class BulkCopy:
    """Fills tiles through the copy engine, at the word of one thread. It pads with zeros."""

    def __init__(self, group: Workgroup, layout: Layout, tile: Tile, sharers: int = 1) -> None:
        """With `sharers`, each workgroup of a cluster reads some of the rows, for them all."""
        self._e, self._axes, self._sharers = group.e, layout.axes, sharers
        box = tile.span, tile.rows // sharers, *(1 for _ in self._axes[2:])
        self.map = describe(group, layout, tile, box)

    def prefetch(self) -> None:
        prefetch_map(self._e, self.map)

    def load(self, tile: Tile, corner: Sequence[Index], barrier: Value, rank: Index = 0) -> None:
        """`corner` has the axes of the layout, and `rank` counts among the sharers."""
        text = f"cp.async.bulk.tensor.{len(self._axes)}d.shared::cluster.global"
        text += ".mbarrier::complete_tx::bytes"
        operands = "[$tile], [$map, $corner], [$barrier]"
        if self._sharers > 1:
            text += f".multicast::cluster {operands}, {(1 << self._sharers) - 1};"
        else:
            text += f" {operands};"
        row = rank * (tile.rows // self._sharers)
        for column in range(0, tile.columns, tile.span):
            start, target = self._moved(corner, row, column), tile.address(row, column)
            ptx.instruction(self._e, text, tile=target, map=self.map, corner=start, barrier=barrier)

    def warm(self, tile: Tile, corner: Sequence[Index], rank: Index = 0) -> None:
        """Brings what `load` would read into the cache, which is safe at any time."""
        text = f"cp.async.bulk.prefetch.tensor.{len(self._axes)}d.L2.global [$map, $corner];"
        for column in range(0, tile.columns, tile.span):
            start = self._moved(corner, rank * (tile.rows // self._sharers), column)
            ptx.instruction(self._e, text, map=self.map, corner=start)

    def _moved(self, corner: Sequence[Index], down: Index, across: Index) -> list[Value]:
        position = *corner[:-2], corner[-2] + down, corner[-1] + across
        return [word(self._e, position[axis]) for axis in self._axes]


def copy_async(
    group: Workgroup,
    tile: Tile,
    row: Index,
    column: Index,
    array: Array,
    address: Index,
    guard: Value | None,
) -> None:
    """A thread copies an aligned chunk. Where `guard` is false, it reads none and stores zeros."""
    e = group.e
    target, source = tile.address(row, column), ptx.address(e, array, (address,))
    text = "cp.async.cg.shared.global [$target], [$source], 16"
    if guard is None:
        ptx.instruction(e, f"{text};", target=target, source=source)
    else:
        skips = (~e.scalar(guard)).value
        ptx.instruction(e, f"{text}, $skips;", target=target, source=source, skips=skips)
