"""Counts what a dispatch does, for profiles."""

import math

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.signature import Signature
from tensmith.compiler.dialects import arith, linalg, tsm
from tensmith.compiler.ir import Index, Operation, expr, types

_NO_ARITHMETIC = (arith.CastOp, arith.CompareOp, arith.SelectOp)


def count_work(dispatch: tsm.DispatchOp, signature: Signature, shapes: Shapes) -> dict[str, Index]:
    """The arithmetic and the least memory traffic, in terms of the signature's variables."""
    arguments = dispatch.body.arguments
    looked_up = {value for op in dispatch.body for value in op.captures()}
    traffic = expr.total(
        expr.product(strided.shape) * types.dtype_of(arguments[n].shaped.element).itemsize
        for n, strided in signature.tensors.items()
        if arguments[n] not in looked_up
    )
    flops = expr.total(_flops(op, shapes) for op in dispatch.body)
    counts = {"flops": flops, "bytes": traffic}
    return {
        name: count
        for name, count in counts.items()
        if all(variable.name in signature.variables for variable in expr.variables(count))
    }


def layers_of(dispatch: tsm.DispatchOp) -> tuple[str, ...]:
    """The layers whose arithmetic is done here; failing that, those whose elements are moved."""
    computing = [op for op in dispatch.body if isinstance(op, tsm.AttentionOp) or _elementwise(op)]
    named = (op.location.layer for op in computing or [dispatch])
    return tuple(dict.fromkeys(layer for layer in named if layer))


def _elementwise(op: Operation) -> int:
    return sum(isinstance(nested, arith.ElementwiseOp) for nested in op.walk())


def _flops(op: Operation, shapes: Shapes) -> Index:
    if isinstance(op, tsm.AttentionOp):
        *rows, depth = shapes.of(op.query)
        keys, features = shapes.of(op.value)[-2:]
        return expr.product(rows) * keys * (depth + features) * 2
    if isinstance(op, linalg.GenericOp):
        free = sum(isinstance(nested, _NO_ARITHMETIC) for nested in op.walk())
        return expr.product(shapes.loops(op)) * (_elementwise(op) - free) // math.prod(op.unrolled)
    return 0
