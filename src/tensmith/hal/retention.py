"""How long memory that was made for a request is kept for later ones.

Fresh memory costs page faults, so it is worth keeping if its size will be needed again. A small
block always stays. A large one goes back after its call, unless a recent call needed as much. Then
it stays for a few times the number of calls that lay between the two.
"""

from typing import NamedTuple

ALWAYS_KEPT_BYTES = 16 << 20
_REMEMBERED_CALLS = 256
_LEAST_PATIENCE, _GAPS_OF_PATIENCE = 8, 4


class _Demand(NamedTuple):
    """The last call that needed a block of some size, and for how many more it is kept."""

    call: int
    patience: int


class Retention:
    """Threads that race on it only change when memory goes back."""

    def __init__(self) -> None:
        self.call = 0
        self.demands: dict[int, _Demand] = {}
        """By the number of bits in the size. While there are none, calls need not be counted."""
        self._peak = self._last_call = 0

    def note_demand(self, size: int) -> int:
        """Returns the last call to keep it for. The blocks of one call are no repetition."""
        now, bits, demands = self.call, size.bit_length(), self.demands.copy()
        own = demands.get(bits)
        patience = max(own.call + own.patience - now, 0) if own else 0
        if gaps := [now - d.call for other, d in demands.items() if other >= bits and d.call < now]:
            patience = max(patience, _LEAST_PATIENCE, _GAPS_OF_PATIENCE * min(gaps))
        self.demands[bits] = _Demand(now, patience)
        return now + patience

    def end_call(self) -> None:
        self.call += 1
        for bits, (call, patience) in self.demands.copy().items():
            if self.call > call + max(patience, _REMEMBERED_CALLS):
                self.demands.pop(bits, None)

    def has_peak_passed(self, size: int) -> bool:
        """For a pool that is emptied whole, and takes each request for a call: whether to now."""
        if size <= ALWAYS_KEPT_BYTES and not self.demands:
            return False
        self.end_call()
        has_passed = 2 * size <= self._peak > 0 and self.call > self._last_call
        if has_passed:
            self._peak = 0
        if size > ALWAYS_KEPT_BYTES:
            last_call = self.note_demand(size)
            if 2 * size > self._peak:
                self._peak, self._last_call = max(size, self._peak), max(last_call, self._last_call)
        return has_passed
