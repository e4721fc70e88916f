"""How a GPU wants its weights."""

from dataclasses import dataclass

from tensmith.compiler.ir import Operation, Pass
from tensmith.compiler.layout.packing import Panel, pack_weights


@dataclass(frozen=True)
class PackGpuWeights(Pass, name="pack-gpu-weights"):
    cache_line_bytes: int = 128

    def run(self, module: Operation) -> None:
        panel = Panel(width=self.cache_line_bytes // 4, group=1)  # aligned for loads of any width
        pack_weights(module, lambda _: panel)
