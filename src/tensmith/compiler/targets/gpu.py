"""What schedules know of a GPU."""

from dataclasses import dataclass

from tensmith.compiler.ir import Type


@dataclass(frozen=True)
class Tiling:
    """A workgroup computes a block of a matrix product, in stages of `depth` steps of the sum.

    A *worker* (a thread, or a subgroup with matrix units) keeps `share` of the block in registers.
    If there are more workers than shares, *slices* of them split each stage, and add up at the end.
    That is how a small result with a long sum still fills the device.
    """

    rows: int
    columns: int
    depth: int
    share: tuple[int, int]
    slices: int = 1
    turns_left: bool = False
    """Whether the left operand's tile has its rows innermost, which needs fewer registers."""
    spare_bytes: int = 0
    """Of a thread's registers, for loading several stages ahead. Only matrix units outrun one."""
    speed: float = 1
    """TFLOP/s of one core. Only the ratios matter."""

    @property
    def workers(self) -> tuple[int, int, int]:
        return self.slices, self.rows // self.share[0], self.columns // self.share[1]


@dataclass(frozen=True)
class MatrixAttention:
    """Each subgroup takes a square of the `queries`, and one of the `slices` of a block of keys."""

    queries: int
    keys: int
    """Of a slice."""
    slices: int = 1


@dataclass(frozen=True)
class AttentionTiling:
    """A workgroup has `teams` of threads, each of which takes a query, and a block of keys."""

    teams: int
    members: tuple[int, ...]
    """Of a team. The most that fit are taken, as is the largest of `blocks`."""
    blocks: tuple[int, ...]
    for_matrix_units: tuple[MatrixAttention, ...]
    """The largest first."""
    narrow_head: int
    """Up to this size, there is room for two queries in a team, and for all slices of the keys."""
    wide_head: int
    """Beyond this size, there is room for half the teams, and not for matrices."""


@dataclass(frozen=True)
class Card:
    """The GPU that kernels are tuned for. They run on others too."""

    cores: int
    """It takes as many workgroups to give each something to do."""
    threads: int
    """Of a workgroup that keeps a core busy."""
    least_threads: int
    warp: int
    """How many neighbouring threads branch together, and have their loads joined."""
    loads_in_flight: int
    """Of one thread, to hide their latency."""
    few_reductions: int
    """So many leave cores idle, unless each is cut up, into at most `most_pieces`."""
    most_pieces: int
    spare_memory_bytes: int
    """A workgroup that takes more leaves room for fewer others on its core."""
    cache_line_bytes: int
    padding_bytes: int
    """At the end of each row of a tile, so that rows start in different banks."""
    matrix_size: int
    """Matrix units multiply squares of 16-bit floats, into f32."""
    attention: AttentionTiling
    for_threads: tuple[Tiling, ...]
    for_matrix_units: tuple[Tiling, ...]
    """With the same blocks, in the same order."""

    @property
    def busy_threads(self) -> int:
        return self.cores * self.threads


H100 = Card(
    cores=132,
    threads=256,
    least_threads=64,
    warp=32,
    loads_in_flight=8,
    few_reductions=128,
    most_pieces=4096,
    spare_memory_bytes=20 << 10,
    cache_line_bytes=128,
    padding_bytes=16,
    matrix_size=16,
    attention=AttentionTiling(
        teams=16,
        members=(16, 8, 4),
        blocks=(64, 32, 16, 8, 4),
        for_matrix_units=(
            MatrixAttention(128, 64),
            MatrixAttention(64, 64),
            MatrixAttention(16, 16, slices=8),
        ),
        narrow_head=64,
        wide_head=128,
    ),
    for_threads=(
        Tiling(128, 128, 16, (16, 8), turns_left=True, speed=0.32),
        Tiling(64, 64, 32, (8, 4), speed=0.24),
        Tiling(32, 64, 64, (8, 4), slices=8, speed=0.22),
        Tiling(32, 32, 128, (4, 4), slices=8, speed=0.2),
        Tiling(16, 32, 128, (4, 4), slices=16, speed=0.16),
        Tiling(16, 16, 256, (4, 4), slices=32, speed=0.11),
    ),
    for_matrix_units=(
        Tiling(128, 128, 32, (64, 64), speed=1.2),
        Tiling(64, 64, 128, (32, 32), slices=2, spare_bytes=384, speed=0.8),
        Tiling(32, 64, 128, (16, 32), slices=2, spare_bytes=384, speed=0.57),
        Tiling(32, 32, 256, (16, 16), slices=4, spare_bytes=384, speed=0.43),
        Tiling(16, 32, 256, (16, 16), slices=8, spare_bytes=384, speed=0.28),
        Tiling(16, 16, 256, (16, 16), slices=8, spare_bytes=384, speed=0.15),
    ),
)


@dataclass(frozen=True)
class GpuTarget:
    """What one variant of the kernels counts on.

    All variants of a kernel share a grid, so they must agree on `card`, `rounds_to`
    and `best_matrix_elements`.
    """

    card: Card
    memory_bytes: int
    """Of a workgroup."""
    most_threads: int
    subgroup: int = 0
    """The size of its subgroups, or 0 to do without them."""
    matrix_elements: tuple[Type, ...] = ()
    """What its matrix units multiply."""
    best_matrix_elements: tuple[Type, ...] = ()
    """The same, in the executable's best variant."""
    unrolled_steps: int = 4
    """Of a sum. Software devices take long to compile more."""
    rounds_to: Type | None = None
    """What the executable's precision lets the operands of products be rounded to."""
    capability: int = 0
    """The least of the cards that CUDA runs it on, such as 80 for sm_80."""
