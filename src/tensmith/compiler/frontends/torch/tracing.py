"""The conditions under which PyTorch traces a model for Tensmith."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch.export import ExportedProgram, ShapesCollection
from torch.export._patches import _register_rnn_while_loop_decomposition
from torch.fx import config as fx_config
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tensmith.compiler.frontends.torch import buffers, snapshots
from tensmith.errors import CompileError

_QUOTED_LINES = 8
_ADVICE = {
    "compiled_fn to be GraphModule": "a tensor that the model changes must share no memory",
    "was an as_strided() call": "write to slices, and not through unfold or as_strided",
    "Cache'> in output": "pass use_cache=False among the example inputs",
    "data-dependent expression": "Python cannot branch on a tensor's values; use torch.cond",
}


def trace(
    module: torch.nn.Module,
    arguments: tuple[tuple[Any, ...], dict[str, Any]],
    dynamic: ShapesCollection,
    strict: bool = False,
) -> ExportedProgram:
    """Leaves the module as it was."""
    with (
        snapshots.preserved(module),
        explained(f"torch.export cannot trace {type(module).__name__}"),
        at_any_length(),
        nullcontext() if strict else buffers.assignments_as_writes(module),
        torch.no_grad(),
        without_node_notes(),
        patch.object(fake_tensor.log, "disabled", True),  # It logs the errors that it raises.
    ):
        program = torch.export.export(module, *arguments, dynamic_shapes=dynamic, strict=strict)
        return buffers.with_tied_buffers_joined(program)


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
def without_node_notes() -> Iterator[None]:
    """Nothing here reads a node's stack trace or memory format, which take a third of a trace."""
    with (
        patch.object(fx_config, "do_not_emit_stack_traces", True),
        patch.object(proxy_tensor, "_extract_tensor_metadata", lambda _: None),
    ):
        yield


@contextmanager
def _traced_as(op: OpOverload, function: Callable[..., Any]) -> Iterator[None]:
    with _register_rnn_while_loop_decomposition(op, function):  # which takes any op
        op._dispatch_cache.clear()
        try:
            yield
        finally:
            op._dispatch_cache.clear()


@contextmanager
def at_any_length() -> Iterator[None]:
    """PyTorch would fix the length of `max_pool1d`, and slowly unroll recurrent layers."""
    aten = torch.ops.aten
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", "The tensor attribute")  # see `attributes`
        for op in aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input:
            stack.enter_context(_traced_as(op, _recurrent_shapes))
        stack.enter_context(_traced_as(aten.max_pool1d.default, _max_pool1d))
        yield


def _max_pool1d(*arguments: Any) -> Any:
    return torch.max_pool1d_with_indices(*arguments)[0]


def _recurrent_shapes(x: torch.Tensor, initial: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, batch_first = options
    states = [initial] if isinstance(initial, torch.Tensor) else initial
    time_first = x.transpose(0, 1) if batch_first else x
    y = x.new_empty(*time_first.shape[:2], states[0].shape[-1] * (1 + bidirectional))
    return y.transpose(0, 1) if batch_first else y, *(x.new_empty(state.shape) for state in states)


@contextmanager
def strided_windows() -> Iterator[None]:
    """PyTorch spells a write through `unfold` so that it zeroes whatever no window holds."""

    def unfold(x: torch.Tensor, axis: int, size: int, step: int) -> torch.Tensor:
        if x.ndim == 0:
            return x[None][:size]
        axis %= x.ndim
        count = (x.shape[axis] - size) // step + 1
        if step == size or (step > size and statically_known_true(count * step <= x.shape[axis])):
            steps = x.narrow(axis, 0, count * step).unflatten(axis, (count, step))
            return steps.movedim(axis + 1, -1)[..., :size]
        shape, strides = [*x.shape, size], [*x.stride(), x.stride(axis)]
        shape[axis], strides[axis] = count, strides[axis] * step
        return x.as_strided(shape, strides)

    with _traced_as(torch.ops.aten.unfold.default, unfold):
        yield
