"""Walks the ops of a function, and applies the rule of each."""

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.dialects import chlo
from tensmith.compiler.dialects.stablehlo.base import HloOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import sizes
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.builder.graph import current
from tensmith.compiler.frontends.refusals import LayerError
from tensmith.compiler.frontends.signatures import drop_signs, signless
from tensmith.compiler.frontends.stablehlo import values
from tensmith.compiler.frontends.stablehlo.code import Code, is_scalar_code
from tensmith.compiler.frontends.stablehlo.parts import acts_on_each_part, has_complex
from tensmith.compiler.frontends.stablehlo.registry import (
    COMPLEX_RULES,
    RULES,
    Pointwise,
    bound,
    key_of,
    pointwise_of,
)
from tensmith.compiler.frontends.stablehlo.rules.shapes import spread
from tensmith.compiler.frontends.stablehlo.values import Item
from tensmith.compiler.ir import (
    Attribute,
    Block,
    DenseElements,
    Operation,
    Region,
    TensorType,
    Value,
)
from tensmith.compiler.ir.dominance import dominator_tree
from tensmith.errors import CompileError


class Importer:
    def __init__(self) -> None:
        self.items: dict[Value, Item] = {}

    def run(self, block: Block, arguments: Sequence[Item]) -> list[Item]:
        """Builds a block's ops where the builder stands, and gives what the last would pass on."""
        if len(arguments) != len(block.arguments):
            raise CompileError(f"its region must take {len(arguments)} arguments")
        self._bind(block.arguments, arguments)
        *ops, end = block.ops
        for op in ops:
            self._import(op)
        return [self.items[value] for value in end.operands]

    def _bind(self, declared: Sequence[Value], items: Sequence[Item]) -> None:
        if len(declared) != len(items):
            raise CompileError(f"it has {len(items)} results, but {len(declared)} are declared")
        for value, item in zip(declared, items, strict=True):
            self.items[value] = values.conformed(item, value.type)

    def _import(self, op: Operation) -> None:
        builder = current().builder
        outer, builder.location = builder.location, op.location
        try:
            self._bind(op.results, self._results(op))
        except LayerError:
            raise
        except CompileError as error:
            raise LayerError(str(op.error(f"is invalid: {error}"))) from error.__cause__
        finally:
            builder.location = outer

    def _results(self, op: Operation) -> Sequence[Item]:
        operands = [self.items[value] for value in op.operands]
        if _has_rule(op) and _is_empty(op):
            return [values.empty(result.shaped) for result in op.results]
        if not (has_complex(op) and acts_on_each_part(op)):
            return self._applied(op, operands)
        real, imag = (self._on_part(op, operands, n) for n in range(2))
        triples = zip(op.results, values.leaves(real), values.leaves(imag), strict=True)
        return [Complex(a, b) if values.is_complex(r.type) else a for r, a, b in triples]

    def _on_part(self, op: Operation, operands: Sequence[Item], n: int) -> Sequence[Item]:
        parts = [x.parts[n] if isinstance(x, Complex) else x for x in operands]
        if _has_rule(op):
            return self._applied(op, parts)
        attributes = {key: _part_of(value, n) for key, value in op.attributes.items()}
        results = [values.part_of(result.type) for result in op.results]
        copy = op.create([x.value for x in values.leaves(parts)], results, attributes)
        return [values.from_value(new, new.type) for new in current().builder.insert(copy).results]

    def _applied(self, op: Operation, operands: Sequence[Item]) -> Sequence[Item]:
        if not _has_rule(op):
            return self._carry_over(op, {})
        try:
            if has_complex(op) and key_of(op) in COMPLEX_RULES and not acts_on_each_part(op):
                return [bound(COMPLEX_RULES[key_of(op)], op)(*operands)]
            if key_of(op) not in RULES and (entry := pointwise_of(op)):
                return [_pointwise(op, entry, values.leaves(operands))]
            regions = [Code(self, region.blocks[0]) for region in op.regions]
            results = bound(RULES[key_of(op)], op, regions=regions)(*operands)
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            # Rules read like formulas, so a wrong rank or arity trips over Python itself.
            raise CompileError(f"it cannot be applied to {operands}: {error}") from error
        return results if isinstance(results, list) else [results]

    def _carry_over(self, op: Operation, blocks: dict[Block, Block]) -> list[Item]:
        """Copies an op of another dialect, and imports whatever StableHLO its regions hold."""
        is_opaque = not values.holds_hlo(op)
        used = [*op.operands, *(op.captures() if is_opaque and op.regions else ())]
        mapping: dict[Any, Any] = {v: values.to_value(self.items[v], v.type) for v in used}
        if is_opaque:
            copy = op.clone(mapping | blocks)
        else:
            operands, regions = map(mapping.__getitem__, op.operands), map(self._region, op.regions)
            copy = op.create([*operands], [r.type for r in op.results], op.attributes, regions)
        drop_signs(current().builder.insert(copy))
        pairs = zip(copy.results, op.results, strict=True)
        return [values.from_value(new, old.type) for new, old in pairs]

    def _region(self, region: Region) -> Region:
        if not region.blocks:
            return Region()
        graph, dominated = current(), dominator_tree(region)
        blocks = {old: Block(signless(a.type) for a in old.arguments) for old in dominated}
        pending = [(region.blocks[0], graph.facts)]
        while pending:
            block, facts = pending.pop()
            with graph.inside(blocks[block], facts.new_child()) as arguments:
                pairs = zip(arguments, block.arguments, strict=True)
                self.run(block, [values.from_value(new, old.type) for new, old in pairs])
                self._carry_over(block.terminator, blocks)
                pending += [(child, graph.facts) for child in dominated[block]]
        return Region(*(blocks[old] for old in region.blocks if old in blocks))


def _has_rule(op: Operation) -> bool:
    is_on_tensors = all(isinstance(result.type, TensorType) for result in op.results)
    return isinstance(op, HloOp) or (op.name in RULES and is_on_tensors)


def _part_of(attribute: Attribute, n: int) -> Attribute:
    if not isinstance(attribute, DenseElements):
        return attribute
    return DenseElements((attribute.array.real, attribute.array.imag)[n].copy())


def _is_empty(op: Operation) -> bool:
    """Whether the op only computes tensors with no elements."""
    kinds = [result.type for result in op.results]
    are_empty = all(isinstance(t, TensorType) and t.is_static and not t.size for t in kinds)
    return bool(kinds) and are_empty and op.pure and (not op.regions or is_scalar_code(op))


def _pointwise(op: Operation, entry: Pointwise, operands: list[tb.Tensor]) -> tb.Tensor:
    entry.check([x.dtype for x in operands])
    if isinstance(op, chlo.BroadcastingOp):
        rank, axes = max(x.rank for x in operands), op.broadcast_dimensions
        operands = [spread(x, axes, rank) if axes and x.rank < rank else x for x in operands]
        shape = tb.broadcast_shapes(*(x.shape for x in operands))
    else:
        shapes = [x.shape for x in operands if x.rank] or [()]
        shape = sizes.common_shape(shapes, "the operands' sizes")
    # With scalars in the place of their broadcasts, rules see exponents, divisors and the like.
    operands = [x if (number := tb.splat(x)) is None else number for x in operands]
    if entry.on_tensors:
        return tb.broadcast_to(values.wrapped(bound(entry.on_tensors, op)(*operands)), shape)
    return tb.broadcast_to(tb.elementwise(bound(entry.on_scalars, op), *operands), shape)
