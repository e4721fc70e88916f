"""Spells out in generics each named op that no schedule takes."""

from dataclasses import dataclass

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.schedules.cpu import attention as cpu_attention
from tensmith.compiler.codegen.schedules.gpu import attention as gpu_attention
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import Operation, Pass
from tensmith.compiler.rewriting.decompose import decompose_attention
from tensmith.compiler.targets.cpu import VULKAN


@dataclass(frozen=True)
class DecomposeUnscheduled(Pass, name="decompose-unscheduled"):
    family: str = "cpu"

    def run(self, module: Operation) -> None:
        shapes, schedule = Shapes(module), gpu_attention if self.family == VULKAN else cpu_attention
        for op in module.find(tsm.AttentionOp):
            if not schedule.can_schedule(op):
                decompose_attention(op, shapes)
