"""Tensors that a module keeps between calls in plain attributes, which a trace would freeze."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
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


def leaves(tree: object) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _tensors(module: torch.nn.Module) -> dict[Attribute, list[torch.Tensor]]:
    return {
        Attribute(owner, name, f"{path}.{name}".lstrip(".")): leaves(value)
        for path, owner in module.named_modules()
        for name, value in vars(owner).items()
        if name not in _OF_EVERY_MODULE
    }


@contextmanager
def watched(module: torch.nn.Module) -> Iterator[dict[Attribute, Change]]:
    """Finds what a traced call assigns or writes to."""
    before, changes = _tensors(module), {}

    def compare(*_: object) -> None:
        for attribute, after in _tensors(module).items():
            if [*map(id, after)] != [*map(id, old := before.get(attribute, []))]:
                changes[attribute] = Change(old, after)

    with module.register_forward_hook(compare):
        yield changes


def carried(program: ExportedProgram, changes: dict[Attribute, Change]) -> list[Attribute]:
    """Those that the call reads before it assigns them. Each must be fit to be a buffer."""
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    used = (n.name for n in program.graph.find_nodes(op="placeholder") if n.users)
    read = {id(program.constants[constants[name]]) for name in used if name in constants}
    found = [a for a, change in changes.items() if read.intersection(map(id, change.before))]
    for attribute in found:
        if not isinstance(vars(attribute.owner)[attribute.name], torch.Tensor):
            raise refusal([attribute.path], "in a container")
        kinds = [[(str(x.shape), x.dtype) for x in side] for side in changes[attribute]]
        if kinds[0] != kinds[1]:
            raise refusal([attribute.path], "with a shape or type that changes")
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


def refusal(paths: Iterable[str], how: str) -> CompileError:
    return CompileError(
        f"the model keeps {', '.join(map(repr, paths))} between calls, {how}; "
        "register what it keeps as a buffer of a fixed shape, or pass it in and return it"
    )
