"""Rounds the operands of products with weights, and of attention, to bf16. Sums stay in f32."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.epilogues import find_epilogue
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, math, tensor, tsm
from tensmith.compiler.dialects.idioms import computed, empty, is_elementwise, to_bf16_factor
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import (
    AffineMap,
    Builder,
    DenseElements,
    Operation,
    Pass,
    Statistics,
    Type,
    Use,
    Value,
    expr,
    types,
)
from tensmith.compiler.ir.rewrite import erase_dead_ops

# Smaller products gain nothing, and tend to compute positions or angles.
_LEAST_STEPS, _LEAST_COLUMNS = 16, 8
_LEAST_QUERIES = 64


@dataclass(frozen=True)
class MultiplyInBf16(Pass, name="multiply-in-bf16"):
    default: str = "bf16"
    """The precision of the products that have none of their own."""
    attention: bool = False
    cache_bytes: int = 0
    """If given, a larger image is stored narrow between a product and a pool or depthwise sum."""

    def run(self, module: Operation) -> Statistics:
        ops = [
            op for op in module.find(linalg.GenericOp) if (op.precision or self.default) == "bf16"
        ]
        attentions = module.find(tsm.AttentionOp) if self.attention else []
        if not ops and self.default == "f32":
            return Statistics()
        shapes = Shapes(module)
        found = (match_contraction(op, shapes) for op in ops)
        chosen = [c for c in found if c and repays(c)]
        images = {before_moves(c.left.value) for c in chosen if _reads_image(c)}
        narrower = _Narrower(shapes, images)
        narrow = [*chosen, *_of_bytes(module, shapes, self.default)]
        epilogues = [step for c in narrow for step in find_epilogue(c.op, (), shapes)]
        for step in epilogues:
            _make_rough(step)
        for use in self._large_windows(epilogues, shapes):
            narrower.narrow_factor(use)
        for contraction in chosen:
            for use in (contraction.left, contraction.right):
                narrower.narrow_factor(use)
        attentions = [op for op in attentions if _attention_repays(op, shapes)]
        for use in (use for op in attentions for use in op.uses[:3]):
            use.set(narrower.narrowed(use.value))
        erase_dead_ops(module)
        return Statistics({"num-narrowed": len(chosen) + len(attentions)})

    def _large_windows(self, epilogues: list[Operation], shapes: Shapes) -> list[Use]:
        def is_past_the_cache(image: Value) -> bool:
            size = expr.estimate(expr.product(shapes.of(image))) * types.byte_width(types.f32)
            return image.shaped.element == types.f32 and 0 < self.cache_bytes < size

        readers = map(_only_reader, filter(is_past_the_cache, (op.result for op in epilogues)))
        return [use for use in readers if use and _sums_windows_apart(use, shapes)]


def repays(c: Contraction) -> bool:
    return is_large(c) and any(c.extents[loop] % 2 == 0 for loop in c.depth)


def is_large(c: Contraction) -> bool:
    """Whether it multiplies by enough weights to gain."""
    weights = arith.constant_elements(before_moves(c.right.value))
    if weights is None or c.sum_type != types.f32 or c.right.value.shaped.element == types.f64:
        return False
    sizes = (_LEAST_STEPS, c.step_count), (_LEAST_COLUMNS, c.column_count)
    return all(expr.at_most(*pair) for pair in sizes) and not access.is_constant(c.left.value)


def _of_bytes(module: Operation, shapes: Shapes, precision: str) -> list[Contraction]:
    ops = module.find(linalg.GenericOp) if precision == "int8" else []
    found = (match_contraction(op, shapes) for op in ops)
    return [c for c in found if c and c.left.value.shaped.element == types.i8]


def _make_rough(step: Operation) -> None:
    """The sums have under three good digits, so an activation function needs no more than four."""
    for op in step.find(arith.ElementwiseOp):
        op.rough = isinstance(op, math.ExpOp | math.ErfOp) and op.result.type == types.f32


def _only_reader(value: Value) -> Use | None:
    uses = [use for use in value.uses if not isinstance(use.op, tensor.DimOp)]
    if len(uses) != 1:
        return None
    return _only_reader(uses[0].op.result) if _is_move(uses[0].op) else uses[0]


def _sums_windows_apart(use: Use, shapes: Shapes) -> bool:
    """Whether its op works on each channel's windows alone, and so waits for memory."""
    op = use.op
    if not isinstance(op, linalg.GenericOp) or use.index >= len(op.inputs) or len(op.results) != 1:
        return False
    return bool(op.reduction_dims) and access.is_windowed(op) and not match_contraction(op, shapes)


