"""How a CPU wants its weights: in panels as wide as its register tile."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.schedules.cpu.contraction.blocking import choose_blocking
from tensmith.compiler.codegen.schedules.cpu.contraction.blocks import stripes_for
from tensmith.compiler.dialects import arith, linalg, tensor
from tensmith.compiler.ir import AffineMap, Builder, Operation, Pass, Value, expr
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.layout.packing import Panel, pack_weights
from tensmith.compiler.precision.blocks import block_decoder
from tensmith.compiler.rewriting import permuting
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.cpu_names import parse_target

# From these sizes on, a right operand that is no constant repays being packed in every call.
_LEAST_ROWS, _LEAST_SIDE = 48, 256


@dataclass(frozen=True)
class PackWeights(Pass, name="pack-weights"):
    target: str = "cpu"

    def run(self, module: Operation) -> None:
        shapes, target = Shapes(module), parse_target(self.target)
        _agree_on_panels(module, shapes, target)
        pack_weights(module, lambda contraction: _panel_of_weights(contraction, target, shapes))
        for op in module.find(linalg.GenericOp):
            contraction = match_contraction(op, shapes)
            if contraction and _repays_packing(contraction, target):
                width = _panel(contraction, target).width
                contraction.right.set(_packed_at_run_time(contraction, width, shapes))


def _panel(contraction: Contraction, target: CpuTarget) -> Panel:
    blocking = choose_blocking(contraction, target)
    return Panel(blocking.tile.columns, blocking.steps_at_once)


def _panel_of_weights(contraction: Contraction, target: CpuTarget, shapes: Shapes) -> Panel:
    panel = _panel(contraction, target)
    if contraction.op.in_blocks and (decoder := block_decoder(contraction, shapes)):
        return replace(panel, stripes=stripes_for(decoder.format))
    return panel


def _agree_on_panels(module: Operation, shapes: Shapes, target: CpuTarget) -> None:
    """Entry points pack equal weights alike, so the file has one copy. The most rows decide."""
    alike: dict[Hashable, list[tuple[Operation, Contraction]]] = defaultdict(list)
    for function in module.body:
        for op in function.find(linalg.GenericOp):
            if (c := match_contraction(op, shapes)) and access.is_constant(c.right.value):
                sizes = tuple(c.sizes((c.column, *c.depth)))
                alike[sizes, c.sum_type, c.right.value.shaped.element].append((function, c))
    for users in alike.values():
        if len({function for function, _ in users}) > 1:
            leader = max((contraction for _, contraction in users), key=_typical_rows)
            width = _panel(leader, target).width
            for _, contraction in users:
                contraction.op.panel = width


def _typical_rows(contraction: Contraction) -> int:
    return expr.estimate(contraction.row_count)


def _repays_packing(contraction: Contraction, target: CpuTarget) -> bool:
    blocking = choose_blocking(contraction, target)
    depth = expr.estimate(contraction.step_count)
    columns = contraction.column_count
    return (
        isinstance(columns, int)
        and min(columns, depth) >= _LEAST_SIDE
        and _typical_rows(contraction) >= _LEAST_ROWS
        and not access.is_constant(contraction.right.value)
        and blocking.steps_at_once == 1
        and blocking.plan is None  # which stages it anyway
    )


def _packed_at_run_time(contraction: Contraction, width: int, shapes: Shapes) -> Value:
    builder, source = Builder.before(contraction.op), contraction.right.value
    shape, loops = shapes.of(source), contraction.op.maps[contraction.right.index].positions
    order = (None, *contraction.batch, contraction.column, *contraction.depth)
    axes = sorted(range(len(loops)), key=lambda axis: order.index(loops[axis]))
    column = loops.index(contraction.column)
    panels = expr.ceildiv(shape[column], width)
    if extra := expr.estimate(panels * width - shape[column]):
        high = [extra * (axis == column) for axis in range(len(shape))]
        grown = source.shaped.with_shape(n + more for n, more in zip(shape, high, strict=True))
        zero = arith.constant(builder, 0, grown.element)
        source = builder.emit(tensor.PadOp(source, [0] * len(shape), high, zero, grown))

    reads = [dim(axes.index(axis)) * (width if axis == column else 1) for axis in range(len(axes))]
    reads[column] += dim(len(axes))
    sizes = [*(panels if axis == column else shape[axis] for axis in axes), width]
    packed = permuting.copy(builder, shapes, source, AffineMap(len(sizes), tuple(reads)), sizes)
    packed.stored = True
    position = (*(dim(n) // width if n == column else dim(n) for n in axes), dim(column) % width)
    return permuting.copy(
        builder, shapes, packed.result, AffineMap(len(axes), position), shape
    ).result
