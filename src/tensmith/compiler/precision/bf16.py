"""Rounds the operands of products with weights, and of attention, to bf16. Sums stay in f32."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.epilogues import find_epilogue
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tsm
from tensmith.compiler.ir import (
    Operation,
    Pass,
    Statistics,
    Use,
    Value,
    expr,
    types,
)
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.precision.narrowing import (
    Narrower,
    before_moves,
    is_move,
    is_only_added,
    make_rough,
    only_reader,
    sums_windows_apart,
)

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
        narrower = Narrower(shapes, types.bf16, images)
        narrow = [*chosen, *_of_bytes(module, shapes, self.default)]
        epilogues = [step for c in narrow for step in find_epilogue(c.op, (), shapes)]
        for step in epilogues:
            make_rough(step)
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

        readers = map(only_reader, filter(is_past_the_cache, (op.result for op in epilogues)))
        return [use for use in readers if use and sums_windows_apart(use, shapes)]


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


def _attention_repays(op: tsm.AttentionOp, shapes: Shapes) -> bool:
    """Keys and values that lie in memory already, as a cache does, take a pass to be rounded."""
    *_, queries, depth = shapes.of(op.query)
    operands = op.operands[:3]
    if any(x.shaped.element != types.f32 for x in operands) or depth % 2:
        return False
    if all(isinstance(before_moves(x).op, linalg.GenericOp) for x in operands):
        return queries != 1
    return expr.at_most(_LEAST_QUERIES, queries) and op.lengths is None


def shares_rounding(use: Use, product: Contraction) -> bool:
    """Whether it may get the narrow copy of the tensor that `product` reads."""
    return is_move(use.op) or (_reads_image(product) and is_only_added(use))


def _reads_image(c: Contraction) -> bool:
    return len(c.depth) > 1
