"""How control flow passes values on: one description for loops, branches, selects and calls."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeGuard

from tensmith.compiler.dialects import cf, func, hal, scf, util
from tensmith.compiler.ir import Block, DenseArray, Operation, Region, Type, Use, Value, types
from tensmith.compiler.ir.core import SEGMENT_SIZES
from tensmith.compiler.ir.fields import group_uses


class Sender(NamedTuple):
    """A group of operands that an op passes on."""

    op: Operation
    group: int

    @property
    def uses(self) -> list[Use]:
        return group_uses(self.op, self.group)

    def send(self, values: Sequence[Value]) -> None:
        """Replaces the whole group."""
        sizes, operands = list(self.op.group_sizes()), self.op.operands
        start = sum(sizes[: self.group])
        operands[start : start + sizes[self.group]] = values
        sizes[self.group] = len(values)
        self.op.set_operands(operands)
        if self.op.has_segment_sizes:
            self.op.attributes[SEGMENT_SIZES] = DenseArray(tuple(sizes), types.i32)


class Receiver(NamedTuple):
    """An op's results, or a block's arguments after the first `skipped`."""

    owner: Operation | Block
    skipped: int = 0

    @property
    def _all(self) -> list[Value]:
        return self.owner.arguments if isinstance(self.owner, Block) else self.owner.results

    @property
    def values(self) -> list[Value]:
        return self._all[self.skipped :]

    def append(self, type: Type) -> Value:
        self._all.append(Value(type, self.owner, len(self._all)))
        return self._all[-1]

    def remove(self, position: int) -> None:
        del self._all[self.skipped + position]
        for index, value in enumerate(self._all):
            value.index = index


class Channel(NamedTuple):
    """Each receiver's n-th value is some sender's n-th operand."""

    senders: list[Sender]
    receivers: list[Receiver]

    def remove(self, position: int) -> None:
        for sender in self.senders:
            sender.send([use.value for n, use in enumerate(sender.uses) if n != position])
        for receiver in self.receivers:
            receiver.remove(position)


def host_functions(module: Operation) -> list[Operation]:
    """The functions and initializers that have code."""
    kinds = func.FunctionLike, util.InitializerOp
    return [op for op in module.body if isinstance(op, kinds) and op.regions[0].blocks]


def host_ops(scope: Operation) -> list[Operation]:
    """The ops in `scope` from the top down, without the bodies that become kernels."""
    ops = []
    for block in scope.blocks:
        for op in block:
            ops += [op, *host_ops(op)] if structured_channels(op) else [op]
    return ops


def is_entry_point(op: Operation | None) -> TypeGuard[func.FunctionLike]:
    return isinstance(op, func.FunctionLike) and op.is_public


def calls_by_callee(module: Operation) -> dict[str, list[func.CallLike]]:
    calls = defaultdict(list)
    for function in host_functions(module):
        for call in function.find(func.CallLike):
            calls[call.callee.name].append(call)
    return calls


def channels(module: Operation) -> Iterator[Channel]:
    """All of them, but for the arguments of entry points, which come from outside."""
    calls = calls_by_callee(module)
    for function in host_functions(module):
        if isinstance(function, func.FunctionLike):
            callers = calls[function.sym_name]
            if not function.is_public:
                yield Channel([Sender(call, 0) for call in callers], [Receiver(function.body)])
            if callers or not function.is_public:
                returns = [Sender(end, 0) for end in function.returns]
                yield Channel(returns, [Receiver(call) for call in callers])
        for op in function.walk():
            yield from structured_channels(op)
            for region in op.regions:
                yield from _branch_channels(region)


def structured_channels(op: Operation) -> list[Channel]:
    match op:
        case scf.ForOp():
            senders = [Sender(op, op.operand_fields["inits"].group), Sender(op.body.terminator, 0)]
            return [Channel(senders, [Receiver(op.body, 1), Receiver(op)])]
        case scf.WhileOp():
            return [
                Channel([Sender(op, 0), Sender(op.after.terminator, 0)], [Receiver(op.before)]),
                Channel([Sender(op.before.terminator, 1)], [Receiver(op.after), Receiver(op)]),
            ]
        case scf.IfOp() | scf.IndexSwitchOp() | scf.ExecuteRegionOp() | hal.MemoizeOp():
            ends = [block.terminator for block in op.blocks]
            return [Channel([Sender(end, 0) for end in ends if not end.successors], [Receiver(op)])]
    return []


def _branch_channels(region: Region) -> list[Channel]:
    incoming = {block: Channel([], [Receiver(block)]) for block in region.blocks[1:]}
    for block in region.blocks:
        if isinstance(branch := block.last, cf.BranchLike):
            first_group = len(branch.variadic_groups) - len(branch.successors)
            for group, successor in enumerate(branch.successors, first_group):
                incoming[successor].senders.append(Sender(branch, group))
    return list(incoming.values())
