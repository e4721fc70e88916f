"""A frame is what one call in flight owns, and the host's way to the device's memory."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.drivers.gpu.memory import Block, Gpu, Span, round_up
from tensmith.hal.retention import Retention

TRANSFER_BYTES = 8 << 20
"""The host moves a large buffer in pieces of this size."""

_STEP_BYTES = 1 << 20


class Frame(ABC):
    """One thread holds it at a time."""

    size: int
    staging: Block
    """In the host's memory."""
    mirror: Block
    """Its twin on the device."""

    @abstractmethod
    def copy(self, source: Span, target: Span) -> None:
        """Copies now, between `staging` and a buffer."""


_Frame = TypeVar("_Frame", bound=Frame)


class Frames(Generic[_Frame]):
    """A device's idle frames: no more than were ever in use at once. Thread-safe."""

    def __init__(self, device: Gpu, create: Callable[[int], _Frame]) -> None:
        self.device, self._create = device, create
        self.idle: deque[_Frame] = deque()
        self._retention = Retention()

    def take(self, size: int) -> _Frame:
        """A frame of at least `size` bytes. Put it back in `idle`, unless the device has failed."""
        self.device.check_not_forked()
        if self._retention.has_peak_passed(size):
            self.idle.clear()
        try:
            if (frame := self.idle.pop()).size >= size:
                return frame
            del frame  # Frees it before its successor is allocated.
        except IndexError:
            pass
        # With room to spare, a length that keeps growing does not need a frame each time.
        return self._create(round_up(size + min(size // 2, 16 * _STEP_BYTES), _STEP_BYTES))

    def upload(self, memory: NDArray[np.uint8], target: Span) -> None:
        for frame, piece, span in self._pieces(memory, target):
            frame.staging.host[: span.size] = piece
            frame.copy(Span(frame.staging, 0, span.size), span)

    def download(self, source: Span) -> NDArray[np.uint8]:
        memory = np.empty(source.size, np.uint8)
        for frame, piece, span in self._pieces(memory, source):
            frame.copy(span, Span(frame.staging, 0, span.size))
            piece[:] = frame.staging.host[: span.size]
        return memory

    def _pieces(
        self, memory: NDArray[np.uint8], span: Span
    ) -> Iterator[tuple[Frame, NDArray[np.uint8], Span]]:
        for start in range(0, span.size, TRANSFER_BYTES):
            piece = memory[start : start + TRANSFER_BYTES]
            frame = self.take(piece.size)
            yield frame, piece, Span(span.block, span.offset + start, piece.size)
            self.idle.append(frame)
