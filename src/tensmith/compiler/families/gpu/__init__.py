"""What the families of GPUs have in common."""

from dataclasses import dataclass, replace
from typing import ClassVar

from tensmith.compiler.codegen.schedules.gpu import attention
from tensmith.compiler.codegen.schedules.gpu.contraction.few_rows import MOST_ROWS
from tensmith.compiler.dialects import tsm
from tensmith.compiler.families.family import Family
from tensmith.compiler.families.gpu.bundling import BundleDispatches
from tensmith.compiler.families.gpu.limits import GuardSizes
from tensmith.compiler.families.gpu.masks import SurveyMasks
from tensmith.compiler.families.gpu.narrowing import NarrowActivations
from tensmith.compiler.families.gpu.packing import PackGpuWeights
from tensmith.compiler.families.gpu.siblings import JoinSiblings
from tensmith.compiler.families.gpu.splitting_keys import SplitKeys
from tensmith.compiler.ir import Pass, Type, types
from tensmith.compiler.layout.halves import SelectHalves
from tensmith.compiler.layout.split_reductions import SplitReductions
from tensmith.compiler.precision.twins import StoreBothWidths
from tensmith.compiler.targets.gpu import H100, GpuTarget
from tensmith.errors import CompileError


@dataclass(frozen=True)
class Gpu(Family):
    """It has one target, whose executable holds a variant for each kind of device."""

    has_many_threads = True
    fills_lines: ClassVar[bool] = False
    """Whether 16-bit weights are packed in rows of a whole cache line, as 32-bit ones are."""
    few_rows = MOST_ROWS

    def __post_init__(self) -> None:
        if unknown := [name for name in self.targets if name != self.name]:
            raise CompileError(
                f"unknown target {unknown[0]!r}; {self.name} serves every device of its kind"
            )

    @property
    def rounds_to(self) -> Type | None:
        return {"f16": types.f16, "bf16": types.bf16}.get(self.precision)

    def variants(self, best: GpuTarget, *others: GpuTarget) -> list[GpuTarget]:
        return [
            replace(each, rounds_to=self.rounds_to, best_matrix_elements=best.matrix_elements)
            for each in (best, *others)
        ]

    @property
    def weight_format(self) -> str | None:
        return self.weights or (self.precision if self.rounds_to else None)

    def can_schedule(self, op: tsm.AttentionOp) -> bool:
        return attention.can_schedule(op)

    def splitting(self) -> list[Pass]:
        return [
            JoinSiblings(),
            SelectHalves(),
            SplitReductions(H100.most_pieces, H100.few_reductions),
        ]

    def before_layouts(self) -> list[Pass]:
        narrowing = [NarrowActivations(self.precision)] if self.rounds_to else []
        return [*narrowing, SplitKeys(H100.cores * (1 if self.rounds_to else 2)), SurveyMasks()]

    def after_layouts(self) -> list[Pass]:
        return [PackGpuWeights(H100.cache_line_bytes, self.fills_lines), StoreBothWidths()]

    def before_kernels(self) -> list[Pass]:
        return [GuardSizes(), BundleDispatches()]
