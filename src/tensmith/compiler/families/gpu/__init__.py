"""What the families of GPUs have in common."""

from dataclasses import dataclass
from typing import ClassVar

from tensmith.compiler.codegen.schedules.gpu import attention
from tensmith.compiler.dialects import tsm
from tensmith.compiler.families.family import Family
from tensmith.compiler.families.gpu.limits import GuardSizes
from tensmith.compiler.families.gpu.narrowing import NarrowActivations
from tensmith.compiler.families.gpu.packing import PackGpuWeights
from tensmith.compiler.ir import Pass, Type
from tensmith.compiler.layout.split_reductions import SplitReductions
from tensmith.compiler.targets.gpu import H100
from tensmith.errors import CompileError


@dataclass(frozen=True)
class Gpu(Family):
    """It has one target, whose executable holds a variant for each kind of device."""

    narrow_floats: ClassVar[tuple[Type, ...]]
    """The precisions that its matrix units take."""

    def __post_init__(self) -> None:
        if unknown := [name for name in self.targets if name != self.name]:
            raise CompileError(
                f"unknown target {unknown[0]!r}; {self.name} serves every device of its kind"
            )

    @property
    def rounds_to(self) -> Type | None:
        return next((type for type in self.narrow_floats if str(type) == self.precision), None)

    @property
    def weight_format(self) -> str | None:
        return self.weights or (self.precision if self.rounds_to else None)

    def can_schedule(self, op: tsm.AttentionOp) -> bool:
        return attention.can_schedule(op)

    def splitting(self) -> list[Pass]:
        return [SplitReductions(H100.most_pieces, H100.few_reductions)]

    def after_layouts(self) -> list[Pass]:
        packing = PackGpuWeights(H100.cache_line_bytes)
        return [packing, NarrowActivations()] if self.rounds_to else [packing]

    def before_kernels(self) -> list[Pass]:
        return [GuardSizes()]
