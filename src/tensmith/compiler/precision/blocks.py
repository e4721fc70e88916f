"""Has matmuls with weights in groups multiply in integers.

Their kernels round each block of the left operand to bytes, sum its products with a group's codes
in i32, and scale that sum. This pass picks the matmuls, and lays out their codes for it.
"""

from dataclasses import dataclass, replace

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.dialects.quantized import DOT_DEPTH, DequantizeOp
from tensmith.compiler.ir import Builder, DenseElements, Operation, Pass, Statistics, types
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.precision import codes, int8


@dataclass(frozen=True)
class MultiplyInBlocks(Pass, name="multiply-in-blocks"):
    def run(self, module: Operation) -> Statistics:
        shapes, count = Shapes(module), 0
        for op in module.find(linalg.GenericOp):
            c = match_contraction(op, shapes)
            if c and int8.suits_blocks(c) and (decoder := block_decoder(c, shapes)):
                _deal_to_streams(decoder)
                op.in_blocks, count = True, count + 1
        erase_dead_ops(module)
        return Statistics({"num-in-blocks": count})


def block_decoder(c: Contraction, shapes: Shapes) -> DequantizeOp | None:
    """What decodes the weights, if whole groups of them lie along the sum."""
    point = access.counters("loop", c.extents)
    weight = access.locate(Element(c.right.value, c.op.maps[c.right.index](point)), shapes)
    op = weight.tensor.op
    if not isinstance(op, DequantizeOp) or op.result.shaped.element != types.f32:
        return None
    format, data = op.format, op.inputs[0].shaped
    has_groups = format.scales and format.group > 0 and format.group % int8.LEAST_BLOCK == 0
    is_along_sum = weight.position[format.axis] == point[c.depth[0]]
    has_columns = point[c.column] in weight.position and data.rank == len(weight.position)
    is_stored = data.element == types.i8 and data.shape[format.axis] > 1
    return op if has_groups and is_along_sum and has_columns and is_stored else None


def _deal_to_streams(op: DequantizeOp) -> None:
    """A shift and a mask then turn a word of codes into the bytes that an instruction takes."""
    format = op.format
    if format.streams == DOT_DEPTH:
        return
    count = op.result.shaped.shape[format.axis]
    whole = codes.unpacked(int8.evaluated(op.inputs[0]), format, count)
    # An importer may have unpacked them.
    bits = format.bits if format.signed else max(1, int(whole.max()).bit_length())
    format, builder = replace(format, bits=bits, streams=DOT_DEPTH), Builder.before(op)
    data = builder.emit(arith.ConstantOp(DenseElements(codes.packed(whole, format))))
    inputs = [data, *filter(None, (op.scales, op.offsets))]
    op.replace_with([builder.emit(DequantizeOp(inputs, op.outputs[0], format))])
