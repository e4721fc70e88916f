"""Structured control flow as blocks and phis."""

from collections.abc import Callable, Sequence

from tensmith.compiler.codegen.backends.spirv.function import Function, Term, lane_types, prints
from tensmith.compiler.codegen.backends.spirv.module import Id
from tensmith.compiler.codegen.backends.spirv.opcodes import Op
from tensmith.compiler.dialects import scf
from tensmith.compiler.ir import Block, Type, types

_NO_HINTS = 0


def branch(
    f: Function, condition: Id, results: Sequence[Type], *bodies: Callable[[], Term]
) -> Term:
    """Runs the first of two bodies if `condition` holds, and else the second."""
    if condition in f.numbers:
        return bodies[not f.numbers[condition]]()
    *labels, after = (f.module.fresh() for _ in range(3))
    f.write(Op.SelectionMerge, after, _NO_HINTS)
    f.write(Op.BranchConditional, condition, *labels)
    incoming = []
    for label, body in zip(labels, bodies, strict=True):
        f.start(label)
        incoming.append([(lane, f.label) for lane in body()])
        f.write(Op.Branch, after)
    f.start(after)
    return [f.emit(Op.Phi, type, *a, *b) for type, a, b in zip(results, *incoming, strict=True)]


def _loop(
    f: Function,
    carried: Sequence[Type],
    initial: Term,
    test: Callable[[Term], Term],
    body: Callable[[Term], Term],
) -> Term:
    """`test` gives a condition, and then what is passed on to the body or out of the loop."""
    header, top, inside, bottom, after = (f.module.fresh() for _ in range(5))
    before = f.label
    f.write(Op.Branch, header)
    f.start(header)
    lanes = [f.module.fresh() for _ in initial]
    entries = zip(carried, lanes, initial, strict=True)
    phis = [f.write(Op.Phi, f.type(type), lane, first, before) for type, lane, first in entries]
    f.write(Op.LoopMerge, after, bottom, _NO_HINTS)
    f.write(Op.Branch, top)
    f.start(top)
    condition, *passed = test(lanes)
    f.write(Op.BranchConditional, condition, inside, after)
    f.start(inside)
    for phi, following in zip(phis, body(passed), strict=True):
        phi += following, bottom
    f.write(Op.Branch, bottom)
    f.start(bottom)
    f.write(Op.Branch, header)
    f.start(after)
    return passed


@prints(scf.IfOp)
def _if(f: Function, op: scf.IfOp, condition: Term) -> Term:
    def run(block: Block | None) -> Callable[[], Term]:
        return lambda: f.print_block(block) if block else []

    return branch(f, condition[0], lane_types(op.results), run(op.body), run(op.else_body))


@prints(scf.ForOp)
def _for(f: Function, op: scf.ForOp, lower: Term, upper: Term, step: Term, *inits: Term) -> Term:
    counter = op.induction.type

    def test(lanes: Term) -> Term:
        sides = (f.signed(side, counter) for side in (lanes[0], upper[0]))
        return [f.emit(Op.SLessThan, types.i1, *sides), *lanes]

    def body(lanes: Term) -> Term:
        yielded = f.print_block(op.body, lanes)
        return [f.wrapped(f.emit(Op.IAdd, counter, lanes[0], step[0]), counter), *yielded]

    initial = [lane for term in (lower, *inits) for lane in term]
    return _loop(f, lane_types(op.body.arguments), initial, test, body)[1:]


@prints(scf.WhileOp)
def _while(f: Function, op: scf.WhileOp, *inits: Term) -> Term:
    return _loop(
        f,
        lane_types(op.before.arguments),
        [lane for term in inits for lane in term],
        lambda lanes: f.print_block(op.before, lanes),
        lambda lanes: f.print_block(op.after, lanes),
    )
