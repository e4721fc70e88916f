"""`flex_attention` in plain ops. As in eager mode, a block mask counts only by its `mask_mod`."""

import math
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._higher_order_ops.flat_apply import FlatApply, impl
from torch._higher_order_ops.flex_attention import FlexAttentionHOP
from torch.nn.attention.flex_attention import _vmap_for_bhqkv


def spelled_out() -> AbstractContextManager[object]:
    return patch.object(FlexAttentionHOP, "__call__", staticmethod(_attend))


def _attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *options: Any
) -> tuple[torch.Tensor, ...]:
    """Also gives each row's log-sum-exp and its largest score, both in bits."""
    score_mod, (*_, mask_mod), scale, _, score_buffers, mask_buffers = options
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(wide) @ key.to(wide).mT * scale
    places = [torch.arange(size) for size in scores.shape]
    keep = _for_all(mask_mod, [], places, mask_buffers)
    scores = _for_all(score_mod, [scores], places, score_buffers).to(wide).where(keep, -math.inf)
    if any(node.op == "call_function" for node in score_mod.graph.nodes):
        y = torch._safe_softmax(scores, -1).to(value.dtype) @ value
    else:  # Only the mask can empty a row, so this form will do, which becomes one attention op.
        y = (
            (scores.softmax(-1) @ value.to(wide))
            .where(keep.any(-1, keepdim=True), 0)
            .to(value.dtype)
        )
    return y, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)


def _for_all(function: Any, scores: list[torch.Tensor], places: Any, buffers: Any) -> Any:
    """Applies a function of one place. A trace wraps its indexing in an op that has no `vmap`."""
    mapped = _vmap_for_bhqkv(function, (0,) * len(scores), (None,) * len(buffers))
    unwrapped = staticmethod(lambda inner, spec, *arguments: impl(inner, spec, arguments, True))
    with patch.object(FlatApply, "__call__", unwrapped), TransformGetItemToIndex():
        return mapped(*scores, *places, *buffers)
