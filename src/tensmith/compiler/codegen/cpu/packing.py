"""How a CPU wants its weights: in panels as wide as its register tile."""

from dataclasses import dataclass

from tensmith.compiler.codegen.cpu.blocking import steps_per_instruction, tile_for
from tensmith.compiler.codegen.packing import Panel, pack_weights
from tensmith.compiler.codegen.targets import parse_target
from tensmith.compiler.ir import Operation, Pass


@dataclass(frozen=True)
class PackWeights(Pass, name="pack-weights"):
    target: str = "cpu"

    def run(self, module: Operation) -> None:
        target = parse_target(self.target)
        pack_weights(module, lambda c: Panel(tile_for(c, target).columns, steps_per_instruction(c)))
