"""How a GPU wants its weights."""

from dataclasses import dataclass

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.dialects.quantized import DequantizeOp
from tensmith.compiler.ir import Operation, Pass, types
from tensmith.compiler.layout.packing import Panel, pack_weights
from tensmith.compiler.precision.narrowing import before_moves


@dataclass(frozen=True)
class PackGpuWeights(Pass, name="pack-gpu-weights"):
    cache_line_bytes: int = 128
    fills_lines: bool = False
    """Whether a panel of 16-bit weights is twice as wide as any other."""

    def run(self, module: Operation) -> None:
        pack_weights(module, self._panel)

    def _panel(self, contraction: Contraction) -> Panel:
        """Its rows are aligned for loads of any width."""
        weights = before_moves(contraction.right.value)
        stored = weights.op.inputs[0] if isinstance(weights.op, DequantizeOp) else weights
        item = 2 if self.fills_lines and types.byte_width(stored.shaped.element) == 2 else 4
        return Panel(width=self.cache_line_bytes // item, group=1)
