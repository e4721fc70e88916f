"""Getting an `ExportedProgram` from a module or from a file."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram
from torch.export._patches import _register_rnn_while_loop_decomposition
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.torch import attributes
from tensmith.compiler.frontends.torch.arrays import as_torch, numpy_dtype
from tensmith.compiler.frontends.torch.buffers import with_tied_buffers_joined
from tensmith.compiler.frontends.torch.trees import input_names
from tensmith.errors import CompileError

_QUOTED_LINES = 8
_ADVICE = {
    "compiled_fn to be GraphModule": "a tensor that the model changes must share no memory",
    "Cache'> in output": "pass use_cache=False among the example inputs",
    "data-dependent expression": "Python cannot branch on a tensor's values; use torch.cond",
}


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Tracing runs the user's code and much of PyTorch's, either of which may raise anything."""
    try:
        yield
    except Exception as error:
        cause = "\n".join(str(error).strip().splitlines()[:_QUOTED_LINES])
        advice = "".join(f" ({text})" for symptom, text in _ADVICE.items() if symptom in cause)
        raise CompileError(f"{failure}{advice}: {type(error).__name__}: {cause}") from error


@contextmanager
def whole_recurrent_layers() -> Iterator[None]:
    """To learn their shapes, PyTorch would unroll them, which is slow and fixes their length."""
    aten = torch.ops.aten
    ops = aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", "The tensor attribute")  # see `attributes`
        for op in ops:
            stack.enter_context(_register_rnn_while_loop_decomposition(op, _recurrent_shapes))
            op._dispatch_cache.clear()
            stack.callback(op._dispatch_cache.clear)
        yield


def _recurrent_shapes(x: torch.Tensor, initial: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, batch_first = options
    states = [initial] if isinstance(initial, torch.Tensor) else initial
    time_first = x.transpose(0, 1) if batch_first else x
    y = x.new_empty(*time_first.shape[:2], states[0].shape[-1] * (1 + bidirectional))
    return y.transpose(0, 1) if batch_first else y, *(x.new_empty(state.shape) for state in states)


def load(path: Path) -> ExportedProgram:
    with explained(f"cannot read {path}"), path.open("rb") as file:
        return torch.export.load(file)


def export(
    module: torch.nn.Module, example_inputs: object, shapes: tb.ShapeOverrides | None = None
) -> ExportedProgram:
    """A size is the example's, unless `shapes` gives another or a name."""
    leaves, tree = pytree.tree_flatten(_arguments(example_inputs))
    leaves = [as_torch(x.copy()) if isinstance(x, np.ndarray) else x for x in leaves]
    args, kwargs = tree.unflatten(leaves)
    names = input_names(tree, _parameter_names(module, args, kwargs))
    tensors = {n: x for n, x in zip(names, leaves, strict=True) if isinstance(x, torch.Tensor)}
    open_inputs = [tb.Input(n, numpy_dtype(x.dtype), (None,) * x.ndim) for n, x in tensors.items()]
    dynamic = torch.export.ShapesCollection()
    for spec in tb.with_shapes(open_inputs, shapes):
        dims = spec.dims or ()
        x = tensors[spec.name] = _resized(tensors[spec.name], dims)
        dynamic[x] = {axis: Dim.DYNAMIC for axis, dim in enumerate(dims) if isinstance(dim, str)}
    args, kwargs = tree.unflatten([tensors.get(n, x) for n, x in zip(names, leaves, strict=True)])
    failure = f"torch.export cannot trace {type(module).__name__}"

    def trace(*arguments: Any, **options: Any) -> ExportedProgram:
        with explained(failure), whole_recurrent_layers(), torch.no_grad():
            return with_tied_buffers_joined(torch.export.export(*arguments, **options))

    once = partial(trace, module, args, kwargs, dynamic_shapes=dynamic if shapes else None)
    with attributes.watched(module) as changes:
        program = once(strict=False)
    attributes.refuse_late_state(module, (args, kwargs), changes, trace)
    if carried := attributes.carried(program, changes):
        with attributes.as_buffers(carried):
            return once(strict=False)
    return once(strict=True) if _has_buffers_twice(program, module) else program


def _has_buffers_twice(program: ExportedProgram, module: torch.nn.Module) -> bool:
    """Non-strict tracing takes a buffer that a plain object also holds for a second tensor."""
    buffers = {id(buffer) for buffer in module.buffers()}
    names = program.graph_signature.lifted_tensor_constants
    return any(id(program.constants[name]) in buffers for name in names)


def _arguments(example_inputs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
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


def _resized(example: torch.Tensor, dims: tuple[int | str | None, ...]) -> torch.Tensor:
    """Only its shape counts, where PyTorch would take a size of 0 or 1 to be fixed.

    It is always a new tensor, since one that is given twice would be traced as one input.
    """

    def traced_size(dim: int | str | None, size: int) -> int:
        if isinstance(dim, str):
            return max(size, 2)
        return size if dim is None else dim

    shape = [traced_size(*axis) for axis in zip(dims, example.shape, strict=True)]
    return torch.empty(shape, dtype=example.dtype, device=example.device)
