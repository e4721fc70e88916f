"""Stores in 16 bits each activation that matrix units read, since they round it anyway.

Its residual sums take that copy too. A tensor that no product reads, such as the residual stream of
a transformer that normalises first, keeps its range and its digits.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tensmith.compiler import ir
from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.epilogues import find_epilogue
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.schedules.gpu.contraction.few_rows import has_few_rows
from tensmith.compiler.codegen.schedules.gpu.matrices import factor_type
from tensmith.compiler.dialects import linalg, tensor, tsm
from tensmith.compiler.ir import expr, types
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.precision import narrowing
from tensmith.compiler.precision.narrowing import Narrower, before_moves
from tensmith.errors import CompileError

_ELEMENTS = {"f16": types.f16, "bf16": types.bf16}
_MANY = 512  # rows and columns, for which a kernel that only rounds a factor repays


@dataclass(frozen=True)
class NarrowActivations(ir.Pass, name="narrow-activations"):
    precision: str = "f16"

    def __post_init__(self) -> None:
        if self.precision not in _ELEMENTS:
            raise CompileError(f"precision must be f16 or bf16, but is {self.precision!r}")

    def run(self, module: ir.Operation) -> ir.Statistics:
        shapes, element = Shapes(module), _ELEMENTS[self.precision]
        found = (match_contraction(op, shapes) for op in module.find(linalg.GenericOp))
        products = [c for c in found if c and _is_rounded(c, element)]
        factors = [use for c in products for use in (c.left, c.right) if _repays(use, c, shapes)]
        heads = [use for op in module.find(tsm.AttentionOp) for use in _heads(op, shapes)]
        sources = {before_moves(use.value) for use in (*factors, *heads)}
        epilogues = _epilogues(products, shapes)
        for epilogue in epilogues:
            for step in epilogue[1:]:
                narrowing.make_rough(step)
        narrower = Narrower(shapes, element, sources)
        beside = [use for head in heads for use in _other_parts(head)]
        for use in dict.fromkeys(
            [*_between_kernels(epilogues, sources, shapes), *beside, *factors]
        ):
            narrower.narrow_factor(use)
        for use in heads:
            use.set(narrower.narrowed(use.value))
        erase_dead_ops(module)
        return ir.Statistics({"num-narrowed": len(sources)})


def _is_rounded(c: Contraction, element: ir.Type) -> bool:
    is_narrow = factor_type(element, c.left.value, c.right.value) == element
    return is_narrow and c.sum_type == types.f32 and not has_few_rows(c)


def _repays(use: ir.Use, c: Contraction, shapes: Shapes) -> bool:
    source = before_moves(use.value)
    if source.shaped.element != types.f32 or access.is_constant(source):
        return False
    is_large = all(expr.estimate(n, _MANY) >= _MANY for n in (c.row_count, c.column_count))
    is_whole = expr.at_most(*(expr.product(shapes.of(x)) for x in (source, use.value)))
    return _is_computed(source) or (is_large and is_whole)


def _heads(op: tsm.AttentionOp, shapes: Shapes) -> list[ir.Use]:
    """Keys and values that lie in memory already, as a cache does, are rounded as they are read."""
    uses = op.uses[:3]
    is_free = all(_is_computed(before_moves(use.value)) for use in uses)
    is_wide = op.query.shaped.element == types.f32
    return uses if is_free and is_wide and shapes.of(op.query)[-2] != 1 else []


def _other_parts(head: ir.Use) -> Iterator[ir.Use]:
    """Where it is a slice of joined projections, the arithmetic on the other slices."""
    parts = [use.op for use in before_moves(head.value).uses]
    pending = parts if all(isinstance(op, tensor.ExtractSliceOp) for op in parts) else []
    while pending:
        for use in pending.pop().result.uses:
            if access.is_view(use.op) and use.index == 0:
                pending.append(use.op)
            elif isinstance(use.op, linalg.GenericOp) and use.index < len(use.op.inputs):
                yield use


def _is_computed(value: ir.Value) -> bool:
    """Whether a kernel makes it, so that rounding it takes no further one."""
    return isinstance(value.op, linalg.GenericOp | tsm.AttentionOp)


def _epilogues(products: list[Contraction], shapes: Shapes) -> list[list[ir.Operation]]:
    """Each product and the ops that will share its kernel."""
    taken, epilogues = set[ir.Operation](), []
    for product in reversed(products):
        epilogues.append([product.op, *find_epilogue(product.op, taken, shapes)])
        taken.update(epilogues[-1])
    return epilogues


def _between_kernels(
    epilogues: list[list[ir.Operation]], narrow: set[ir.Value], shapes: Shapes
) -> Iterator[ir.Use]:
    """Where a product's result goes only to a pool, a depthwise sum, or a sum that is rounded."""
    rounded = {step for steps in epilogues if steps[-1].result in narrow for step in steps}
    for *_, last in epilogues:
        use = narrowing.only_reader(last.result)
        if use and use.value.shaped.element == types.f32:
            is_shortcut = use.op in rounded and narrowing.is_only_added(use)
            if is_shortcut or narrowing.sums_windows_apart(use, shapes):
                yield use
