"""Names for the tensors in nested inputs and outputs, such as "pair.0" and "batch.image"."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils._pytree import TreeSpec

Path: TypeAlias = tuple[object, ...]


def input_paths(tree: TreeSpec, parameters: Sequence[str] | None) -> list[Path]:
    """`tree` is that of `(args, kwargs)`. Each path starts with a parameter of `forward`."""
    args, kwargs = tree.children()
    names = parameters or [*(f"args_{n}" for n in range(args.num_children)), *kwargs.context]
    arguments = zip(names, [*args.children(), *kwargs.children()], strict=True)
    return [(name, *path) for name, argument in arguments for path in _paths(argument)]


def input_names(tree: TreeSpec, parameters: Sequence[str] | None) -> list[str]:
    return [*map(name_of, input_paths(tree, parameters))]


def traced_inputs(program: ExportedProgram) -> list[tuple[Path, Any]]:
    """Each of the caller's arguments, as it was traced, or the constant that it was."""
    signature = program.module_call_graph[0].signature
    assert signature is not None
    nodes = program.graph.find_nodes(op="placeholder")
    values = [
        spec.arg.value if isinstance(spec.arg, ConstantArgument) else node.meta["val"]
        for spec, node in zip(program.graph_signature.input_specs, nodes, strict=True)
        if spec.kind == InputKind.USER_INPUT
    ]
    return [*zip(input_paths(signature.in_spec, signature.forward_arg_names), values, strict=True)]


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


def output_names(tree: TreeSpec) -> list[str]:
    """A key is name enough, and a position is not."""
    paths = (p if p and isinstance(p[0], str) else ("output", *p) for p in _paths(tree))
    return [*map(name_of, paths)]


def _paths(tree: TreeSpec) -> list[Path]:
    if tree.is_leaf():
        return [()]
    children = zip(_keys(tree), tree.children(), strict=True)
    return [(key, *path) for key, child in children for path in _paths(child)]


def _keys(tree: TreeSpec) -> Sequence[object]:
    keys = getattr(tree.context, "_fields", tree.context)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # as a dataclass has them
        keys = keys[0]
    is_named = isinstance(keys, list | tuple) and len(keys) == tree.num_children
    return keys if is_named else range(tree.num_children)
