"""A module's example inputs, at whatever sizes a trace needs."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.export import Dim, ShapesCollection
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.torch.arrays import as_torch, numpy_dtype
from tensmith.compiler.frontends.torch.tracing import explained
from tensmith.compiler.frontends.torch.trees import input_names
from tensmith.errors import CompileError

Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]
Sizes: TypeAlias = Mapping[str, int]
"""By the names that `shapes=` gives them."""

LEAST_GENERAL = 2
"""A trace at a smaller size holds for that size alone."""


class Examples:
    """Only their shapes and types count. A size is the example's, unless `shapes` gives another."""

    def __init__(
        self, module: torch.nn.Module, example_inputs: object, shapes: tb.ShapeOverrides | None
    ) -> None:
        leaves, self._tree = pytree.tree_flatten(_arguments(example_inputs))
        leaves = [as_torch(x.copy()) if isinstance(x, np.ndarray) else x for x in leaves]
        names = input_names(self._tree, _parameter_names(module, *self._tree.unflatten(leaves)))
        self._leaves = dict(zip(names, leaves, strict=True))
        tensors = {name: x for name, x in self._leaves.items() if isinstance(x, torch.Tensor)}
        inputs = [tb.Input(n, numpy_dtype(x.dtype), (None,) * x.ndim) for n, x in tensors.items()]
        self.dims: dict[str, list[int | str]] = {}
        self.given: dict[str, int] = {}
        for spec in tb.with_shapes(inputs, shapes):
            axes = [*zip(spec.dims or (), tensors[spec.name].shape, strict=True)]
            self.dims[spec.name] = [size if dim is None else dim for dim, size in axes]
            for dim, size in axes:
                if isinstance(dim, str):
                    self.given[dim] = max(size, self.given.get(dim, 0))

    def general_sizes(self) -> Iterator[Sizes]:
        """Sizes to trace at, likeliest first. Others may have to grow along with those too small.

        A mask, for one, is as long as a decoder's cache and its new tokens together.
        """
        given = self.given
        raised = {name: max(size, LEAST_GENERAL) for name, size in given.items()}
        yield raised
        small = [name for name in given if raised[name] != given[name]]
        inner = {dim for dims in self.dims.values() for dim in dims[1:]}
        names = [name for name in given if name in inner] or list(given)  # A batch is no length.
        for total in reversed(names):
            for a, b in combinations([name for name in names if name != total], 2):
                if given[a] + given[b] == given[total] and (a in small or b in small):
                    yield raised | {total: raised[a] + raised[b]}
        if small:
            yield raised | dict.fromkeys(small, 2 * LEAST_GENERAL)
        for name in small:
            for other in (other for other in given if other != name):
                yield raised | {other: given[other] + raised[name] - given[name]}
                yield raised | {name: raised[other]}  # It was broadcast.

    def at(self, sizes: Sizes, pinned: Collection[str]) -> tuple[Arguments, ShapesCollection]:
        """Each tensor is new, since one that is given twice would be traced as one input."""
        leaves, dynamic = dict(self._leaves), ShapesCollection()
        for name, dims in self.dims.items():
            shape = [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
            x = torch.empty(shape, dtype=leaves[name].dtype, device=leaves[name].device)
            varying = (n for n, dim in enumerate(dims) if dim in sizes and dim not in pinned)
            leaves[name], dynamic[x] = x, dict.fromkeys(varying, Dim.AUTO)
        return self._tree.unflatten(leaves.values()), dynamic


def _arguments(example_inputs: object) -> Arguments:
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    if isinstance(example_inputs, tuple | list):
        return tuple(example_inputs), {}
    if isinstance(example_inputs, torch.Tensor | np.ndarray):
        return (example_inputs,), {}
    raise CompileError(
        "a torch.nn.Module needs example inputs, as a tuple or as a dict of keyword arguments, "
        f"but got {example_inputs!r}"
    )


def _parameter_names(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[str]:
    """As `torch.export` gives them."""
    with explained(f"the example inputs do not fit {type(module).__name__}.forward"):
        signature = inspect.signature(module.forward)
        signature.bind(*args, **kwargs)
    names: list[str] = []
    for name, value in signature.bind_partial(*args).arguments.items():
        is_variadic = signature.parameters[name].kind == inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}_{n}" for n in range(len(value))] if is_variadic else [name]
    return [*names, *kwargs]
