"""Computes equal values once."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from tensmith.compiler.dialects import linalg, scf, tensor
from tensmith.compiler.ir import Attribute, Block, MemRefType, Operation, Pass, Statistics, Value
from tensmith.compiler.ir.rewrite import erase_dead_ops, has_no_effect


@dataclass(frozen=True)
class CommonSubexpressions(Pass, name="cse"):
    """Replaces an op by an equal one before it. Each empty or filled tensor stays separate."""

    def run(self, module: Operation) -> Statistics:
        merger = _Merger()
        merger.visit(module.body, {})
        erase_dead_ops(module)
        return Counter({"num-cse'd": merger.merged})


@dataclass
class _Merger:
    merged: int = 0
    # Destinations are not shared, since each is to become its own buffer, but they compare equal.
    first_alike: dict[Value, Value] = field(default_factory=dict)

    def visit(self, block: Block, seen: dict[Hashable, Operation]) -> None:
        """Leaves `seen` as it found it."""
        from_outside = len(seen)
        for op in block:
            for region in op.regions:
                # A body that becomes a kernel keeps its own constants.
                sees_outside = isinstance(op, scf.ForOp | scf.IfOp | scf.WhileOp)
                for inner in region.blocks:
                    self.visit(inner, seen if sees_outside else {})
            if not _is_candidate(op):
                continue
            earlier = seen.setdefault(self._key(op, {}), op)
            if isinstance(op, tensor.EmptyOp | linalg.FillOp):
                self.first_alike[op.result] = earlier.result
            elif earlier is not op:
                op.replace_with(earlier.results)
                self.merged += 1
        while len(seen) > from_outside:
            seen.popitem()

    def _key(self, op: Operation, local: dict[Value, int]) -> Hashable:
        """Equal for ops that compute the same. Values defined inside are known by number."""
        operands = tuple(local.get(v, self.first_alike.get(v, v)) for v in op.operands)
        regions = tuple(tuple(self._block_key(b, local) for b in r.blocks) for r in op.regions)
        for result in op.results:
            local[result] = len(local)
        result_types = tuple(result.type for result in op.results)
        return op.name, operands, result_types, _frozen(op.attributes), regions

    def _block_key(self, block: Block, local: dict[Value, int]) -> Hashable:
        for argument in block.arguments:
            local[argument] = len(local)
        return tuple(self._key(op, local) for op in block.ops)


def _is_candidate(op: Operation) -> bool:
    if not op.results or not op.pure or op.name == "bufferization.alloc_tensor":
        return False
    if any(isinstance(value.type, MemRefType) for value in (*op.operands, *op.results)):
        return False
    return not op.regions or (
        has_no_effect(op) and not any(nested.successors for nested in op.walk())
    )


def _frozen(attribute: Attribute) -> Hashable:
    if isinstance(attribute, dict):
        return frozenset((key, _frozen(value)) for key, value in attribute.items())
    return tuple(map(_frozen, attribute)) if isinstance(attribute, tuple) else attribute
