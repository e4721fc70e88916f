"""Structured control flow as blocks and phis."""

from tensmith.compiler.codegen.backends.llvm.code import phis
from tensmith.compiler.codegen.backends.llvm.function import Function, prints
from tensmith.compiler.codegen.backends.llvm.terms import Term, is_index, spell
from tensmith.compiler.dialects import scf
from tensmith.compiler.ir import Operation


@prints(scf.ForOp)
def _for(
    f: Function, op: scf.ForOp, lower: Term, upper: Term, step: Term, *inits: Term
) -> list[Term]:
    """Tests once on entry and then at the bottom, so that a trip takes one branch."""
    before, after = f.scope.last, f.label()
    with f.region(is_loop=True) as body:
        arguments = [f.fresh(term.type) for term in (lower, *inits)]
        yielded = f.print_block(op.body, arguments)
        flag = " nsw" if is_index(op.induction.type) else ""
        following = f.pinned(lower.type, f"add{flag} {{0}}, {{1.name}}", arguments[0], step)
        again = f.pinned("i1", "icmp slt {0}, {1.name}", following, upper)
        f.write(f"br {again}, label %{body.first}, label %{after}")
    enters = f.pure("i1", "icmp slt {0}, {1.name}", lower, upper)
    f.write(f"br {enters}, label %{body.first}, label %{after}")
    f.place(body, phis(arguments, {before: (lower, *inits), body.last: (following, *yielded)}))
    return _join(f, op, after, {before: list(inits), body.last: yielded})


@prints(scf.IfOp)
def _if(f: Function, op: scf.IfOp, condition: Term) -> list[Term]:
    after = f.label()
    branches, incoming = [], {}
    for block in (op.body, op.else_body):
        with f.region(is_loop=False) as branch:
            yielded = f.print_block(block) if block else []
            f.write(f"br label %{after}")
        branches.append(branch)
        incoming[branch.last] = yielded
    f.write(f"br {condition}, label %{branches[0].first}, label %{branches[1].first}")
    for branch in branches:
        f.place(branch)
    return _join(f, op, after, incoming)


@prints(scf.WhileOp)
def _while(f: Function, op: scf.WhileOp, *inits: Term) -> list[Term]:
    before, after = f.scope.last, f.label()
    with f.region(is_loop=True) as test:
        arguments = [f.fresh(init.type) for init in inits]
        condition, *passed = f.print_block(op.before, arguments)
        with f.region(is_loop=True) as body:
            yielded = f.print_block(op.after, passed)
            f.write(f"br label %{test.first}")
        f.write(f"br {condition}, label %{body.first}, label %{after}")
        f.place(body)
    f.write(f"br label %{test.first}")
    f.place(test, phis(arguments, {before: inits, body.last: yielded}))
    return _join(f, op, after, {test.last: passed})


def _join(f: Function, op: Operation, label: str, incoming: dict[str, list[Term]]) -> list[Term]:
    f.start_block(label)
    results = [f.fresh(spell(result.type)) for result in op.results]
    f.scope.lines += phis(results, incoming)
    return results
