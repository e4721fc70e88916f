"""Memory on a card that passes between Tensmith and other libraries."""

import threading
from collections import defaultdict, deque
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.drivers.cuda import binding as cu
from tensmith.hal.drivers.cuda.context import Context
from tensmith.hal.drivers.cuda.frame import Frame
from tensmith.hal.drivers.cuda.memory import DeviceBlock, PinnedBlock
from tensmith.hal.drivers.gpu.buffer import GpuBuffer
from tensmith.hal.drivers.gpu.frames import Frames
from tensmith.hal.drivers.gpu.memory import ALIGNMENT, Block, Span, round_up
from tensmith.hal.drivers.gpu.pinned import PinnedPool
from tensmith.hal.errors import OutOfMemoryError
from tensmith.hal.retention import Retention


class _Loan:
    """Puts a block back when its last user is gone."""

    def __init__(self, block: Block, idle: deque[Block], shared: deque[Block]) -> None:
        self._block, self._home, self._shared = block, idle, shared

    def share(self) -> None:
        self._home = self._shared

    def __del__(self) -> None:
        self._home.append(self._block)


class Exchange:
    """All devices on a card have the same, so its buffers outlive any of them. Thread-safe."""

    def __init__(self, context: Context) -> None:
        self.ordinal = context.card.ordinal
        self._context = context
        self._frames = Frames(context, partial(Frame, context))
        self._pinned = PinnedPool(context, partial(PinnedBlock, context))
        self._retention = Retention()
        self._lock = threading.Lock()
        self.trim()

    def allocate(self, size: int) -> GpuBuffer:
        """A buffer whose memory a later one will reuse."""
        if self._retention.has_peak_passed(size):
            self.trim()
        room = round_up(size + 1, max(1 << size.bit_length() >> 3, ALIGNMENT))
        self._context.check_not_forked()
        with self._lock:
            idle, shared = self._blocks[room]
            if not idle and (count := len(shared)):
                # Another library has let go of these, but any of its streams may still be at work.
                self.wait_for_all()
                idle.extend([shared.popleft() for _ in range(count)])
            block = idle.pop() if idle else self._create(room)
        return GpuBuffer(self._frames, _Loan(block, idle, shared), Span(block, 0, size), True)

    def borrow(self, address: int, size: int, owner: object) -> GpuBuffer:
        """A buffer over another library's memory, which `owner` keeps alive."""
        block = Block(size)
        block.address = address
        return GpuBuffer(self._frames, owner, Span(block, 0, size), True)

    def share(self, buffer: GpuBuffer) -> None:
        """Call it before another library gets the buffer's address."""
        if isinstance(buffer.owner, _Loan):
            buffer.owner.share()

    def wait_for(self, stream: int) -> None:
        with self._context as api:
            api.cuStreamSynchronize(stream)

    def wait_for_all(self) -> None:
        with self._context as api:
            api.cuCtxSynchronize()

    def copy(self, source: int, target: int, size: int) -> None:
        """Between addresses on the card or the host, after the work on CUDA's default stream."""
        if size:
            with self._context as api:
                try:
                    api.cuMemcpyAsync(target, source, size, cu.STREAM_LEGACY)
                finally:
                    api.cuStreamSynchronize(cu.STREAM_LEGACY)

    def download(self, source: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        array = self._pinned.empty(shape, dtype)
        self.copy(source, array.ctypes.data, array.nbytes)
        return array

    def trim(self) -> None:
        """Frees the memory that no buffer holds. CUDA first waits for any work on it."""
        self._blocks: dict[int, tuple[deque[Block], deque[Block]]]
        self._blocks = defaultdict(lambda: (deque(), deque()))
        self._frames.idle.clear()
        self._pinned.clear()

    def _create(self, size: int) -> Block:
        try:
            return DeviceBlock(self._context, size)
        except OutOfMemoryError:
            for idle, shared in self._blocks.values():
                idle.clear()
                shared.clear()
            return DeviceBlock(self._context, size)


@cache
def shared_exchange(context: Context) -> Exchange:
    return Exchange(context)
