"""Lets a kernel store a tensor in both 32 and 16 bits, as a norm does before a residual sum."""

from dataclasses import dataclass

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.analysis.epilogues import find_epilogue
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.dialects.idioms import empty, is_elementwise, to_factor
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Operation, Pass, Value


@dataclass(frozen=True)
class StoreBothWidths(Pass, name="store-both-widths"):
    def run(self, module: Operation) -> None:
        roundings = [op for op in module.find(linalg.GenericOp) if _only_rounds(op)]
        if not roundings:
            return
        shapes = Shapes(module)
        anchors = (
            op
            for op in module.walk()
            if isinstance(op, tsm.AttentionOp) or match_contraction(op, shapes)
        )
        # An epilogue has a single result.
        taken = {step for op in anchors for step in find_epilogue(op, (), shapes)}
        for rounding in roundings:
            source = rounding.inputs[0].op
            if isinstance(source, linalg.GenericOp) and source not in taken and _is_stored(source):
                _join(source, rounding, shapes)


def _only_rounds(op: linalg.GenericOp) -> bool:
    first, *others = op.body.ops
    is_rounding = isinstance(first, arith.TruncFOp) and first.rough and len(others) == 1
    return is_rounding and len(op.maps) == 2 and op.maps[0] == op.maps[1]


def _is_stored(op: linalg.GenericOp) -> bool:
    """Whether it is computed element by element, for several readers."""
    if not is_elementwise(op) or op.unrolled or access.is_copy(op):
        return False
    readers = {user for user in op.result.users if not isinstance(user, tensor.DimOp)}
    return len(readers) > 1 and all(user.block is op.block for user in readers)


def _join(source: linalg.GenericOp, rounding: linalg.GenericOp, shapes: Shapes) -> None:
    builder = Builder.before(source)
    element = rounding.result.shaped.element
    narrow = empty(builder, shapes.sizes(builder, source.result), element)

    def body(*elements: Value) -> list[Value]:
        mapping = dict(zip(source.body.arguments, elements, strict=False))
        *steps, end = source.body.ops
        for step in steps:
            builder.insert(step.clone(mapping))
        wide = mapping.get(end.operands[0], end.operands[0])
        return [wide, to_factor(Scalar(builder, wide), element).value]

    maps = [*source.maps, source.maps[-1]]
    both = linalg.generic(builder, source.inputs, [*source.outputs, narrow], maps, body)
    rounding.replace_with([both.results[1]])
    source.replace_with([both.results[0]])
