"""Where a memref's elements are: in which base buffer, at what offset, with what strides."""

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.compiler import ir
from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import memref, tsm, util
from tensmith.compiler.dialects.slicing import Mixed, merge
from tensmith.errors import CompileError


class View(NamedTuple):
    """The offset and the strides count elements."""

    base: ir.Value
    offset: ir.Index
    sizes: Shape
    strides: Shape

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.sizes, self.strides, row_major(self.sizes), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def element_at(self, indices: Sequence[ir.Index]) -> "View":
        steps = (index * stride for index, stride in zip(indices, self.strides, strict=True))
        return View(self.base, self.offset + ir.expr.total(steps), (), ())


def row_major(sizes: Sequence[ir.Index]) -> Shape:
    return tuple(ir.expr.product(sizes[axis + 1 :]) for axis in range(len(sizes)))


def base_of(buffer: ir.Value) -> ir.Value:
    """The base under a flattened memref."""
    while isinstance(buffer.op, memref.ReinterpretCastOp):
        buffer = buffer.op.source
    return buffer


def dynamic_fields(type: ir.MemRefType) -> list[int]:
    """Which entries of `[offset, *sizes, *strides]` the type leaves open."""
    return [position for position, entry in enumerate(_static_fields(type)) if entry == ir.DYNAMIC]


def _static_fields(type: ir.MemRefType) -> tuple[int, ...]:
    layout = type.layout or ir.StridedLayout(())
    return (layout.offset, *type.shape, *layout.strides)


def _dense_layout(type: ir.MemRefType) -> ir.StridedLayout:
    sizes = [ir.expr.var("size") if size == ir.DYNAMIC else size for size in type.shape]
    return ir.StridedLayout(ir.types.static_shape(row_major(sizes)))


class Views:
    """Composes chains of subviews, casts and reshapes. Ask from the top down: it recurses."""

    def __init__(self, module: ir.Operation) -> None:
        self.shapes = Shapes(module)
        self._views: dict[ir.Value, View] = {}
        self._emitted: dict[tuple[ir.Block, ir.Index], ir.Value] = {}

    def of(self, buffer: ir.Value) -> View:
        if buffer not in self._views:
            self._views[buffer] = _refined(self._derive(buffer), buffer.type)
        return self._views[buffer]

    def emit(self, builder: ir.Builder, index: ir.Index) -> ir.Value:
        """Emits each expression once in a block, so it too must be asked from the top down."""
        if (key := (builder.block, index)) not in self._emitted:
            self._emitted[key] = self.shapes.emit(builder, index)
        return self._emitted[key]

    def flattened(self, builder: ir.Builder, value: ir.Value) -> ir.Value:
        """`value`, as one cast of its base if it is a memref."""
        if not isinstance(value.type, ir.MemRefType):
            return value
        return self.cast(builder, self.of(value), value.type)

    def cast(self, builder: ir.Builder, view: View, type: ir.MemRefType) -> ir.Value:
        def entries(static: Sequence[int], actual: Sequence[ir.Index]) -> list[Mixed]:
            pairs = zip(static, actual, strict=True)
            return [
                self.emit(builder, real) if said == ir.DYNAMIC else said for said, real in pairs
            ]

        layout = type.layout or _dense_layout(type)
        offsets = entries([layout.offset], [view.offset])
        sizes, strides = entries(type.shape, view.sizes), entries(layout.strides, view.strides)
        return builder.emit(memref.ReinterpretCastOp(view.base, offsets, sizes, strides, type))

    def describe(self, builder: ir.Builder, base: ir.Value, fields: Sequence[ir.Value]) -> ir.Value:
        """Views `base` as its own type, given the values of that type's `dynamic_fields`."""
        type = base.type
        assert isinstance(type, ir.MemRefType)
        offset, *rest = merge(_static_fields(type), fields)
        sizes, strides = rest[: type.rank], rest[type.rank :]
        if type.layout is None:
            strides = [self.shapes.mixed(builder, s) for s in row_major(self._indices(sizes))]
        return builder.emit(memref.ReinterpretCastOp(base, [offset], sizes, strides, type))

    def _derive(self, buffer: ir.Value) -> View:
        match op := buffer.op:
            case memref.CastOp() | memref.MemorySpaceCastOp():
                return self.of(op.source)
            case util.OptimizationBarrierOp():
                return self.of(op.operands[buffer.index])
            case memref.SubViewOp():
                return self._subview(op)
            case memref.ReinterpretCastOp():
                [offset], sizes, strides = map(self._indices, (op.offsets, op.sizes, op.strides))
                return View(self.of(op.source).base, offset, sizes, strides)
            case tsm.ReshapeOp():
                sizes = self._indices(op.sizes)
                return self.of(op.source)._replace(sizes=sizes, strides=row_major(sizes))
        if not isinstance(buffer.type, ir.MemRefType):
            raise CompileError(f"{op.location if op else 'an argument'}: a tensor has no rank")
        sizes = self.shapes.of(buffer)
        return View(buffer, 0, sizes, row_major(sizes))

    def _subview(self, op: memref.SubViewOp) -> View:
        source = self.of(op.source)
        offset = source.element_at(self._indices(op.offsets)).offset
        sizes, steps = self._indices(op.sizes), self._indices(op.strides)
        kept = op.kept_axes(op.result.shaped.shape)
        strides = tuple(source.strides[axis] * steps[axis] for axis in kept)
        return View(source.base, offset, tuple(sizes[axis] for axis in kept), strides)

    def _indices(self, entries: Sequence[Mixed]) -> Shape:
        return tuple(map(self.shapes.index, entries))


def _refined(view: View, type: ir.Type) -> View:
    """Takes the sizes that the type knows."""
    assert isinstance(type, ir.MemRefType)
    sizes = zip(type.shape, view.sizes, strict=True)
    return view._replace(sizes=tuple(real if said == ir.DYNAMIC else said for said, real in sizes))


def strided_type(view: View, shape: Sequence[int], element: ir.Type) -> ir.MemRefType:
    """The type that says all that is static about where `view` is."""
    offset, *strides = ir.types.static_shape((view.offset, *view.strides))
    return ir.MemRefType(tuple(shape), element, ir.StridedLayout(tuple(strides), offset))
