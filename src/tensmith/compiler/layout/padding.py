"""Pads an image of bytes without copying it: its producer writes into the middle of a fill.

Products of bytes are so quick that the copy would take a tenth of a convolution's time.
"""

from collections.abc import Sequence

from tensmith.compiler import ir
from tensmith.compiler.analysis.access import Element, counters, locate
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor
from tensmith.compiler.dialects.idioms import cast_to, filled
from tensmith.compiler.rewriting import permuting


def producer_of(pad: tensor.PadOp, shapes: Shapes) -> ir.Operation | None:
    """What computes the image, if the fill can be made before that."""
    is_fixed = not (pad.dynamic_low or pad.dynamic_high or arith.constant_number(pad.fill) is None)
    op = locate(Element(pad.source, counters("axis", shapes.of(pad.source))), shapes).tensor.op
    if not is_fixed or pad.fill.type != ir.types.i8 or not isinstance(op, linalg.GenericOp):
        return None
    # A view may bring in a size that is not known yet where the producer is.
    has_its_sizes = {*shapes.of(pad.source)} <= {
        *shapes.of(op.results[0]),
        *pad.source.shaped.shape,
    }
    return op if op.block is pad.block and has_its_sizes else None


def pad_in_place(pad: tensor.PadOp, shapes: Shapes, order: Sequence[int]) -> None:
    """`order` is that of the image's axes in memory."""
    producer, number = producer_of(pad, shapes), arith.constant_number(pad.fill)
    assert producer is not None and number is not None
    early, builder = ir.Builder.before(producer), ir.Builder.before(pad)
    sizes = [shapes.mixed(early, n) for n in permuting.permuted(shapes.of(pad.result), order)]
    whole = filled(early, arith.constant(early, number, pad.fill.type), sizes)
    image = permuting.transposed(builder, shapes, pad.source, order)
    place = permuting.permuted(pad.low, order), shapes.sizes(builder, image), [1] * len(order)
    whole = builder.emit(tensor.InsertSliceOp(image, whole, *place))
    padded = permuting.transposed(builder, shapes, whole, permuting.inverse(order))
    pad.replace_with([cast_to(builder, padded, pad.result.type)])
