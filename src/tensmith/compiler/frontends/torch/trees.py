"""Names for the tensors in nested inputs and outputs, such as "pair.0" and "batch.image"."""

from collections.abc import Sequence
from typing import TypeAlias

from torch.utils._pytree import TreeSpec

Path: TypeAlias = tuple[object, ...]


def input_paths(tree: TreeSpec, parameters: Sequence[str] | None) -> list[Path]:
    """`tree` is that of `(args, kwargs)`. Each path starts with a parameter of `forward`."""
    args, kwargs = tree.children()
    names = parameters or [*(f"args_{n}" for n in range(args.num_children)), *kwargs.context]
    arguments = zip(names, [*args.children(), *kwargs.children()], strict=True)
    return [(name, *path) for name, argument in arguments for path in _paths(argument)]


def input_names(tree: TreeSpec, parameters: Sequence[str] | None) -> list[str]:
    return [".".join(map(str, path)) for path in input_paths(tree, parameters)]


def output_names(tree: TreeSpec) -> list[str]:
    """A key is name enough, and a position is not."""
    paths = (p if p and isinstance(p[0], str) else ("output", *p) for p in _paths(tree))
    return [".".join(map(str, path)) for path in paths]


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
