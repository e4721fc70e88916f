"""Named structured ops, and generics whose outputs are not indexed by their parallel loops."""

from collections.abc import Sequence

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import linalg, memref, tensor, tsm
from tensmith.compiler.dialects.idioms import as_value, runs_on_host, sizes_of
from tensmith.compiler.dialects.indices import emit_index
from tensmith.compiler.ir import AffineMap, Builder, ShapedType, Value
from tensmith.compiler.rewriting.normalize.control import loop_nest
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()


def _written_loops(op: linalg.StructuredOp) -> set[int] | None:
    """The loops that index the outputs, if each output is a permutation of the same ones."""
    maps = op.maps[len(op.inputs) :]
    loops = set(maps[0].used_dims)
    are_plain = all(m.is_projected_permutation and set(m.used_dims) == loops for m in maps)
    return loops if are_plain else None


def _generic_like(
    op: linalg.StructuredOp, builder: Builder, outputs: Sequence[Value], maps: Sequence[AffineMap]
) -> linalg.GenericOp:
    """Takes the body of `op`. The loops that do not index the outputs are the reductions."""
    reductions = [loop for loop in range(maps[0].dims) if loop not in maps[-1].used_dims]
    return builder.insert(linalg.GenericOp(op.inputs, outputs, maps, reductions).with_body_of(op))


@RULES.on(linalg.StructuredOp)
def generalize(op: linalg.StructuredOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    if not op.results or isinstance(op, linalg.FillOp) or not runs_on_host(op):
        return None
    written = _written_loops(op)
    if written is None:
        return _without_unit_axes(op, builder) or _as_procedure(op, builder)
    parallel = set(range(len(op.iterators))) - set(op.reduction_dims)
    if isinstance(op, linalg.GenericOp) and written == parallel:
        return None
    return _generic_like(op, builder, op.outputs, op.maps).results


def _without_unit_axes(op: linalg.StructuredOp, builder: Builder) -> list[Value] | None:
    """A reduction that keeps its axes writes at `(d0, 0)`."""
    outputs, maps = [], list(op.maps[: len(op.inputs)])
    written = list(zip(op.outputs, op.maps[len(op.inputs) :], strict=True))
    kept_axes = [
        [n for n, at in enumerate(access.results) if (at, output.shaped.shape[n]) != (0, 1)]
        for output, access in written
    ]
    if all(len(kept) == len(m.results) for kept, (_, m) in zip(kept_axes, written, strict=True)):
        return None
    for kept, (output, access) in zip(kept_axes, written, strict=True):
        sizes = sizes_of(builder, output)
        outputs.append(builder.emit(tsm.ReshapeOp(output, [sizes[n] for n in kept])))
        maps.append(AffineMap(access.dims, tuple(access.results[n] for n in kept)))
    results = zip(_generic_like(op, builder, outputs, maps).results, op.outputs, strict=True)
    return [builder.emit(tsm.ReshapeOp(new, sizes_of(builder, old))) for new, old in results]


def _as_procedure(op: linalg.StructuredOp, builder: Builder) -> list[Value]:
    """Scalar loops, in order, since several points may write to one place."""
    extents = {
        loop: size
        for operand, access in zip(op.operands, op.maps, strict=True)
        if isinstance(operand.type, ShapedType)
        for loop, size in zip(access.positions, sizes_of(builder, operand), strict=True)
    }
    tensors = [v for v in (*op.inputs, *op.captures()) if isinstance(v.type, ShapedType)]
    procedure = builder.insert(tsm.ProcedureOp((), tensors, op.outputs))
    buffers = dict(zip(tensors, procedure.buffers, strict=False))
    targets = procedure.buffers[len(tensors) :]

    def iteration(point: list[Value], _: list[Value]) -> list[Value]:
        def place(access: AffineMap) -> list[Value]:
            return [
                emit_index(builder, n, lambda name: point[int(name[1:])]) for n in access.results
            ]

        sources = zip([*(buffers.get(v, v) for v in op.inputs), *targets], op.maps, strict=True)
        elements = [
            builder.emit(memref.LoadOp(v, place(access))) if isinstance(v.type, ShapedType) else v
            for v, access in sources
        ]
        yielded = _inline_on_buffers(op, builder, elements, point, buffers)
        output_maps = op.maps[len(op.inputs) :]
        for element, target, access in zip(yielded, targets, output_maps, strict=True):
            builder.insert(memref.StoreOp(element, target, place(access)))
        return []

    with builder.inside(procedure.body):
        loops = range(len(op.iterators))
        bounds = [[as_value(builder, n) for n in (0, extents[loop], 1)] for loop in loops]
        loop_nest(builder, bounds, [], iteration)
        builder.insert(tsm.YieldOp(()))
    return procedure.results


def _inline_on_buffers(
    op: linalg.StructuredOp,
    builder: Builder,
    elements: Sequence[Value],
    point: Sequence[Value],
    buffers: dict[Value, Value],
) -> list[Value]:
    for index in op.find(linalg.IndexOp):
        index.replace_with([point[index.dim]])
    for gather in op.find(tensor.ExtractOp):
        load = memref.LoadOp(buffers[gather.tensor], gather.indices)
        gather.replace_with([Builder.before(gather).emit(load)])
    return builder.inline(op.body, elements)
