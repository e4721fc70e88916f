"""Calls of a model on CUDA, whose inputs and outputs may lie on the device."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensmith.formats.manifest import TensorSpec, describe_tensor
from tensmith.runtime.device_tensor import DeviceTensor, view_of
from tensmith.runtime.dlpack import View
from tensmith.runtime.inputs import convert, mismatch

if TYPE_CHECKING:
    from tensmith.hal.drivers.cuda.exchange import Exchange

_BINDING_ALIGNMENT = 16


def place(
    exchange: Exchange, specs: Sequence[TensorSpec], values: Sequence[object]
) -> tuple[list[object], bool]:
    """The inputs as `native.call_placed` takes them, and whether any came from the device."""
    views, streams = {}, set()
    for number, (spec, value) in enumerate(zip(specs, values, strict=True)):
        try:
            found = view_of(value)
        except BufferError as error:
            raise mismatch(spec, f"a tensor on the GPU that cannot be read: {error}") from None
        if found:
            views[number] = _checked(exchange, spec, found[0])
            streams.add(found[1])
    for stream in streams:
        exchange.wait_for(stream)
    placed = [
        _resident(exchange, spec, views[n]) if n in views else convert(spec, values[n])
        for n, spec in enumerate(specs)
    ]
    return placed, bool(views)


def _checked(exchange: Exchange, spec: TensorSpec, view: View) -> View:
    if view.ordinal != exchange.ordinal:
        where = f"cuda:{view.ordinal}, but the model is on cuda:{exchange.ordinal}"
        raise mismatch(spec, f"a tensor on {where}")
    if view.dtype != spec.dtype:
        got = describe_tensor(view.dtype, view.shape)
        raise mismatch(spec, f"{got}; a tensor on the GPU is not converted, so do that first")
    return view


def _resident(exchange: Exchange, spec: TensorSpec, view: View) -> object:
    if spec.scalar:  # The host program holds it in a register.
        return DeviceTensor.over(view).numpy()
    size = math.prod(view.shape) * view.dtype.itemsize
    if view.address % _BINDING_ALIGNMENT:
        buffer = exchange.allocate(size)
        exchange.copy(view.address, buffer.address, size)
    else:
        buffer = exchange.borrow(view.address, size, view.owner)
    return buffer, struct.pack(f"{len(view.shape)}q", *view.shape), buffer.address
