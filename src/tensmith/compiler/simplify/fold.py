"""Computes at compile time what depends only on constants."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tensmith.compiler import interpreter, ir
from tensmith.compiler.analysis.access import is_copy
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.dialects.idioms import constant_of, filled, is_plain, runs_on_host
from tensmith.compiler.dialects.quantized import DequantizeOp
from tensmith.compiler.interpreter.machine import Array
from tensmith.compiler.interpreter.structured import steps_to_run
from tensmith.compiler.ir.rewrite import erase_dead_ops, has_no_effect
from tensmith.compiler.simplify.fold_scales import fold_scales
from tensmith.errors import Error

_SMALL_BYTES = 4096  # a constant this small is kept, whatever it came from
_MAX_GROWTH = 2  # halves may become floats, but quantised weights stay as they are
_MAX_TRIED_BYTES = 4 << 20  # a larger result is computed only if it will be kept
_MAX_POINTS = 1 << 28  # of a loop nest that runs on whole arrays
_MAX_STEPS = 1 << 10  # that the interpreter takes one after another


@dataclass(frozen=True)
class FoldConstants(ir.Pass, name="fold-constants"):
    """Evaluates ops on constants, unless that would make the weights much larger."""

    keeps_codes: bool = True
    """Whether quantised matrices stay so however small they are, for products to take.

    Those in groups, or in fewer than 8 bits, always do.
    """

    def run(self, module: ir.Operation) -> ir.Statistics:
        folder = _Folder(Shapes(module))
        for op in [op for op in module.walk() if op.results and op.pure and runs_on_host(op)]:
            if not self._keeps(op):
                folder.visit(op)
        erase_dead_ops(module)
        scales = fold_scales(module)
        erase_dead_ops(module)
        return Counter({"folded": folder.folded, "scales": scales})

    def _keeps(self, op: ir.Operation) -> bool:
        if isinstance(op.parent_op, tsm.AlternativeOp):  # which folds with its operands
            return True
        if not isinstance(op, DequantizeOp) or op.result.shaped.rank <= 1:
            return False
        return self.keeps_codes or op.format.group > 0 or op.format.bits < 8


@dataclass(frozen=True)
class _Known:
    array: Array
    cost: int
    """The bytes of constants that the file needs in order to have this value."""


class _Folder:
    """A value that is too large to keep is still known, since its users may be small again."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.known: dict[ir.Value, _Known] = {}
        self.folded = 0

    def visit(self, op: ir.Operation) -> None:
        if op.parent is None or not all(value in self.known for value in op.operands):
            return
        sources = [*op.operands, *op.captures()]
        if not all(value in self.known for value in sources):
            return
        cost = sum(self.known[value].cost for value in set(sources))
        if not self._is_affordable(op, cost):
            return
        try:
            arrays = interpreter.evaluate(op, [self.known[value].array for value in sources])
        except Error:  # it fails if and when it runs
            return
        for result, array in zip(op.results, arrays, strict=True):
            self._settle(op, result, np.asarray(array), cost)
        if not any(result.uses for result in op.results):
            self._erase(op)

    def _is_affordable(self, op: ir.Operation, cost: int) -> bool:
        shaped = [result.type for result in op.results if isinstance(result.type, ir.ShapedType)]
        if not all(isinstance(t, ir.TensorType) and t.is_static for t in shaped):
            return False
        if not has_no_effect(op) or isinstance(op, tsm.DispatchOp) or op.name.startswith("scf."):
            return False
        is_free = isinstance(op, arith.ConstantOp | tensor.EmptyOp | linalg.FillOp)
        if is_free or (isinstance(op, linalg.GenericOp) and is_copy(op) and is_plain(op.maps[0])):
            return True
        size = sum(type.size * ir.types.dtype_of(type.element).itemsize for type in shaped)
        return size <= max(_MAX_TRIED_BYTES, _MAX_GROWTH * cost) and self._is_quick(op)

    def _is_quick(self, op: ir.Operation) -> bool:
        tensors = [self.known[value].array for value in op.operands]
        if isinstance(op, tsm.ProcedureOp):
            return sum(array.size for array in tensors) <= _MAX_STEPS
        if not isinstance(op, linalg.StructuredOp):
            return True
        loops = self.shapes.loops(op)
        extents = [extent for extent in loops if isinstance(extent, int)]
        is_bounded = len(extents) == len(loops) and math.prod(extents) <= _MAX_POINTS
        return is_bounded and steps_to_run(op, extents) <= _MAX_STEPS

    def _settle(self, op: ir.Operation, result: ir.Value, array: Array, cost: int) -> None:
        """Records what `result` is, and replaces it where the constant is worth having."""
        builder = ir.Builder.before(op)
        if isinstance(op, tensor.EmptyOp | linalg.FillOp) or _is_undefined(op):
            self.known[result] = _Known(array, 0)
            return
        if array.size > 1 and _is_uniform(array):
            scalar = constant_of(builder, array[(0,) * array.ndim], result.shaped.element)
            value, known = filled(builder, scalar, array.shape), _Known(array, 0)
        elif isinstance(op, arith.ConstantOp):
            value, known = result, _Known(array, array.nbytes)
        elif _repeats(array) or array.nbytes > max(_SMALL_BYTES, _MAX_GROWTH * cost):
            value, known = result, _Known(array, cost)
        else:
            # What has grown counts as what it grew from, so that it cannot double at each step.
            value = constant_of(builder, array, result.type)
            known = _Known(array, min(cost, array.nbytes))
        self.known[value] = known
        if value is not result:
            result.replace_with(value)
            self.folded += 1

    def _erase(self, op: ir.Operation) -> None:
        """Also forgets the constants that only `op` used, which frees their memory."""
        sources = set(op.operands)
        op.erase()
        for value in (*sources, *op.results):
            if not value.uses:
                self.known.pop(value, None)
                if isinstance(value.op, arith.ConstantOp) and value.op is not op:
                    value.op.erase()
                    value.op.attributes.clear()


def _is_undefined(op: ir.Operation) -> bool:
    is_view = isinstance(op, tsm.ReshapeOp | tensor.ExtractSliceOp | tensor.CastOp)
    return is_view and isinstance(op.operands[0].op, tensor.EmptyOp)


def _repeats(array: Array) -> bool:
    axes = zip(array.shape, array.strides, strict=True)
    return array.size > 0 and any(size > 1 and stride == 0 for size, stride in axes)


def _is_uniform(array: Array) -> bool:
    """Looks at a corner first, so that ordinary weights are not read."""
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    bits = distinct.view(f"u{array.itemsize}")
    corner = bits.flat[:64]
    return bool((corner == corner[0]).all() and (bits == corner[0]).all())
