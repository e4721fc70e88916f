"""Recurrent layers. The inputs of all steps are projected at once, before the loop."""

from collections.abc import Callable, Sequence

from tensmith.compiler.frontends.builder.arithmetic import where
from tensmith.compiler.frontends.builder.control import loop
from tensmith.compiler.frontends.builder.shaping import arange, squeeze
from tensmith.compiler.frontends.builder.slicing import flip, narrow
from tensmith.compiler.frontends.builder.tensor import Tensor
from tensmith.compiler.ir import Index


def row(x: Tensor, n: Index, axis: int = 0) -> Tensor:
    """`x[n]` along an axis, where the caller knows `n` to be in range."""
    return squeeze(narrow(x, axis, n, 1), axis)


def recur(
    cell: Callable[..., Sequence[Tensor]],
    inputs: Tensor,
    states: Sequence[Tensor],
    lengths: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """Runs `states = cell(input, *states)` over `inputs[time, batch, :]`.

    Returns the first state at every time, and the last states. Beyond its own length, a sequence
    gives zeros and keeps its states.
    """
    steps = inputs.shape[0]
    live = None if lengths is None else arange(steps, lengths.dtype)[:, None] < lengths

    def step(n: Index, old: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        time = steps - 1 - n if reverse else n
        new = cell(row(inputs, time), *old)
        if live is None:
            return new, new[:1]
        mask = row(live, time)[:, None]
        return [where(mask, a, b) for a, b in zip(new, old, strict=True)], [where(mask, new[0], 0)]

    last, (outputs,) = loop(states, step, steps)
    return flip(outputs, 0) if reverse else outputs, last
