"""Tensors that a module keeps between calls in plain attributes, which a trace would freeze."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tensmith.errors import CompileError

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


class Attribute(NamedTuple):
    owner: torch.nn.Module
    name: str
    path: str


class Change(NamedTuple):
    """An attribute's tensors before a call and after it. It may hold them in lists or dicts."""

    before: list[torch.Tensor]
    after: list[torch.Tensor]


def _tensors(module: torch.nn.Module) -> dict[Attribute, list[torch.Tensor]]:
    return {
        Attribute(owner, name, f"{path}.{name}".lstrip(".")): [
            x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)
        ]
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
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, first: Any, second: Any) -> Any:
        self.module(*first[0], **first[1])
        return self.module(*second[0], **second[1])


def refuse_late_state(
    module: torch.nn.Module,
    arguments: Any,
    changes: dict[Attribute, Change],
    trace: Callable[..., ExportedProgram],
) -> None:
    """An attribute that starts empty may be a table or a record, but must carry no data onwards."""
    late = [attribute for attribute, change in changes.items() if not change.before]
    if not late:
        return
    with watched(twice := _Twice(module)):
        program = trace(
            twice, (arguments, pytree.tree_map_only(torch.Tensor, torch.clone, arguments))
        )
    inputs = program.graph_signature.input_specs
    tainted = {spec.arg.name for spec in inputs if spec.arg.name.startswith("first_")}
    for node in program.graph.nodes:
        if any(source.name in tainted for source in _data_sources(node)):
            tainted.add(node.name)
    if program.graph.output_node().name in tainted:
        raise _refusal(late, "from the first call on")


def _data_sources(node: fx.Node) -> list[fx.Node]:
    """Some ops take only a shape or a type from an operand."""
    op = getattr(node.target, "__name__", "").partition(".")[0]
    if op.startswith("new_") or op.endswith("_like"):
        return []
    return list(node.all_input_nodes[: 1 if op.endswith("_as") else None])


def _refusal(attributes: list[Attribute], how: str) -> CompileError:
    return CompileError(
        f"the model keeps {', '.join(repr(a.path) for a in attributes)} between calls, {how}; "
        "register each tensor as a buffer of a fixed shape, or pass it in and return it"
    )
