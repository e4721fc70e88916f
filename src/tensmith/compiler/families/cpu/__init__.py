"""CPUs."""

from dataclasses import dataclass

import numpy as np

from tensmith.compiler.codegen.schedules.cpu import attention
from tensmith.compiler.codegen.schedules.cpu.machine import lanes_of
from tensmith.compiler.dialects import tsm
from tensmith.compiler.families.cpu.backend import CpuBackend
from tensmith.compiler.families.cpu.packing import PackWeights
from tensmith.compiler.families.cpu.splitting_keys import SplitCaches
from tensmith.compiler.families.family import Family
from tensmith.compiler.ir import Pass, types
from tensmith.compiler.layout.halves import SelectHalves
from tensmith.compiler.layout.split_reductions import SplitReductions
from tensmith.compiler.layout.winograd import UseWinograd
from tensmith.compiler.precision.bf16 import MultiplyInBf16
from tensmith.compiler.precision.blocks import MultiplyInBlocks
from tensmith.compiler.precision.int8 import QuantizeProducts
from tensmith.compiler.precision.integer_products import MultiplyCodes
from tensmith.compiler.precision.taps import PairTaps
from tensmith.compiler.precision.twins import StoreBothWidths
from tensmith.compiler.precision.widening import WidenActivations
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.cpu_names import parse_targets


@dataclass(frozen=True)
class Cpu(Family):
    name = "cpu"
    examples = ("cpu", "cpu:portable", "cpu:x86-64-v3", "cpu:znver4", "cpu:aarch64-macos")

    def __post_init__(self) -> None:
        self.variants()

    def variants(self) -> list[CpuTarget]:
        """The best one first."""
        cpus = dict.fromkeys(cpu for name in self.targets for cpu in parse_targets(name))
        return sorted(cpus, key=lambda cpu: (cpu.vector_bytes, len(cpu.features)), reverse=True)

    def quantizing(self) -> list[Pass]:
        """Activations get the sign that more of the variants' instructions take with weights."""
        pairs = [(each.left, each.right) for cpu in self.variants() for each in cpu.instructions]
        signed = pairs.count((np.int8, np.int8)) >= max(1, pairs.count((np.uint8, np.int8)))
        has_bf16 = self.variants()[0].multiplies_bf16
        has_groups = self.weights in ("int8", "int4")
        return [
            QuantizeProducts(signed, self.precision, has_bf16, has_groups),
            MultiplyCodes(signed),
        ]

    def can_schedule(self, op: tsm.AttentionOp) -> bool:
        return attention.can_schedule(op)

    def splitting(self) -> list[Pass]:
        return [SelectHalves(lanes_of(self.variants()[0], types.f32)), SplitReductions()]

    def before_layouts(self) -> list[Pass]:
        leader = self.variants()[0]
        widening = WidenActivations(keeps_bf16=leader.multiplies_bf16)
        # Winograd's method would make narrow weights larger.
        winograd = [] if self.weights or self.precision == "bf16" else [UseWinograd(leader.name)]
        blocks = [MultiplyInBlocks()] if self.precision == "int8" else []
        splitting = SplitCaches(leader.sharing.many_cores)
        return [*blocks, *self._narrowing(leader), *winograd, widening, splitting]

    def _narrowing(self, leader: CpuTarget) -> list[Pass]:
        if self.precision not in ("bf16", "int8") or not leader.multiplies_bf16:
            return [MultiplyInBf16(self.precision)]
        # A matrix unit has no use for so short a sum.
        has_unit = any(instruction.has_registers for instruction in leader.instructions)
        return [
            *([] if has_unit else [PairTaps(self.precision)]),
            MultiplyInBf16(self.precision, attention=True, cache_bytes=leader.l2_bytes),
        ]

    def after_layouts(self) -> list[Pass]:
        return [PackWeights(self.variants()[0].name), StoreBothWidths()]

    def backend(self) -> CpuBackend:
        return CpuBackend(self.variants())
