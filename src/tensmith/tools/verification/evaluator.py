"""The evaluator of the `onnx` package as a reference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_linear import DequantizeLinear_23

from tensmith.compiler.frontends.onnx.files import Weights
from tensmith.compiler.frontends.onnx.tensors import inline_external_tensors
from tensmith.tools.verification.source import Array


class DequantizeLinear(DequantizeLinear_23):
    """The evaluator has none for the opsets that quantisers write. Later ones only add to it."""

    op_domain = ""


class Evaluator:
    """It uses up `model`, whose weights it is fed as inputs, so that they stay views of files."""

    name: ClassVar[str] = f"the reference evaluator of onnx {onnx.__version__}"

    def __init__(self, model: onnx.ModelProto, weights: Weights) -> None:
        graph = model.graph
        self._weights = {tensor.name: weights.array(tensor) for tensor in graph.initializer}
        self._weights |= {t.values.name: weights.dense(t) for t in graph.sparse_initializer}
        graph.ClearField("initializer")
        graph.ClearField("sparse_initializer")
        inline_external_tensors(model, weights.array)
        self._evaluator = ReferenceEvaluator(model, new_ops=[DequantizeLinear])

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            outputs = self._evaluator.run(None, {**self._weights, **feeds})
        return [np.asarray(output) for output in outputs]
