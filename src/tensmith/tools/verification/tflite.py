"""A TFLite model, with LiteRT as its reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends.builder import Input
from tensmith.compiler.frontends.tflite import files, import_loaded
from tensmith.compiler.frontends.tflite.model import Model, Signature, Slot
from tensmith.errors import CompileError
from tensmith.tools.verification.comparison import compare
from tensmith.tools.verification.interpreted import Interpreted
from tensmith.tools.verification.source import Array, Layer, Shapes, Source, all_inputs

if TYPE_CHECKING:
    from tensmith.tools.verification.litert import LiteRt


def open_file(path: Path, shapes: Shapes | None, function: str | None) -> Source:
    model = files.load(path)
    signatures = {each.name: each for each in model.signatures}
    name = function or (model.signatures[0].name if len(signatures) == 1 else "main")
    if name not in signatures:
        raise CompileError(f"there is no function {name!r}; choose one of {', '.join(signatures)}")
    model = replace(model, signatures=[signatures[name]])
    try:
        from tensmith.tools.verification.litert import LiteRt
    except ImportError:
        return Interpreted(import_loaded(model, shapes), None, "ai-edge-litert is not installed")
    return TfliteSource(model, shapes, LiteRt(path, model))


@dataclass(frozen=True)
class TfliteSource:
    model: Model
    shapes: Shapes | None
    engine: LiteRt
    compiled: Mapping[Slot, Array] = field(default_factory=dict)
    """What the compiled model made of `codes`, if the reference is to follow it."""
    tolerance: float = 0.0

    @property
    def reference(self) -> str:
        return self.engine.name

    @property
    def _signature(self) -> Signature:
        return self.model.signatures[0]

    def instead(self, reason: str) -> Source | None:
        return replace(self, engine=self.engine.optimized()) if self.engine.is_plain else None

    def expected(self, inputs: Sequence[Array]) -> list[Array]:
        signature = self._signature
        declared = [Input(name, slot.real_dtype, slot.dims) for name, slot in signature.inputs]
        arrays = all_inputs(declared, self.shapes, inputs)
        given = {slot: arrays[name] for name, slot in signature.inputs}
        outputs = [slot for _, slot in signature.outputs]
        return self.engine.run(given, self._settled(given), outputs)

    def _settled(self, given: Mapping[Slot, Array]) -> dict[Slot, Array]:
        """The compiled model's results, up to the first that rounding does not explain.

        LiteRT rounds twice, in fixed point, so two right layers often differ by one step, and each
        later layer widens that gap. So each gets the inputs that it had in the compiled model.
        """
        slots, settled = list(self.compiled), {}
        own = self.engine.run(given, self.compiled, [], recomputed=slots) if slots else []
        for (slot, wanted), computed in zip(self.compiled.items(), own, strict=True):
            if not self._is_near(wanted, computed):
                break
            settled[slot] = wanted
        return settled

    def _is_near(self, wanted: Array, computed: Array) -> bool:
        if wanted.dtype.kind == "f" or wanted.shape != computed.shape:
            return not compare(wanted, computed, self.tolerance).fault
        steps = max(1, self.tolerance * 256**wanted.itemsize)
        return bool((abs(wanted.astype(np.int64) - computed) <= steps).all())

    def imported(self) -> ModuleOp:
        return import_loaded(self.model, self.shapes)

    def layers(self) -> list[Layer]:
        return [
            Layer(
                name=layer.name,
                op=layer.op,
                reads=list(filter(None, layer.inputs)),
                writes=layer.outputs,
                comparable=bool(layer.outputs) and all(y.is_real for y in layer.outputs),
            )
            for layer in self._signature.subgraph.layers
        ]

    def cut(self, values: Sequence[Slot]) -> Source:
        graph = self._signature.subgraph
        outputs = [(f"output{n}", slot) for n, slot in enumerate(values)]
        signature = replace(
            self._signature, subgraph=replace(graph, outputs=values), outputs=outputs
        )
        return replace(self, model=replace(self.model, signatures=[signature]))

    def codes(self) -> list[Slot]:
        """Also the floats that a dynamic-range layer is about to round."""
        layers = self._signature.subgraph.layers
        rounded = {x for layer in layers if layer.has_dynamic_range for x in layer.inputs}
        computed = (y for layer in layers if layer.op != "DENSIFY" for y in layer.outputs)
        return [y for y in computed if y.quantization or y in rounded]

    def rounding_towards(self, codes: Sequence[Array], tolerance: float) -> Source:
        compiled = dict(zip(self.codes(), codes, strict=True))
        return replace(self, compiled=compiled, tolerance=tolerance)
