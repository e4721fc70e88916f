"""An ONNX model, with ONNX Runtime as its reference, or else onnx's own evaluator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Protocol

from onnx import ModelProto, helper

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends.onnx import declared_inputs, files, import_loaded
from tensmith.compiler.frontends.onnx.importer import label_of
from tensmith.compiler.frontends.onnx.order import in_execution_order, reads
from tensmith.compiler.frontends.refusals import Refusals
from tensmith.tools.verification import ties
from tensmith.tools.verification.evaluator import Evaluator
from tensmith.tools.verification.interpreted import Interpreted
from tensmith.tools.verification.source import Array, Layer, Shapes, Source, all_inputs

_NO_TENSORS = (
    *("Optional", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert"),
    *("SequenceMap", "SplitToSequence"),
)
_QUOTED_CHARACTERS = 200


class Engine(Protocol):
    name: ClassVar[str]

    def __init__(self, model: ModelProto, weights: files.Weights) -> None: ...

    def run(self, feeds: Mapping[str, Array]) -> list[Array]: ...


def open_model(path: Path, shapes: Shapes | None) -> Source:
    model, weights = files.load(path)
    try:
        from tensmith.tools.verification.onnxruntime import Session
    except ImportError:
        return OnnxSource(
            model, weights, shapes, Evaluator, "ONNX Runtime is not installed"
        ).loaded()
    return OnnxSource(model, weights, shapes, Session).loaded()


@dataclass(frozen=True)
class OnnxSource:
    model: ModelProto
    weights: files.Weights
    shapes: Shapes | None
    engine: type[Engine]
    caveat: str = ""

    @property
    def reference(self) -> str:
        return self.engine.name + (f" ({self.caveat})" if self.caveat else "")

    def loaded(self) -> Source:
        """With the first reference that can load the model. The interpreter takes any."""
        try:
            self._loaded  # noqa: B018
        except Exception as error:  # Neither engine has one type for an op that it does not know.
            line = str(error).partition("\n")[0].partition(", known")[0] or type(error).__name__
            lack = line[:_QUOTED_CHARACTERS]
        else:
            return self
        caveat = f"onnx's evaluator cannot run the model, so its import goes unchecked: {lack}"
        return self.instead(lack) or Interpreted(self.imported(), None, f"{self.caveat}; {caveat}")

    def instead(self, reason: str) -> Source | None:
        if self.engine is Evaluator:
            return None
        caveat = f"{self.engine.name} cannot run the model: {reason}"
        return replace(self, engine=Evaluator, caveat=caveat).loaded()

    def expected(self, inputs: Sequence[Array]) -> list[Array]:
        declared = declared_inputs(self.model.graph, self.shapes, Refusals())
        return self._loaded.run(all_inputs(declared, self.shapes, inputs))

    def imported(self) -> ModuleOp:
        return import_loaded(self.model, self.weights, self.shapes)

    def layers(self) -> list[Layer]:
        return [
            Layer(
                name=label_of(node),
                op=node.op_type,
                reads=list(reads(node)),
                writes=list(filter(None, node.output)),
                comparable=node.op_type not in _NO_TENSORS,
            )
            for node in in_execution_order(self.model.graph)
        ]

    def cut(self, values: Sequence[str]) -> Source:
        model = _copy(self.model)
        model.graph.ClearField("output")
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, values))
        return replace(self, model=model)

    def codes(self) -> list[str]:
        return [node.output[0] for node in ties.quantizers(self.model.graph)]

    def rounding_towards(self, codes: Sequence[Array], tolerance: float) -> Source:
        model = _copy(self.model)
        ties.settle(model, codes, tolerance)
        return replace(self, model=model)

    @cached_property
    def _loaded(self) -> Engine:
        """The engine gets what the outputs need, and no more."""
        model = _copy(self.model)
        graph, nodes = model.graph, in_execution_order(self.model.graph)
        used = {name for node in nodes for name in reads(node)} | {y.name for y in graph.output}
        unused = {tensor.name for tensor in graph.initializer} - used - {*(self.shapes or ())}
        for field in ("node", "initializer", "input"):
            graph.ClearField(field)
        graph.node.extend(nodes)
        graph.initializer.extend(t for t in self.model.graph.initializer if t.name in used)
        graph.input.extend(x for x in self.model.graph.input if x.name not in unused)
        return self.engine(model, self.weights)


def _copy(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy
