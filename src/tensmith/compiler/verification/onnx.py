"""An ONNX model, with onnx's own evaluator as its reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_linear import DequantizeLinear_25

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends.onnx import files, import_loaded
from tensmith.compiler.frontends.onnx.importer import label_of
from tensmith.compiler.frontends.onnx.order import in_execution_order, reads
from tensmith.compiler.frontends.onnx.tensors import external_tensors
from tensmith.compiler.verification import ties
from tensmith.compiler.verification.interpreted import Interpreted
from tensmith.compiler.verification.source import Array, Layer, Shapes, Source

_NO_TENSORS = (
    *("Optional", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert"),
    *("SequenceMap", "SplitToSequence"),
)


class DequantizeLinear(DequantizeLinear_25):
    """The evaluator has none for the opsets that quantisers write. Later ones only add to it."""

    op_domain = ""


def open_model(path: Path, shapes: Shapes | None) -> Source:
    """The evaluator lacks some ops, such as ONNX Runtime's own. The interpreter then stands in."""
    source = OnnxSource(*files.load(path), shapes)
    if lack := source.lack():
        caveat = f"onnx's evaluator cannot run the model, so its import goes unchecked: {lack}"
        return Interpreted(source.imported(), None, caveat)
    return source


@dataclass(frozen=True)
class OnnxSource:
    model: ModelProto
    weights: files.Weights
    shapes: Shapes | None
    reference = f"the reference evaluator of onnx {onnx.__version__}"

    def lack(self) -> str:
        try:
            self._evaluator  # noqa: B018
        except Exception as error:  # It has no one type for an op that it does not know.
            return str(error).partition("\n")[0].partition(", known")[0] or type(error).__name__
        return ""

    def expected(self, inputs: Sequence[Array]) -> list[Array]:
        graph = self.model.graph
        feeds = {tensor.name: self.weights.array(tensor) for tensor in graph.initializer}
        feeds |= {each.values.name: self.weights.dense(each) for each in graph.sparse_initializer}
        names = [value.name for value in graph.input if value.name not in feeds]
        with np.errstate(all="ignore"):
            outputs = self._evaluator.run(None, feeds | dict(zip(names, inputs, strict=True)))
        return [np.asarray(output) for output in outputs]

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
    def _evaluator(self) -> ReferenceEvaluator:
        """It is fed the weights as inputs, so that they stay views of their files."""
        model = _copy(self.model)
        for field in ("node", "initializer", "sparse_initializer"):
            model.graph.ClearField(field)
        model.graph.node.extend(in_execution_order(self.model.graph))
        for tensor in external_tensors(model):
            inline: TensorProto = numpy_helper.from_array(self.weights.array(tensor), tensor.name)
            tensor.CopyFrom(inline)
        return ReferenceEvaluator(model, new_ops=[DequantizeLinear, *ties.OPS])


def _copy(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy
