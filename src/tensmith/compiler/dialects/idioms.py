"""The small groups of core ops that passes keep building and looking for."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed

Access = tuple[ir.Value, ir.AffineMap]
"""An input of a generic, and its map."""

_ROUNDER, _BITS_OF_ROUNDER = 1.5 * 2**23, 0x4B400000


def runs_on_host(op: ir.Operation) -> bool:
    """False inside the body of an op that becomes a kernel."""
    kernels = linalg.StructuredOp | tsm.ProcedureOp | tensor.PadOp | tensor.GenerateOp
    return not any(isinstance(outer, kernels) for outer in op.ancestors() if outer is not op)


def widened(element: ir.Type) -> ir.Type:
    """The type that sums of `element` are taken in."""
    return ir.types.f32 if isinstance(element, ir.FloatType) and element.width < 32 else element


def to_factor(x: Scalar, element: ir.Type) -> Scalar:
    """Rounds an f32 for a matrix instruction, which may take a subnormal number for zero."""
    return x.roughly(lambda wide: arith.TruncFOp(wide, ir.types.like(wide.type, element)))


def nearest_whole(x: Scalar) -> Scalar:
    """Of an f32 below 2²², as an i32. Adding a large number leaves that in the low bits."""
    return (x + _ROUNDER).bitcast(ir.types.i32) - _BITS_OF_ROUNDER


def constant_of(builder: ir.Builder, array: NDArray[Any], type: ir.Type) -> ir.Value:
    if isinstance(type, ir.ShapedType):
        return builder.emit(arith.ConstantOp(ir.DenseElements(array, type)))
    if isinstance(type, ir.FloatType):
        return builder.emit(arith.ConstantOp(ir.FloatAttr(float(array), type)))
    return builder.emit(arith.ConstantOp(ir.IntegerAttr(int(array), type)))


def sizes_of(builder: ir.Builder, value: ir.Value) -> list[Mixed]:
    def measured(axis: int) -> ir.Value:
        return builder.emit(tensor.DimOp(value, arith.constant(builder, axis)))

    return [
        measured(n) if size == ir.DYNAMIC else size for n, size in enumerate(value.shaped.shape)
    ]


def as_value(builder: ir.Builder, size: Mixed) -> ir.Value:
    return size if isinstance(size, ir.Value) else arith.constant(builder, size)


def cast_to(builder: ir.Builder, value: ir.Value, type: ir.Type) -> ir.Value:
    return value if value.type == type else builder.emit(tensor.CastOp(value, type))


def empty(builder: ir.Builder, sizes: Sequence[Mixed], element: ir.Type) -> ir.Value:
    return builder.emit(tensor.EmptyOp(sizes, element))


def empty_like(builder: ir.Builder, value: ir.Value, type: ir.Type) -> ir.Value:
    """An empty tensor of `type`, as large as `value`."""
    assert isinstance(type, ir.ShapedType)
    sizes = zip(type.shape, sizes_of(builder, value), strict=True)
    mixed = [as_value(builder, size) if static == ir.DYNAMIC else static for static, size in sizes]
    return empty(builder, mixed, type.element)


def loop_position(builder: ir.Builder, loops: int) -> list[Scalar]:
    """In the body of a generic: the current point."""
    return [Scalar(builder, builder.emit(linalg.IndexOp(loop))) for loop in range(loops)]


def filled(builder: ir.Builder, scalar: ir.Value, sizes: Sequence[Mixed]) -> ir.Value:
    return builder.emit(linalg.FillOp(scalar, empty(builder, sizes, scalar.type)))


def computed(
    builder: ir.Builder,
    output: ir.Value,
    inputs: Sequence[Access],
    formula: Callable[..., Scalar],
) -> ir.Value:
    """A generic with one loop for each axis of `output`. `formula` gets the inputs' elements."""
    maps = [*(access for _, access in inputs), ir.AffineMap.identity(output.shaped.rank)]

    def body(*elements: ir.Value) -> ir.Value:
        return formula(*(Scalar(builder, element) for element in elements[:-1])).value

    return linalg.generic(builder, [value for value, _ in inputs], [output], maps, body).result


def splat_value(builder: ir.Builder, value: ir.Value) -> ir.Value | None:
    """The scalar that every element of a tensor is, if that is plain to see."""
    if isinstance(value.op, linalg.FillOp) and value.op.inputs[0].type == value.shaped.element:
        return value.op.inputs[0]
    elements = arith.constant_elements(value)
    if elements is None or not elements.is_splat:
        return None
    return constant_of(builder, elements.array.flat[0], value.shaped.element)


def splat_number(value: ir.Value) -> float | None:
    """The number that a scalar is, or that every element of a tensor is."""
    if isinstance(value.op, linalg.FillOp):
        value = value.op.inputs[0]
    elements = arith.constant_elements(value)
    if elements is not None:
        return float(elements.array.flat[0]) if elements.is_splat else None
    return arith.constant_number(value)


def pads_with_zeros(op: ir.Operation | None) -> bool:
    return isinstance(op, tensor.PadOp) and splat_number(op.fill) == 0


def is_plain(access: ir.AffineMap) -> bool:
    """Whether each index is a loop or a constant."""
    results = zip(access.results, access.positions, strict=True)
    return all(isinstance(result, int) or loop is not None for result, loop in results)


def reads_whole(argument: ir.Value) -> bool:
    """Whether the generic reads every element of this input, and finds each by loops alone."""
    op = argument.block.parent_op
    assert isinstance(op, linalg.GenericOp)
    shape = getattr(op.operands[argument.index].type, "shape", ())
    loops = [
        n for n, size in zip(op.maps[argument.index].positions, shape, strict=True) if size != 1
    ]
    return None not in loops and len(set(loops)) == len(loops)


def is_elementwise(op: ir.Operation | None) -> bool:
    """Whether `op` is a generic that writes each element of its one result just once."""
    return (
        isinstance(op, linalg.GenericOp)
        and len(op.results) == 1
        and not op.reduction_dims
        and op.maps[-1].is_permutation
    )
