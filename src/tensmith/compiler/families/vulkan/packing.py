"""How a GPU wants its weights."""

from dataclasses import dataclass

from tensmith.compiler.ir import Operation, Pass
from tensmith.compiler.layout.packing import Panel, pack_weights

_PANEL = Panel(width=32, group=1)  # a cache line of f32, and aligned for loads of any width


@dataclass(frozen=True)
class PackGpuWeights(Pass, name="pack-gpu-weights"):
    def run(self, module: Operation) -> None:
        pack_weights(module, lambda _: _PANEL)
