"""Ops that pass a buffer on as it is: branches, yields, selects and barriers."""

from collections.abc import Sequence

from tensmith.compiler.bufferize.interface import Alias, Model, OpT, is_tensor, models
from tensmith.compiler.bufferize.models.loops import Loop
from tensmith.compiler.bufferize.rewriter import Rewriter
from tensmith.compiler.dialects import arith, cf, scf, util, vector
from tensmith.compiler.ir import Operation, Use, Value


class Forwarding(Model[OpT]):
    def reads(self, use: Use) -> bool:
        return False

    def aliases(self, use: Use) -> Sequence[Alias]:
        return [Alias(target) for target in self.targets(use)]


@models(util.OptimizationBarrierOp)
class Barrier(Forwarding[util.OptimizationBarrierOp]):
    def targets(self, use: Use) -> Sequence[Value]:
        return [self.op.results[use.index]]


@models(arith.SelectOp)
class Select(Forwarding[arith.SelectOp]):
    def check(self) -> None:
        if is_tensor(self.op.condition):
            raise self.op.error("has a tensor as its condition; only an i1 can choose a buffer")

    def targets(self, use: Use) -> Sequence[Value]:
        return [self.op.result]


@models(cf.BranchLike)
class Branch(Forwarding[cf.BranchLike]):
    goes_with_parent = True

    def targets(self, use: Use) -> Sequence[Value]:
        return [
            argument
            for n, block in enumerate(self.op.successors)
            for passed, argument in zip(self.op.successor_uses(n), block.arguments, strict=True)
            if passed is use
        ]


class MultiBlock(Model[OpT]):
    """An op whose region may be a graph of blocks."""

    multi_block = True

    def check(self) -> None:
        for end in (block.last for block in self.op.regions[0].blocks):
            if end is None or isinstance(end, cf.BranchLike):
                continue
            if any(is_tensor(value) for block in end.successors for value in block.arguments):
                raise end.error("leads to a block with tensor arguments, but is no branch")


@models(scf.ExecuteRegionOp, util.InitializerOp)
class RunsOnce(MultiBlock[Operation]): ...


@models(scf.IfOp, scf.IndexSwitchOp)
class Choice(Model[Operation]):
    def has_exclusive_regions(self) -> bool:
        return True

    def rewrite(self, rewriter: Rewriter) -> None:
        for result in filter(is_tensor, self.op.results):
            first, *others = (use.value for use, _ in self.facts.sources(result))
            if all(rewriter.are_same(first, other) for other in others):
                rewriter.note_same(result, first)


@models(scf.YieldOp, scf.ConditionOp, vector.YieldOp)
class Yield(Model[Operation]):
    """Its operands are always in place, so any conflict is settled at the op that writes."""

    goes_with_parent = True

    @property
    def parent(self) -> Model[Operation]:
        assert self.op.parent_op is not None
        return self.facts.models[self.op.parent_op]

    def must_be_in_place(self, use: Use) -> bool:
        return True

    def targets(self, use: Use) -> Sequence[Value]:
        if isinstance(self.parent, Loop):
            return self.parent.receivers(use)
        return [self.parent.op.results[use.index]]

    def aliases(self, use: Use) -> Sequence[Alias]:
        return [] if isinstance(self.parent, Loop) else [Alias(v) for v in self.targets(use)]
