"""Bytecode for a function's blocks, loops and branches."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from tensmith.compiler.dialects import cf, func, hal, hal_commands, scf
from tensmith.compiler.host.assembler import Assembler
from tensmith.compiler.ir import Block, Operation, Region, Value
from tensmith.formats.bytecode import Opcode


class ControlFlow:
    """Lays out the blocks, and hands every other op to `emit_op`."""

    def __init__(self, code: Assembler, emit_op: Callable[[Operation], None]) -> None:
        self._code, self._emit_op = code, emit_op

    def emit_function(self, function: Operation) -> None:
        self._region(function.regions[0], (), None)

    def _region(self, region: Region, results: Sequence[Value], exit: int | None) -> None:
        """Runs from the current block. A yield fills `results` and goes to `exit`."""
        code = self._code
        labels = {block: code.new_block() for block in region.blocks[1:]}
        for block in region.blocks:
            code.block = labels.get(block, code.block)
            match end := self._ops(block):
                case func.ReturnLike():
                    code.emit(Opcode.RETURN, (), code.all(end.values))
                case cf.BranchOp():
                    self._go(labels[end.successors[0]], end.successors[0].arguments, end.arguments)
                case cf.CondBranchOp():
                    for number, edge in enumerate(code.branch(code[end.condition])):
                        code.block, target = edge, end.successors[number]
                        passed = [use.value for use in end.successor_uses(number)]
                        self._go(labels[target], target.arguments, passed)
                case _:
                    assert exit is not None, end
                    self._go(exit, results, end.operands)

    def _go(self, label: int, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        self._code.move(self._code.all(targets), self._code.all(sources))
        self._code.jump(label)

    def _ops(self, block: Block) -> Operation:
        """Emits all but the terminator, which it returns."""
        code = self._code
        *ops, end = block.ops
        dying = _buffers_by_last_use(block)
        for op in ops:
            match op:
                case scf.ForOp():
                    self._for(op)
                case scf.WhileOp():
                    self._while(op)
                case scf.IfOp() | scf.IndexSwitchOp() | scf.ExecuteRegionOp():
                    self._choice(op)
                case _:
                    self._emit_op(op)
            if done := [*dying.get(op, ()), *_buffers_inside(op)]:
                code.move(code.all(done), [code.constant(None)] * len(done))
        return end

    def _for(self, op: scf.ForOp) -> None:
        code, head = self._code, self._code.new_block()
        self._go(head, op.body.arguments, [op.lower, *op.inits])
        code.block = head
        goes_on = code.compute(Opcode.LESS, code[op.induction], code[op.upper])
        code.block, exit = code.branch(goes_on)
        end = self._ops(op.body)
        code.move(code.all(op.carried), code.all(end.operands))
        code.emit(Opcode.ADD, [code[op.induction]], [code[op.induction], code[op.step]])
        code.jump(head)
        code.block = exit
        for result, carried in zip(op.results, op.carried, strict=True):
            code.bind(result, code[carried])

    def _while(self, op: scf.WhileOp) -> None:
        code, head = self._code, self._code.new_block()
        self._go(head, op.before.arguments, op.inits)
        code.block = head
        condition, *passed = self._ops(op.before).operands
        code.block, exit = code.branch(code[condition])
        code.move(code.all(op.after.arguments), code.all(passed))
        self._go(head, op.before.arguments, self._ops(op.after).operands)
        code.block = exit
        code.move(code.all(op.results), code.all(passed))

    def _choice(self, op: Operation) -> None:
        """Runs the first region whose condition holds, or else the remaining one."""
        code, exit = self._code, self._code.new_block()
        otherwise, cases = op.regions[0], []
        if isinstance(op, scf.IfOp):
            otherwise, cases = op.regions[1], [(code[op.condition], op.regions[0])]
        elif isinstance(op, scf.IndexSwitchOp):
            tests = [
                code.compute(Opcode.EQUAL, code[op.selector], code.constant(n)) for n in op.cases
            ]
            cases = list(zip(tests, op.regions[1:], strict=True))
        for condition, region in cases:
            code.block, rest = code.branch(condition)
            self._region(region, op.results, exit)
            code.block = rest
        if otherwise.blocks:
            self._region(otherwise, op.results, exit)
        else:
            code.jump(exit)
        code.block = exit


def _buffers_by_last_use(block: Block) -> dict[Operation, list[Value]]:
    """The buffers to let go of after each op, so that their memory does not wait for the return."""
    dying = defaultdict(list)
    for op in block:
        for buffer in _buffers_made_by(op):
            users = [_ancestor_in(block, use.op) for use in buffer.uses]
            last = op
            for user in users:
                last = user if user is not None and last.is_before(user) else last
            if None not in users and not last.terminator:
                dying[last].append(buffer)
    return dying


def _buffers_inside(op: Operation) -> list[Value]:
    """What a loop or a branch that has ended still holds, beside its results."""
    made = [buffer for block in op.blocks for inner in block for buffer in _buffers_made_by(inner)]
    passed_on = [buffer for buffer in made if any(user.terminator for user in buffer.users)]
    if isinstance(op, scf.ForOp):  # whose arguments are its results
        return passed_on
    arguments = (argument for block in op.blocks for argument in block.arguments)
    return [*passed_on, *(argument for argument in arguments if argument.type == hal.BUFFER)]


def _buffers_made_by(op: Operation) -> list[Value]:
    allocates = op.regions or isinstance(op, func.CallLike | hal_commands.AllocateOp)
    return [result for result in op.results if allocates and result.type == hal.BUFFER]


def _ancestor_in(block: Block, op: Operation) -> Operation | None:
    return next((each for each in op.ancestors() if each.parent is block), None)
