"""What one call in flight owns: staging memory, scratch memory, and streams."""

from contextlib import suppress

import numpy as np

from tensmith.hal.drivers.cuda import binding as cu
from tensmith.hal.drivers.cuda.context import Context, Handle
from tensmith.hal.drivers.cuda.memory import DeviceBlock, MappedBlock
from tensmith.hal.drivers.gpu import frames
from tensmith.hal.drivers.gpu.memory import Block, Span
from tensmith.hal.errors import HalError


class Frame(frames.Frame):
    """Kernels run on `stream`. Copies that overlap them go `inward` and `outward`."""

    def __init__(self, context: Context, size: int) -> None:
        self.context, self.size, api = context, size, context.api
        self.staging, self.mirror = MappedBlock(context, size), DeviceBlock(context, size)
        self.staged = self.staging.host.data  # It takes a small copy sooner than the array does.
        self.words = self.staging.host.view(np.int32)
        self.stream, self.inward, self.outward = (
            context.create(api.cuStreamCreate, api.cuStreamDestroy_v2, cu.STREAM_NON_BLOCKING)
            for _ in range(3)
        )
        self._event = context.create_event(cu.EVENT_DISABLE_TIMING)
        self._scratch = Block(0)

    def copy(self, source: Span, target: Span) -> None:
        with self.context as api:
            try:
                api.cuMemcpyAsync(target.address, source.address, source.size, self.stream)
            finally:
                api.cuStreamSynchronize(self.stream)

    def scratch(self, size: int) -> int:
        """The address of at least so many bytes."""
        if size > self._scratch.size:
            self._scratch = Block(0)  # Frees it before its successor is allocated.
            self._scratch = DeviceBlock(self.context, size + size // 2)
        return self._scratch.address

    def order(self, earlier: Handle | int, later: Handle) -> None:
        """Has one stream wait for what another has been given so far."""
        self.context.api.cuEventRecord(self._event, earlier)
        self.context.api.cuStreamWaitEvent(later, self._event, 0)

    def drain(self) -> None:
        """Waits for all its work, or for the context's end."""
        for stream in (self.inward, self.stream, self.outward):
            with suppress(HalError):
                self.context.api.cuStreamSynchronize(stream)
