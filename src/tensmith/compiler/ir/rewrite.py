"""Rewrite rules as data, and the driver that applies them until nothing changes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any

from tensmith.compiler.ir.builder import Builder
from tensmith.compiler.ir.core import Operation, OpT, Value
from tensmith.errors import InternalError

Replacement = Value | Sequence[Value] | None
"""What stands for an op's results from now on; None if the rule does not apply."""

_MAX_SWEEPS = 32


@dataclass(frozen=True)
class Rule:
    root: type[Operation]
    rewrite: Callable[[Any, Builder], Replacement]


def rule(root: type[OpT]) -> Callable[[Callable[[OpT, Builder], Replacement]], Rule]:
    """Makes a rule of a function, which gets a matching op and a builder in front of it."""
    return lambda rewrite: Rule(root, rewrite)


def apply_rules(scope: Operation, rules: Iterable[Rule]) -> None:
    """Sweeps top to bottom, so a rule sees its operands' producers and its regions rewritten."""
    rules = list(rules)

    @cache
    def rules_for(kind: type) -> list[Rule]:
        return [rule for rule in rules if issubclass(kind, rule.root)]

    for _ in range(_MAX_SWEEPS):
        erase_dead_ops(scope)
        if not _sweep(scope, rules_for):
            return
    raise InternalError(f"rewriting did not settle after {_MAX_SWEEPS} sweeps")


def _sweep(scope: Operation, rules_for: Callable[[type], list[Rule]]) -> bool:
    """Goes back over what a rule has made, so that a long cascade takes one sweep."""
    changed = False
    for block in scope.blocks:
        op = block.first
        while op is not None:
            if op.regions:
                changed |= _sweep(op, rules_for)
            previous = op.previous
            if (rules := rules_for(type(op))) and _try(rules, op):
                changed = True
                op = previous.next if previous else block.first
            else:
                op = op.next
    return changed


def _try(rules: list[Rule], op: Operation) -> bool:
    builder = Builder.before(op)
    for rule in rules:
        replacement = rule.rewrite(op, builder)
        if replacement is not None:
            values = [replacement] if isinstance(replacement, Value) else replacement
            for result, value in zip(op.results, values, strict=True):
                result.replace_with(value)
            op.detach().dispose()
            return True
    return False


def has_no_effect(op: Operation) -> bool:
    """Whether running `op` matters only through its results."""

    def absorbed(nested: Operation) -> bool:
        around = takewhile(lambda outer: outer is not op.parent_op, nested.ancestors())
        return any(outer is not nested and outer.absorbs(nested) for outer in around)

    return all(nested.pure or nested.terminator or absorbed(nested) for nested in op.walk())


def is_dead(op: Operation) -> bool:
    for result in op.results:
        if result.uses:
            return False
    return op.pure and (not op.regions or has_no_effect(op))


def erase_dead_ops(scope: Operation) -> None:
    """Goes backwards, so that what only dead ops used is dead by the time it is reached."""
    for region in reversed(scope.regions):
        for block in reversed(region.blocks):
            for op in reversed(block.ops):
                if op.regions:
                    erase_dead_ops(op)
                if not op.terminator and is_dead(op):
                    op.detach().dispose()