def _attention_repays(op: tsm.AttentionOp, shapes: Shapes) -> bool:
    """Keys and values that lie in memory already, as a cache does, take a pass to be rounded."""
    *_, queries, depth = shapes.of(op.query)
    operands = op.operands[:3]
    if any(x.shaped.element != types.f32 for x in operands) or depth % 2:
        return False
    if all(isinstance(before_moves(x).op, linalg.GenericOp) for x in operands):
        return queries != 1
    return expr.at_most(_LEAST_QUERIES, queries) and op.lengths is None


def _is_move(op: Operation | None) -> bool:
    return access.is_view(op) or isinstance(op, tensor.PadOp)


def before_moves(value: Value) -> Value:
    while value.op and _is_move(value.op):
        value = value.op.operands[0]
    return value


class _Narrower:
    """A tensor is rounded where it is made, so that the kernel that makes it stores it narrow."""

    def __init__(self, shapes: Shapes, images: set[Value]) -> None:
        """`images` are what convolutions read, and are too large to be stored twice."""
        self._shapes, self._images, self._narrow = shapes, images, dict[Value, Value]()

    def narrow_factor(self, use: Use) -> None:
        use.set(self.narrowed(use.value))
        factor = use.op.body.arguments[use.index]
        was_wide, factor.type = factor.type == types.f32, types.bf16
        if was_wide:
            readers = list(factor.uses)
            wide = Builder.at_start(use.op.body).emit(arith.ExtFOp(factor, types.f32))
            for reader in readers:
                reader.set(wide)

    def narrowed(self, value: Value) -> Value:
        if value.shaped.element == types.bf16:
            return value
        if value not in self._narrow:
            make = self._moved if _is_move(value.op) else self._rounded
            self._narrow[value] = make(value)
        return self._narrow[value]

    def _moved(self, value: Value) -> Value:
        """The same view or padding, of the narrow tensor."""
        assert value.op is not None
        source, builder = self.narrowed(value.op.operands[0]), Builder.before(value.op)
        destination = self._empty(builder, value, types.bf16)
        op = builder.insert(value.op.clone())
        op.uses[0].set(source)
        op.result.type = value.shaped.with_element(types.bf16)
        if isinstance(op, tensor.PadOp):
            [fill] = op.body.terminator.uses
            fill.set(Scalar(Builder.before(fill.op), fill.value).to(types.bf16).value)
        elif isinstance(op, linalg.GenericOp):
            op.output_uses[0].set(destination)
            for element in op.body.arguments:
                element.type = types.bf16
        return op.result

    def _rounded(self, value: Value) -> Value:
        """An image's residual sums and all readers of weights take the narrow copy too."""
        builder = Builder.after(value.op) if value.op else Builder.at_start(value.block)
        weights = arith.constant_elements(value)
        is_image = value.op is not None and value in self._images
        sharers = [use for use in value.uses if weights or (is_image and _is_only_added(use))]
        if weights:
            rounded = DenseElements(np.asarray(weights.array, bfloat16))
            narrow = builder.emit(arith.ConstantOp(rounded))
        else:
            narrow = self._converted(builder, value, types.bf16)
        for use in (use for use in sharers if not _is_move(use.op)):
            use.set(self._converted(Builder.before(use.op), narrow, value.shaped.element))
        return narrow

    def _converted(self, builder: Builder, value: Value, element: Type) -> Value:
        whole = value, AffineMap.identity(value.shaped.rank)
        is_rounding = (value.shaped.element, element) == (types.f32, types.bf16)
        convert = to_bf16_factor if is_rounding else lambda x: x.to(element)
        return computed(builder, self._empty(builder, value, element), [whole], convert)

    def _empty(self, builder: Builder, like: Value, element: Type) -> Value:
        return empty(builder, self._shapes.sizes(builder, like), element)


def shares_rounding(use: Use, product: Contraction) -> bool:
    """Whether it may get the narrow copy of the tensor that `product` reads."""
    return _is_move(use.op) or (_reads_image(product) and _is_only_added(use))


def _reads_image(c: Contraction) -> bool:
    return len(c.depth) > 1


def _is_only_added(use: Use) -> bool:
    op = use.op
    if not is_elementwise(op) or use.index >= len(op.uses) - 1:
        return False
    return [type(user) for user in op.body.arguments[use.index].users] == [arith.AddFOp]
