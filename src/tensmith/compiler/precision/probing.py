"""Turns a model into a probe, which shows what its weights meet, and what other ones would do."""

from dataclasses import dataclass

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import Builder, Operation, TensorType, Value
from tensmith.compiler.precision.compression import Weights, find_weights
from tensmith.compiler.precision.layers import entry_point
from tensmith.compiler.precision.rounding import Floats
from tensmith.compiler.rewriting import permuting

Tap = tuple[int, int]
"""An output of the probe, counted from the end, and its axis that goes with a matrix's steps."""


@dataclass(frozen=True)
class Probed:
    matrix: Floats
    """As `[step, column]`."""
    taps: tuple[Tap, ...]
    """What it is multiplied by. That is unknown inside a loop or a branch."""


def make_probe(module: Operation) -> list[Probed]:
    """Gives the entry point one more input for each matrix, and one more output for each tap."""
    entry, shapes = entry_point(module), Shapes(module)
    tapped: dict[Value, int] = {}
    probed = []
    for weights in find_weights(entry, shapes):
        taps = {}
        for c, loop in weights.products:
            x, loops = c.left.value, c.op.maps[c.left.index].positions
            is_whole = c.extents[loop] == weights.constant.shaped.shape[weights.axis]
            if c.op.block is entry.body and loop in loops and is_whole:
                taps[-tapped.setdefault(x, len(tapped) + 1)] = loops.index(loop)
        probed.append(Probed(matrix := weights.matrix(), tuple(taps.items())))
        argument = entry.body.add_argument(
            TensorType(matrix.shape, weights.constant.shaped.element)
        )
        weights.constant.replace_with(_shaped(argument, weights, shapes))
    results = entry.body.terminator
    results.set_operands([*results.operands, *reversed(tapped)])
    entry.arg_attrs += ({},) * len(probed) if entry.arg_attrs else ()
    entry.res_attrs += ({},) * len(tapped) if entry.res_attrs else ()
    entry.update_type()
    return probed


def _shaped(matrix: Value, weights: Weights, shapes: Shapes) -> Value:
    assert weights.constant.op is not None
    builder, shape = Builder.before(weights.constant.op), weights.constant.shaped.shape
    order = [weights.axis, *(axis for axis in range(len(shape)) if axis != weights.axis)]
    if len(shape) != 2:
        matrix = builder.emit(tsm.ReshapeOp(matrix, permuting.permuted(shape, order)))
    return permuting.transposed(builder, shapes, matrix, permuting.inverse(order))
