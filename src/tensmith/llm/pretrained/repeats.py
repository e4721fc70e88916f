"""Lets a trace work out the shape of an op's result once, however many layers repeat the op.

PyTorch's own cache tells symbolic sizes apart by where they were computed, so it seldom hits, and
a hit builds the tensor anew from its symbols.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor, FakeTensorMode
from torch._subclasses.fake_impls import fast_detach
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

_PLAIN = bool | int | float | str | torch.dtype | torch.device | torch.layout | torch.memory_format


@contextmanager
def shapes_remembered() -> Iterator[None]:
    """Equal results then share their pretended memory, which says nothing of aliases any more."""
    known: dict[Hashable, FakeTensor] = {}

    def dispatch(mode: FakeTensorMode, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(op, OpOverload) or op._schema.is_mutable:
            return mode._dispatch_impl(op, types, args, kwargs)
        operands = _key([args, *kwargs.items(), torch.get_default_dtype()])
        key = mode, get_proxy_mode(), op, operands
        if key in known:
            return fast_detach(mode, known[key])
        result = mode._dispatch_impl(op, types, args, kwargs)
        is_new = _is_shape_only(result) and all(result is not argument for argument in args)
        if is_new and not has_free_unbacked_symbols(result):
            known[key] = fast_detach(mode, result)
        return result

    with patch.object(FakeTensorMode, "_cached_dispatch_impl", dispatch):
        yield


def _key(value: Any) -> Hashable:
    """What is not understood equals nothing."""
    if isinstance(value, torch.SymInt):
        return value.node.expr  # type: ignore[no-any-return]
    if isinstance(value, _PLAIN | None):
        return repr(value)
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    if _is_shape_only(value):
        layout = *value.shape, *value.stride(), value.storage_offset()
        return _key(layout), value.dtype, value.fake_device, value.requires_grad
    return object()


def _is_shape_only(value: object) -> bool:
    """PyTorch follows the values of some small tensors, and marks others as conjugated."""
    if not isinstance(value, FakeTensor) or value.constant is not None:
        return False
    return value.layout == torch.strided and not value.is_conj() and not value.is_neg()
