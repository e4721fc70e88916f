"""What the schedule for contractions knows of Hopper. Times are in cycles."""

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
    tile_bytes: int
    """That they can read from tiles in a cycle."""
    core_bytes: float
    """That one core can fetch from the shared cache in a cycle."""
    cache_bytes: float
    """That all cores together can."""
    stage_cycles: int
    """The least for a stage, whatever its size."""
    converting_cycles: float
    """For each element that threads bring into a tile."""
    result_cycles: float
    """For each element of an epilogue, and `op_cycles` more for each of its ops."""
    op_cycles: float
    cluster_cycles: int
    """For launching in clusters, and meeting in them."""
    clustered_cores: dict[int, int]
    """How many are of use to clusters of each size."""


H100 = Hopper(
    blockings=(
        Blocking(128, 256, warpgroups=2),
        Blocking(128, 192, warpgroups=2),
        Blocking(128, 128, warpgroups=2),
        Blocking(128, 64, warpgroups=2),
        Blocking(128, 128, teams=2),
        Blocking(128, 64, teams=2),
        Blocking(64, 256, teams=2),
        Blocking(64, 192, teams=2),
        Blocking(64, 128, teams=2),
        Blocking(64, 128, resident=2),
        Blocking(64, 64, resident=2),
    ),
    products=2048,
    tile_bytes=110,
    core_bytes=60,
    cache_bytes=5000,
    stage_cycles=200,
    converting_cycles=0.1,
    result_cycles=0.12,
    op_cycles=0.01,
    cluster_cycles=1200,
    clustered_cores={1: 132, 2: 132, 4: 120, 8: 112},
)
