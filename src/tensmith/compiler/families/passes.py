"""The passes that every family runs, each with its own schedules."""

from dataclasses import dataclass

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.kernels import generate_kernels
from tensmith.compiler.dialects import tsm
from tensmith.compiler.families import families_for
from tensmith.compiler.families.family import Family
from tensmith.compiler.ir import Operation, Pass, Statistics
from tensmith.compiler.rewriting.decompose import decompose_attention
from tensmith.errors import CompileError


@dataclass(frozen=True)
class DecomposeUnscheduled(Pass, name="decompose-unscheduled"):
    """Spells out in generics each named op that no schedule takes."""

    targets: tuple[str, ...] = ("cpu",)

    def run(self, module: Operation) -> None:
        shapes, family = Shapes(module), _family(self.targets)
        for op in module.find(tsm.AttentionOp):
            if not family.can_schedule(op):
                decompose_attention(op, shapes)


@dataclass(frozen=True)
class GenerateKernels(Pass, name="generate-kernels"):
    targets: tuple[str, ...] = ("cpu",)
    precision: str = "f32"

    needs = ("form-dispatches", "one-shot-bufferize", "hal-flatten-buffers")

    def replaces(self, op: Operation) -> bool:
        return isinstance(op, tsm.DispatchOp)

    def run(self, module: Operation) -> Statistics:
        count = generate_kernels(module, _family(self.targets, self.precision).backend())
        return Statistics({"num-kernels": count})


def _family(targets: tuple[str, ...], precision: str = "f32") -> Family:
    family, *others = families_for(targets, precision)
    if others:
        raise CompileError(f"the targets must be of one family, but are {', '.join(targets)}")
    return family
