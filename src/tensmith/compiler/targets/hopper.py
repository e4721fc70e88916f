"""What the schedule for contractions knows of Hopper.

Its times are in cycles, and were fitted to those of some 200 kernels.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Blocking:
    """A *team* of `warpgroups` computes a block of the result, each some of its rows.

    Two teams take turns at the matrix units, so that one's epilogue hides behind the other's sums.
    """

    rows: int
    columns: int
    warpgroups: int = 1
    teams: int = 1
    resident: int = 1
    """How many workgroups fit on a core. A second one can be the next kernel's, starting early."""

    @property
    def consumers(self) -> int:
        return self.warpgroups * self.teams


@dataclass(frozen=True)
class Hopper:
    blockings: tuple[Blocking, ...]
    products: int
    """That a core's matrix units take in a cycle."""
    tile_bytes: float
    """That a core moves in and out of tiles in a cycle."""
    threaded_cost: float
    """Of a byte that threads move there, against one of the copy engine or the matrix units."""
    core_bytes: float
    """That one core fetches from the shared cache in a cycle."""
    cache_bytes: float
    """That all cores together do."""
    stage_cycles: int
    """The least for a stage, whatever its size."""
    op_cycles: float
    """For each op of an epilogue and each of its elements, if two warpgroups share them."""
    byte_cycles: float
    """The same for each byte that it reads or writes, while all cores do."""
    sending_cycles: float
    """For each sum that goes to another workgroup."""
    block_cycles: int
    """For each block, beyond those."""
    launch_cycles: int
    sharing_cycles: int
    """More for a launch whose clusters share their copies."""
    clustered_cores: dict[int, int]
    """How many are of use to clusters of each size."""


H100 = Hopper(
    blockings=(
        Blocking(128, 256, warpgroups=2),
        Blocking(128, 192, warpgroups=2),
        Blocking(128, 128, warpgroups=2),
        Blocking(128, 64, teams=2),
        Blocking(64, 256, teams=2),
        Blocking(64, 192, teams=2),
        Blocking(64, 128, teams=2),
        Blocking(64, 128, resident=2),
        Blocking(64, 64, resident=2),
    ),
    products=2048,
    tile_bytes=140,
    threaded_cost=1.6,
    core_bytes=86,
    cache_bytes=8500,
    stage_cycles=250,
    op_cycles=0.014,
    byte_cycles=0.015,
    sending_cycles=0.49,
    block_cycles=340,
    launch_cycles=1800,
    sharing_cycles=2200,
    clustered_cores={1: 132, 2: 132, 4: 120, 8: 112},
)
