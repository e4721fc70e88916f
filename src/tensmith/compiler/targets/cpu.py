"""What schedules know of a CPU."""

from dataclasses import dataclass

from tensmith.compiler.targets.llvm import LlvmTarget


@dataclass(frozen=True)
class Core:
    """How fast one core works. The defaults suit the large cores of the last ten years."""

    fma_latency: int = 4
    """In cycles."""
    fmas_per_cycle: int = 2
    loads_per_cycle: int = 2
    cycles_per_streamed_vector: float = 2.5
    """From the second-level cache."""
    address_registers: int = 8
    """Those that an inner loop has to spare."""
    unrolled_steps: int = 4
    """Of a sum of products, in one trip of its loop."""
    gather_cost: float = 1.5
    """Of one lane, in plain loads, like the next two."""
    division_cost: int = 2
    shuffle_cost: int = 3
    rows_that_a_stream_costs: int = 8
    """Multiplying so many rows by some weights takes as long as fetching those from memory."""
    rows_that_hide_a_stream: int = 48
    """With fewer, a core would wait for its weights."""
    flops_per_streamed_weight: int = 32
    flops_per_transformed_element: int = 90
    """What Winograd's method costs, as the FLOPs of a product that would take as long."""

    @property
    def chains_that_hide_latency(self) -> int:
        return self.fma_latency * self.fmas_per_cycle


@dataclass(frozen=True)
class MatrixUnit:
    """What a core's matrix unit takes, in cycles."""

    cycles: int = 16
    """For one instruction."""
    cycles_to_copy: int = 150
    """The rows of two registers, from a far cache."""
    cycles_to_fetch: int = 60
    """As many weights, which need no copy."""
    cycles_to_split: int = 700
    """Either, if they are f32."""
    cycles_to_start: int = 1000


@dataclass(frozen=True)
class Sharing:
    """How finely work is cut up. The number of threads is not known until the model is loaded."""

    least_cores: int = 2
    """Rows are dealt out in so many shares, which each core can keep to from layer to layer."""
    many_cores: int = 16
    """Where small workgroups cost much, there are just enough for so many."""
    wanted_workgroups: int = 48
    """Enough that all cores finish at about the same time."""
    most_workgroups: int = 256
    """For work whose cost is not known."""
    least_products: int = 1 << 18
    """In a workgroup: some microseconds, against tens of nanoseconds to start one."""
    least_instructions: int = 1 << 14
    """The same, for other work."""


@dataclass(frozen=True)
class CpuTarget(LlvmTarget):
    name: str
    system: str
    architecture: str
    vector_registers: int
    has_masks: bool
    """Whether masked loads and stores are single instructions."""
    l2_bytes: int
    """Of each core."""
    l1_bytes: int = 48 << 10
    cache_line_bytes: int = 64
    page_bytes: int = 4096
    core: Core = Core()
    matrix_unit: MatrixUnit = MatrixUnit()
    sharing: Sharing = Sharing()

    @property
    def platform(self) -> str:
        return f"{self.system}-{self.architecture}"
