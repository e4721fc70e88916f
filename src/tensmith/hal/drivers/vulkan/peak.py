"""Memory that was made for a large request goes back once requests are small again."""

ALWAYS_KEPT_BYTES = 16 << 20


class Peak:
    """Watches the sizes of requests. Threads that race on it only change when memory goes back."""

    def __init__(self) -> None:
        self._size = self._last_size = 0
        self._small_requests = self._patience = 0

    def has_passed(self, size: int) -> bool:
        """Notes a request. Each time that a peak comes back, the next one is kept for longer."""
        if 4 * size < self._size:
            self._small_requests += 1
            if self._small_requests <= self._patience:
                return False
            self._size, self._last_size = 0, self._size
            return True
        if size > ALWAYS_KEPT_BYTES:
            if 0 < self._last_size <= 4 * size:
                self._last_size, self._patience = 0, 4 * self._patience + 8
            self._size, self._small_requests = max(size, self._size), 0
        return False
