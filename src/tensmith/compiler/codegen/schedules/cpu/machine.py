"""What a schedule knows of the CPUs that a file is compiled for."""

from dataclasses import dataclass

from tensmith.compiler.ir import Type, types
from tensmith.compiler.targets.cpu import CpuTarget


@dataclass(frozen=True)
class Machine:
    """All variants of a file share their grids and their weights, and `leader` decides on those."""

    target: CpuTarget
    leader: CpuTarget

    def lanes(self, element: Type = types.f32) -> int:
        return lanes_of(self.target, element)


def lanes_of(target: CpuTarget, element: Type) -> int:
    """Narrow elements are widened to 32 bits for most work, so they get no more lanes."""
    return target.vector_bytes // max(4, types.dtype_of(element).itemsize)
