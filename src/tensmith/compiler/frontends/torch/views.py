"""Inputs of a graph under `torch.compile` that share memory, with each other or with results.

PyTorch makes a view of an input itself, at times from the strides and the offset of what the
backend returns. A dense copy would then make it view the wrong elements.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext


def viewed_inputs(count: int) -> list[int | None]:
    """For each of the graph's results, the input that it views. Changed inputs come first."""
    facts = TracingContext.get().fw_metadata
    infos = [] if facts is None else facts.output_info
    bases = [x.base_idx if x.output_type == OutputType.alias_of_input else None for x in infos]
    return [None] * (count - len(bases)) + bases


def layout_of(view: Any, base: int, traced: Sequence[Any], given: Sequence[Any]) -> torch.Tensor:
    """What the traced `view` is in a call with these inputs.

    It lies in the input's own memory, since versions of PyTorch disagree on any other offset.
    """
    pairs = (
        p
        for a, b in zip(traced, given, strict=True)
        for p in zip(_numbers(a), _numbers(b), strict=True)
    )
    values = {old.node.expr: new for old, new in pairs if isinstance(old, torch.SymInt)}

    def evaluated(number: Any) -> int:
        return number if isinstance(number, int) else int(number.node.expr.xreplace(values))

    is_unchanged = view.untyped_storage() is traced[base].untyped_storage()
    offset = view.storage_offset() - (traced[base].storage_offset() if is_unchanged else 0)
    return torch.empty(0, dtype=view.dtype, device=view.device).set_(
        given[base].untyped_storage(),
        given[base].storage_offset() + evaluated(offset),
        [*map(evaluated, view.shape)],
        [*map(evaluated, view.stride())],
    )


def overlap(written: Sequence[int], arguments: Sequence[Any]) -> bool:
    """Whether the memory of an argument at one of these positions is also another's."""
    spans = {n: _span(x) for n, x in enumerate(arguments) if torch.is_tensor(x)} if written else {}
    return any(
        other != n and span.start < spans[n].stop and spans[n].start < span.stop
        for n in written
        for other, span in spans.items()
    )


def _span(x: torch.Tensor) -> range:
    if x.layout != torch.strided:
        return range(0)
    memory = x.untyped_storage()
    start = x.const_data_ptr() - x.storage_offset() * x.element_size()  # which counts as no write
    return range(start, start + memory.nbytes())


def _numbers(x: Any) -> list[Any]:
    return [*x.shape, *x.stride(), x.storage_offset()] if torch.is_tensor(x) else [x]
