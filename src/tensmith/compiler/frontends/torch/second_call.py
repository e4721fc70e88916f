"""A trace is of one call. If that changes the module's Python values, the next may differ."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from queue import SimpleQueue
from typing import Any, NoReturn

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends.torch import assumptions, snapshots, trees
from tensmith.compiler.frontends.torch.attributes import Attribute, as_buffers, leaves, refusal
from tensmith.compiler.frontends.torch.decompositions import decomposed
from tensmith.compiler.frontends.torch.examples import Arguments, Examples, Sizes
from tensmith.compiler.frontends.torch.likeness import Meaning, op_name, patterns
from tensmith.compiler.frontends.torch.tracing import trace
from tensmith.errors import CompileError

_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "exponential")
_COPIES = ("clone", "to", "type_as", "detach", "alias", "contiguous")


@dataclass
class Call:
    """A traced call of a module, and what it does to Python values."""

    module: torch.nn.Module
    examples: Examples
    sizes: Sizes
    pins: Sizes
    program: ExportedProgram
    assigned: list[Attribute]
    carried: list[Attribute]
    changed: list[str] = field(default_factory=list)
    moving: list[str] = field(default_factory=list)
    """Those that every call changes again."""


def refuse_differences(call: Call, before: dict[str, object], after: dict[str, object]) -> None:
    """Every later call must do what this one did, which took the values `before` to `after`.

    So the second must, and what the second changes in turn must only be written to.
    """
    examples, sizes, pins = call.examples, call.sizes, call.pins
    call.changed = changed = _outermost(snapshots.differing(before, after))
    larger = {name: size * (1 if name in pins else 2) for name, size in sizes.items()}
    twice = _Twice(call.module, call, changed)
    program = twice.traced(examples.at(larger, sizes)[0])
    program = program or twice.traced(examples.at(sizes, sizes)[0])
    if program and _carries_data(program):
        raise refusal(changed, "from the first call on")
    if not program or not _are_alike(call.program, program):
        raise refusal(changed, "and its second call differs from its first")
    earlier, later = twice.values.get(), twice.values.get()
    unsettled = set(snapshots.differing(earlier, later))
    moving = [path for path in snapshots.differing(after, later) if path in unsettled]
    call.moving = _outermost([p for p in moving if not isinstance(later.get(p), snapshots.Token)])
    if _reads(call, call):
        raise refusal(call.moving, "and each call reads and changes it")


def refuse_influence(writer: Call, reader: Call) -> None:
    """Of two entry points, one must do the same whether or not the other was called before."""
    shared = set(writer.carried).intersection(reader.carried)  # which are state of both
    changed = [*writer.changed, *(each.path for each in writer.assigned if each not in shared)]
    if changed := _outermost(list(dict.fromkeys(changed))):
        with as_buffers(reader.carried):
            first = writer.examples.at(writer.sizes, writer.sizes)[0]
            program = _Twice(writer.module, reader, changed).traced(first)
            if not program or not _are_alike(reader.program, program) or _reads(reader, writer):
                raise refusal(changed, "where one entry point sets it and another reads it")


def _outermost(paths: list[str]) -> list[str]:
    prefixes = tuple(path + mark for path in paths for mark in ".[")
    return [path for path in paths if not path.startswith(prefixes)]


class _Twice(torch.nn.Module):  # type: ignore[misc]
    """Gives the second call's results, and copies of the tensors that each call has left.

    The first call works on copies of the buffers, so the second starts from the same state.
    """

    def __init__(self, earlier: torch.nn.Module, call: Call, changed: list[str]) -> None:
        super().__init__()
        self.both = torch.nn.ModuleList(dict.fromkeys([earlier, call.module]))
        self.call, self.changed = call, changed
        self.values = SimpleQueue[dict[str, object]]()
        """As each call has left them. A list would be put back as it was after the trace."""

    def traced(self, first: Arguments) -> ExportedProgram | None:
        second, dynamic = self.call.examples.at(self.call.sizes, self.call.pins)
        self.values = SimpleQueue()
        with suppress(CompileError):
            return trace(self, ((first, second), {}), dynamic)
        return None

    def forward(self, first: Any, second: Any) -> Any:
        named = self.both[0].named_buffers()
        buffers = {name: buffer.clone() for name, buffer in named if name not in self.changed}
        torch.func.functional_call(self.both[0], buffers, *first)
        earlier = self._left()
        results = pytree.tree_leaves(self.both[-1](*second[0], **second[1]))
        return results, earlier, self._left()

    def _left(self) -> list[torch.Tensor]:
        self.values.put(snapshots.described(self.both[0]))
        kept = [slot.value for slot in snapshots.slots(self.both[0]) if slot.path in self.changed]
        return [x.clone() for x in leaves(kept)]


def _are_alike(single: ExportedProgram, other: ExportedProgram) -> bool:
    """At the sizes that they were traced at. `other` may have more inputs, and more results."""
    a, b = decomposed(single), decomposed(other)
    if (a is single) != (b is other):
        a, b = decomposed(single, always=True), decomposed(other, always=True)
    count = single.call_spec.out_spec.num_leaves
    skipped = len(trees.traced_inputs(other)) - len(trees.traced_inputs(single))
    return any(
        Meaning(a, _hints(a), by_value).of() == Meaning(b, _hints(b), by_value, skipped).of(count)
        for by_value in (False, True)
    )


def _hints(program: ExportedProgram) -> dict[Any, Any]:
    inputs = dict(trees.traced_inputs(program))
    return {
        symbol: sympy.Integer(inputs[path].shape[axis].node.hint)
        for path, axis, symbol in assumptions.input_sizes(program)
        if symbol.is_Symbol
    }


def _carries_data(program: ExportedProgram) -> bool:
    """Such data comes from the first call's inputs, from its random numbers, or from counting."""
    graph, outputs = program.graph, program.graph.output_node().args[0]
    results, earlier, later = program.call_spec.out_spec.unflatten(outputs)
    inputs = [n for n in graph.find_nodes(op="placeholder") if n.name.startswith("first_")]
    first_call = takewhile(lambda node: node not in earlier, graph.nodes) if earlier else ()
    draws = [node for node in first_call if op_name(node).startswith(_DRAWS)]
    counters = [
        kept
        for kept, then in zip(map(_original, earlier), map(_original, later), strict=False)
        if then is not kept and then in _dependents(graph, [kept])
    ]
    return not _dependents(graph, [*inputs, *draws, *counters]).isdisjoint(results)


