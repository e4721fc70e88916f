"""Loops.

A loop claims the buffer of each initial value, so its body may treat the carried arguments as its
own. In return the body must pass on that same buffer, or one that nobody else can reach.
"""

from collections.abc import Iterator, Sequence

from tensmith.compiler.bufferize import interface
from tensmith.compiler.bufferize.alias_set import AliasSet
from tensmith.compiler.bufferize.analysis import Analysis
from tensmith.compiler.bufferize.rewriter import Rewriter
from tensmith.compiler.dialects import arith, scf
from tensmith.compiler.ir import Block, Region, Use, Value, expr


class Loop(interface.Model[interface.OpT]):
    def handovers(self) -> list[tuple[Sequence[Value], Sequence[Use]]]:
        """For each region, the arguments that it gets and the operands that it passes on."""
        raise NotImplementedError

    def receivers(self, passed: Use) -> Sequence[Value]:
        """The values that an operand of a region's terminator becomes."""
        raise NotImplementedError

    def writes(self, use: Use) -> bool:
        return True

    def repeats(self, region: Region) -> bool:
        return True

    def describe(self, value: Value) -> str:
        return (
            super().describe(value) if value.op else f"what {interface.layer_of(self.op)} carries"
        )

    def is_equivalent(self, result: Value, alias: interface.Alias, analysis: Analysis) -> bool:
        return all(
            _is_same_slot(arguments, passed, result.index)
            and analysis.are_equivalent(arguments[result.index], passed[result.index].value)
            for arguments, passed in self.handovers()
        )

    def check_decisions(self, analysis: Analysis) -> None:
        if analysis.facts.options.allow_return_allocs_from_loops:
            return
        for arguments, passed in self.handovers():
            for n, use in enumerate(passed):
                stays = n < len(arguments) and analysis.are_equivalent(arguments[n], use.value)
                if interface.is_tensor(use.value) and not stays:
                    raise use.op.error(
                        f"operand #{n} is not equivalent to the corresponding iteration argument; "
                        "'allow-return-allocs-from-loops' allows that",
                    )

    def forced_copies(self, analysis: Analysis) -> Iterator[interface.ForcedCopy]:
        reason = f"{interface.layer_of(self.op)} would carry a buffer that is in use elsewhere"
        copied: list[Use] = []
        for arguments, passed in self.handovers():
            new = {self.receivers(use)[0] for use in copied}  # by the region before this one
            tensors = {n: use for n, use in enumerate(passed) if interface.is_tensor(use.value)}
            sets = {n: analysis.alias_set(use.value) for n, use in tensors.items()}
            taken: set[AliasSet] = set()
            for n, use in tensors.items():
                own = arguments[n] if _is_same_slot(arguments, passed, n) else None
                others = (
                    value for value in sets[n].values if value is not own and value not in new
                )
                is_private = all(self._is_local(value, use.op.block) for value in others)
                if is_private and not sets[n].read_only and sets[n] not in taken:
                    taken.add(sets[n])
                elif own and own.shaped.is_static and analysis.alias_set(own) not in sets.values():
                    yield interface.ForcedCopy(use, reason, into=own)
                else:
                    copied.append(use)
                    yield interface.ForcedCopy(use, reason)

    def _is_local(self, value: Value, block: Block) -> bool:
        """Whether an op of `block`, or a nested one, makes `value`."""
        order = self.facts.order
        return order.start[block] < order.defined_at(value) <= order.end[block.terminator]


def _is_same_slot(arguments: Sequence[Value], passed: Sequence[Use], n: int) -> bool:
    return n < min(len(arguments), len(passed)) and arguments[n].type == passed[n].value.type


@interface.models(scf.ForOp)
class For(Loop[scf.ForOp]):
    def _slot(self, init: Use) -> int:
        return init.index - (len(self.op.uses) - len(self.op.results))

    def handovers(self) -> list[tuple[Sequence[Value], Sequence[Use]]]:
        return [(self.op.carried, self.op.body.terminator.uses)]

    def receivers(self, passed: Use) -> Sequence[Value]:
        return [self.op.body.arguments[1 + passed.index], self.op.results[passed.index]]

    def targets(self, use: Use) -> Sequence[Value]:
        return self.receivers(self.op.body.terminator.uses[self._slot(use)])

    def reads(self, use: Use) -> bool:
        lower, upper = map(arith.constant_int, (self.op.lower, self.op.upper))
        runs = lower is not None and upper is not None and 0 <= lower < upper
        return not runs or self.facts.is_read(self.targets(use)[0])

    def aliases(self, use: Use) -> Sequence[interface.Alias]:
        argument, result = self.targets(use)
        passed = self.op.body.terminator.uses[result.index].value
        return [interface.Alias(result, equivalent=passed is argument)]

    def rewrite(self, rewriter: Rewriter) -> None:
        op = self.op
        slots = zip(op.inits, op.carried, op.body.terminator.operands, op.results, strict=True)
        for init, argument, passed, result in slots:
            if rewriter.are_same(passed, argument):
                rewriter.note_same(result, init)


@interface.models(scf.WhileOp)
class While(Loop[scf.WhileOp]):
    def handovers(self) -> list[tuple[Sequence[Value], Sequence[Use]]]:
        before, after = self.op.before, self.op.after
        return [
            (before.arguments, before.terminator.uses[1:]),
            (after.arguments, after.terminator.uses),
        ]

    def receivers(self, passed: Use) -> Sequence[Value]:
        if passed.op.block is self.op.after:
            return [self.op.before.arguments[passed.index]]
        return [self.op.after.arguments[passed.index - 1], self.op.results[passed.index - 1]]

    def targets(self, use: Use) -> Sequence[Value]:
        return [self.op.before.arguments[use.index]]

    def aliases(self, use: Use) -> Sequence[interface.Alias]:
        results = self.op.results[use.index : use.index + 1]
        return [interface.Alias(v, equivalent=False) for v in results if v.type == use.value.type]


@interface.models(scf.ForallOp)
class Forall(interface.Model[scf.ForallOp]):
    def writes(self, use: Use) -> bool:
        return True

    def targets(self, use: Use) -> Sequence[Value]:
        from_end = use.index - len(self.op.uses)
        return [self.op.body.arguments[from_end], self.op.results[from_end]]

    def aliases(self, use: Use) -> Sequence[interface.Alias]:
        return [interface.Alias(self.targets(use)[1])]

    def repeats(self, region: Region) -> bool:
        op, index = self.op, self.facts.shapes.index
        axes = zip(op.lower, op.upper, op.steps, strict=True)
        return not all(expr.at_most(index(end), index(at) + index(step)) for at, end, step in axes)

    def is_parallel(self, region: Region) -> bool:
        return self.repeats(region)

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        op = self.op
        loop = scf.ForallOp(op.lower, op.upper, op.steps)
        loop.attributes = op.attributes | loop.attributes
        for shared, output in zip(op.shared, op.outputs, strict=True):
            shared.replace_with(output)
        for induction, new in zip(op.inductions, loop.inductions, strict=True):
            induction.replace_with(new)
        for nested in op.body:
            loop.body.insert(nested)
        rewriter.builder.insert(loop)
        return op.outputs


@interface.models(scf.InParallelOp)
class InParallel(interface.Model[scf.InParallelOp]):
    goes_with_parent = True
