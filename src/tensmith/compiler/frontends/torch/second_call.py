"""A trace is of one call. If that changes the module's Python values, the next may differ."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from queue import SimpleQueue
from typing import Any, NoReturn

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram, ShapesCollection
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends.torch import assumptions, snapshots, trees
from tensmith.compiler.frontends.torch.attributes import leaves, refusal
from tensmith.compiler.frontends.torch.decompositions import decomposed
from tensmith.compiler.frontends.torch.examples import Arguments, Examples, Sizes
from tensmith.compiler.frontends.torch.likeness import Meaning, op_name, patterns
from tensmith.compiler.frontends.torch.tracing import trace
from tensmith.errors import CompileError

_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "exponential")
_COPIES = ("clone", "to", "type_as", "detach", "alias", "contiguous")


def refuse_differences(
    module: torch.nn.Module,
    examples: Examples,
    sizes: Sizes,
    pins: Sizes,
    first: ExportedProgram,
    before: dict[str, object],
    after: dict[str, object],
) -> None:
    """Every later call must do what the `first` did, which took the values `before` to `after`.

    So the second must, and what the second changes in turn must only be written to.
    """
    changed = _outermost(snapshots.differing(before, after))
    arguments, dynamic = examples.at(sizes, pins)
    larger = {name: size * (1 if name in pins else 2) for name, size in sizes.items()}
    twice = _Twice(module, changed)
    program = twice.traced(examples.at(larger, sizes)[0], arguments, dynamic)
    program = program or twice.traced(examples.at(sizes, sizes)[0], arguments, dynamic)
    if program and _carries_data(program):
        raise refusal(changed, "from the first call on")
    if not program or not _are_alike(first, program):
        raise refusal(changed, "and its second call differs from its first")
    earlier, later = twice.values.get(), twice.values.get()
    unsettled = set(snapshots.differing(earlier, later))
    moving = [path for path in snapshots.differing(after, later) if path in unsettled]
    moving = [path for path in moving if not isinstance(later.get(path), snapshots.Token)]
    if moving and not _is_only_written(module, _outermost(moving), arguments, dynamic, first):
        raise refusal(_outermost(moving), "and each call reads and changes it")


def _outermost(paths: list[str]) -> list[str]:
    prefixes = tuple(path + mark for path in paths for mark in ".[")
    return [path for path in paths if not path.startswith(prefixes)]


class _Twice(torch.nn.Module):  # type: ignore[misc]
    """Gives the second call's results, and copies of the tensors that each call has left.

    The first call works on copies of the buffers, so the second starts from the same state.
    """

    def __init__(self, module: torch.nn.Module, changed: list[str]) -> None:
        super().__init__()
        self.module, self.changed = module, changed
        self.values = SimpleQueue[dict[str, object]]()
        """As each call has left them. A list would be put back as it was after the trace."""

    def traced(
        self, first: Arguments, second: Arguments, dynamic: ShapesCollection
    ) -> ExportedProgram | None:
        self.values = SimpleQueue()
        with suppress(CompileError):
            return trace(self, ((first, second), {}), dynamic)
        return None

    def forward(self, first: Any, second: Any) -> Any:
        named = self.module.named_buffers()
        buffers = {name: buffer.clone() for name, buffer in named if name not in self.changed}
        torch.func.functional_call(self.module, buffers, *first)
        earlier = self._left()
        results = pytree.tree_leaves(self.module(*second[0], **second[1]))
        return results, earlier, self._left()

    def _left(self) -> list[torch.Tensor]:
        self.values.put(snapshots.described(self.module))
        kept = [slot.value for slot in snapshots.slots(self.module) if slot.path in self.changed]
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
    """Stands in for a tally or a log. Adding to it succeeds, and reading it fails."""

    def _itself(self, *_: object) -> _Sink:
        return self

    def _unreadable(self, *_: object) -> NoReturn:
        raise TypeError("it is read")

    __add__ = __radd__ = __sub__ = __setitem__ = append = extend = add = _itself
    __bool__ = __eq__ = __ne__ = __hash__ = __str__ = __format__ = _unreadable


def _is_only_written(
    module: torch.nn.Module,
    paths: list[str],
    arguments: Arguments,
    dynamic: ShapesCollection,
    first: ExportedProgram,
) -> bool:
    def replace(*_: object) -> None:
        for slot in [slot for slot in snapshots.slots(module) if slot.path in paths]:
            if slot.put is None:
                raise TypeError("it cannot be replaced")
            slot.put(_Sink())

    with suppress(CompileError), module.register_forward_pre_hook(replace):
        return _are_alike(first, trace(module, arguments, dynamic))
    return False
