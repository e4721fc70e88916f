"""Windows and amdgpu reset a GPU that spends two seconds on one submission, so long work is cut.

Work is counted in *steps*, each about one instruction of one thread. The first run of a command
buffer assumes the slowest device of its kind. Later runs go by how long that took.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensmith.hal.drivers.vulkan import binding as vk

TARGET_SECONDS = 0.2
"""Of a submission."""

_SLOWEST = 256  # A submission that seems this much slower than expected was held up by others.
_COMMANDS = 2**14  # The most in a first submission, however little each does.


class Speed(NamedTuple):
    """Of the slowest devices of a kind."""

    steps: int
    """That it takes in about `TARGET_SECONDS`."""
    threads: int
    """It is done no sooner with fewer."""

    def cost(self, steps: float, threads: int) -> float:
        """Of a command in which each thread takes so many steps."""
        return steps * max(threads, self.threads) + self.steps / _COMMANDS


INTEGRATED = Speed(steps=2**33, threads=2048)
SPEEDS = {
    vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: Speed(steps=2**37, threads=16384),
    vk.PHYSICAL_DEVICE_TYPE_CPU: Speed(steps=2**28, threads=256),
}
"""Any other kind counts as `INTEGRATED`."""


class Pace:
    """How a command buffer is cut. Threads share it: any budget that one of them sets is sound."""

    def __init__(self, speed: Speed, total: float, parameters: dict[int, int]) -> None:
        self.parameters = parameters
        """The most that each may be, by its place."""
        self.budget = speed.steps if total > speed.steps else math.inf
        """The steps of a submission."""
        self._speed, self._total = speed, total
        self._was_slow = False

    def learn(self, costs: Sequence[float], seconds: Sequence[float]) -> None:
        """From what each submission of a run cost, and how long it took."""
        longest = max(seconds)
        # Once is not enough: some drivers compile a kernel when it first runs.
        was_slow, self._was_slow = self._was_slow, longest > 2 * TARGET_SECONDS
        if was_slow and self._was_slow:
            self.budget = self._fitting(costs, seconds)
        elif len(costs) > 1 and longest < TARGET_SECONDS / 2:
            self.budget = max(self.budget, self._fitting(costs, seconds))

    def _fitting(self, costs: Sequence[float], seconds: Sequence[float]) -> float:
        brief = TARGET_SECONDS / len(costs)  # All that are this brief fit into one submission.
        rates = [cost / time for cost, time in zip(costs, seconds, strict=True) if time > brief]
        steps = max(min(rates, default=math.inf) * TARGET_SECONDS, self._speed.steps / _SLOWEST)
        # Each budget needs a recording, so there are few.
        return math.inf if steps >= self._total else 2.0 ** int(math.log2(steps))
