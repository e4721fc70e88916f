"""Tensors that a module keeps between calls in plain attributes, which a trace would freeze."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tensmith.errors import CompileError

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "exponential")
_COPIES = ("clone", "to", "type_as", "detach", "alias", "contiguous")


class Attribute(NamedTuple):
    owner: torch.nn.Module
    name: str
    path: str


class Change(NamedTuple):
    """An attribute's tensors before a call and after it. It may hold them in lists or dicts."""

    before: list[torch.Tensor]
    after: list[torch.Tensor]


def _leaves(tree: object) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _tensors(module: torch.nn.Module) -> dict[Attribute, list[torch.Tensor]]:
    return {
        Attribute(owner, name, f"{path}.{name}".lstrip(".")): _leaves(value)
        for path, owner in module.named_modules()
        for name, value in vars(owner).items()
        if name not in _OF_EVERY_MODULE
    }


@contextmanager
def watched(module: torch.nn.Module) -> Iterator[dict[Attribute, Change]]:
    """Finds what a traced call assigns or writes to, and leaves no traced tensor in the module."""
    before, changes = _tensors(module), {}

    def compare(*_: object) -> None:
        for attribute, after in _tensors(module).items():
            if [*map(id, after)] != [*map(id, old := before.get(attribute, []))]:
                changes[attribute] = Change(old, after)

    with module.register_forward_hook(compare):
        yield changes
    for owner, name, _ in changes.keys() - before.keys():
        vars(owner).pop(name, None)


def carried(program: ExportedProgram, changes: dict[Attribute, Change]) -> list[Attribute]:
    """Those that the call reads before it assigns them. Each must be fit to be a buffer."""
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    used = (n.name for n in program.graph.find_nodes(op="placeholder") if n.users)
    read = {id(program.constants[constants[name]]) for name in used if name in constants}
    found = [a for a, change in changes.items() if read.intersection(map(id, change.before))]
    for attribute in found:
        if not isinstance(vars(attribute.owner)[attribute.name], torch.Tensor):
            raise _refusal([attribute], "in a container")
        kinds = [[(str(x.shape), x.dtype) for x in side] for side in changes[attribute]]
        if kinds[0] != kinds[1]:
            raise _refusal([attribute], "with a shape or type that changes")
    return found


@contextmanager
def as_buffers(attributes: list[Attribute]) -> Iterator[None]:
    values = [vars(owner).pop(name) for owner, name, _ in attributes]
    try:
        for (owner, name, _), value in zip(attributes, values, strict=True):
            owner.register_buffer(name, value)
        yield
    finally:
        for (owner, name, _), value in zip(attributes, values, strict=True):
            owner._buffers.pop(name, None)
            vars(owner)[name] = value


class _Twice(torch.nn.Module):  # type: ignore[misc]
    """Gives the second call's results, and copies of what `late` holds after each call."""

    def __init__(self, module: torch.nn.Module, late: list[Attribute]) -> None:
        super().__init__()
        self.module, self.late = module, late

    def forward(self, first: Any, second: Any) -> Any:
        self.module(*first[0], **first[1])
        earlier = self._copies()
        results = _leaves(self.module(*second[0], **second[1]))
        return results, earlier, self._copies()

    def _copies(self) -> list[torch.Tensor]:
        return [x.clone() for x in _leaves([vars(a.owner).get(a.name) for a in self.late])]


def refuse_late_state(
    module: torch.nn.Module,
    arguments: Any,
    changes: dict[Attribute, Change],
    trace: Callable[..., ExportedProgram],
) -> None:
    """An attribute that starts empty may be a table or a record, but must carry no data onwards.

    Such data comes from the first call's inputs, from its random numbers, or from counting calls.
    """
    late = [attribute for attribute, change in changes.items() if not change.before]
    if not late:
        return
    again = pytree.tree_map_only(torch.Tensor, torch.clone, arguments)
    with watched(twice := _Twice(module, late)):
        program = trace(twice, (arguments, again))
    graph, outputs = program.graph, program.graph.output_node().args[0]
    results, earlier, later = program.call_spec.out_spec.unflatten(outputs)
    inputs = [n for n in graph.find_nodes(op="placeholder") if n.name.startswith("first_")]
    first_call = takewhile(lambda node: node not in earlier, graph.nodes)
    draws = [node for node in first_call if _op_name(node).startswith(_DRAWS)]
    counters = [
        kept
        for kept, then in zip(map(_original, earlier), map(_original, later), strict=False)
        if then is not kept and then in _dependents(graph, [kept])
    ]
    if not _dependents(graph, [*inputs, *draws, *counters]).isdisjoint(results):
        raise _refusal(late, "from the first call on")


def _original(node: fx.Node) -> fx.Node:
    while _op_name(node) in _COPIES:
        node = node.all_input_nodes[0]
    return node


def _dependents(graph: fx.Graph, sources: list[fx.Node]) -> set[fx.Node]:
    found = set(sources)
    for node in graph.nodes:
        if not found.isdisjoint(_data_sources(node)):
            found.add(node)
    return found


def _op_name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def _data_sources(node: fx.Node) -> list[fx.Node]:
    """Some ops take only a shape or a type from an operand."""
    op = _op_name(node)
    if op.startswith("new_") or op.endswith("_like"):
        return []
    return list(node.all_input_nodes[: 1 if op.endswith("_as") else None])


def _refusal(attributes: list[Attribute], how: str) -> CompileError:
    return CompileError(
        f"the model keeps {', '.join(repr(a.path) for a in attributes)} between calls, {how}; "
        "register each tensor as a buffer of a fixed shape, or pass it in and return it"
    )
