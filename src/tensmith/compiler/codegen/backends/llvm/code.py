"""The text of one LLVM function, as it is written.

A pure instruction is written once, outside every loop that it does not depend on. llvmlite offers
LLVM's own passes for that only as part of whole pipelines, which cost far more.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tensmith.compiler.codegen.backends.llvm.terms import Term


@dataclass
class Scope:
    """The blocks that one region becomes."""

    first: str
    last: str
    floor: int
    """The depth to which instructions may rise: out of loops, but not out of branches."""
    lines: list[str] = field(default_factory=list)
    known: dict[str, Term] = field(default_factory=dict)


class Code:
    """Templates are format strings: `{0}` is an operand with its type, `{0.name}` one without."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._scopes = [Scope("entry", "entry", floor=0)]

    @property
    def scope(self) -> Scope:
        return self._scopes[-1]

    def fresh(self, type: str) -> Term:
        """A name for a value that the caller will define in the current scope."""
        return Term(type, f"%v{next(self._numbers)}", len(self._scopes) - 1)

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def pure(self, type: str, template: str, *operands: Term) -> Term:
        """An instruction that touches no memory and cannot trap."""
        text = template.format(*operands)
        depth = max(operand.depth for operand in operands)
        for scope in self._scopes[depth:]:
            if text in scope.known:
                return scope.known[text]
        depth = max(depth, self.scope.floor)
        scope = self._scopes[depth]
        scope.known[text] = result = Term(type, f"%v{next(self._numbers)}", depth)
        scope.lines.append(f"{result.name} = {text}")
        return result

    def pinned(self, type: str, template: str, *operands: Term) -> Term:
        """An instruction that has to stay where it is."""
        result = self.fresh(type)
        self.write(f"{result.name} = {template.format(*operands)}")
        return result

    def write(self, line: str) -> None:
        self.scope.lines.append(line)

    def intrinsic(self, type: str, name: str, *operands: Term) -> Term:
        """Calls a pure intrinsic. LLVM's parser declares it, and completes its name."""
        arguments = ", ".join(f"{{{n}}}" for n in range(len(operands)))
        return self.pure(type, f"call {type} @llvm.{name}({arguments})", *operands)

    def binary(self, opcode: str, a: Term, b: Term) -> Term:
        return self.pure(a.type, f"{opcode} {{0}}, {{1.name}}", a, b)

    def cast(self, opcode: str, source: Term, type: str) -> Term:
        if source.type == type:
            return source
        return self.pure(type, f"{opcode} {{0}} to {type}", source)

    def select(self, condition: Term, if_true: Term, if_false: Term) -> Term:
        return self.pure(if_true.type, "select {0}, {1}, {2}", condition, if_true, if_false)

    @contextmanager
    def region(self, *, is_loop: bool) -> Iterator[Scope]:
        """Collects a region's blocks, to be placed once everything has risen out of them."""
        label = self.label()
        self._scopes.append(Scope(label, label, self.scope.floor if is_loop else len(self._scopes)))
        yield self.scope
        self._scopes.pop()

    def place(self, region: Scope, phis: Sequence[str] = ()) -> None:
        self.scope.lines += [f"{region.first}:", *phis, *region.lines]

    def start_block(self, label: str) -> None:
        self.write(f"{label}:")
        self.scope.last = label


def phis(results: Sequence[Term], incoming: Mapping[str, Sequence[Term]]) -> list[str]:
    """Defines `results` from the values that arrive from each block."""
    return [
        f"{result.name} = phi {result.type} "
        + ", ".join(f"[{values[n].name}, %{label}]" for label, values in incoming.items())
        for n, result in enumerate(results)
    ]