def _original(node: fx.Node) -> fx.Node:
    while op_name(node) in _COPIES:
        node = node.all_input_nodes[0]
    return node


def _dependents(graph: fx.Graph, sources: Iterable[fx.Node]) -> set[fx.Node]:
    found = set(sources)
    for node in graph.nodes:
        if not found.isdisjoint(set(node.all_input_nodes) - set(patterns(node))):
            found.add(node)
    return found


class _Sink:
    """Stands in for a tally, a log or a random draw. Adding to it succeeds, but not reading it."""

    def __call__(self, *bounds: object) -> _Sink:  # A list might be shuffled in place.
        return self if all(isinstance(n, int | float) for n in bounds) else self._unreadable()

    def _itself(self, *_: object) -> _Sink:
        return self

    def _unreadable(self, *_: object) -> NoReturn:
        raise TypeError("it is read")

    __add__ = __radd__ = __sub__ = __setitem__ = append = extend = add = _itself
    __bool__ = __eq__ = __ne__ = __hash__ = __str__ = __format__ = _unreadable


def _reads(call: Call, writer: Call) -> bool:
    """Whether the call needs any of the values that the `writer` changes every time."""

    def replace(*_: object) -> None:
        for slot in [slot for slot in snapshots.slots(writer.module) if slot.path in writer.moving]:
            if slot.put is None:
                raise TypeError("it cannot be replaced")
            slot.put(_Sink())

    if not writer.moving:
        return False
    hook = call.module.register_forward_pre_hook(replace)
    with suppress(CompileError), hook, snapshots.preserved(writer.module):
        program = trace(call.module, *call.examples.at(call.sizes, call.pins))
        return not _are_alike(call.program, program)
    return True
