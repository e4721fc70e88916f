"""ONNX Runtime as a reference. No other module imports it, and no compiled model calls it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from onnx import ModelProto, TensorProto, helper, parser

from tensmith.compiler.frontends.onnx.files import Weights
from tensmith.compiler.frontends.onnx.ports import keys_of
from tensmith.compiler.frontends.onnx.tensors import inline_external_tensors
from tensmith.tools import stand_in
from tensmith.tools.verification.source import Array

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It reads this as it loads.

with stand_in.set_aside():
    import onnxruntime

_ONLY_FATAL = 4
_ALWAYS_FINE = (TensorProto.UNDEFINED, TensorProto.STRING)
_PROVIDERS = ["CPUExecutionProvider"]
_BYTE_PRODUCTS = {
    *("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul", "QAttention", "QGemm"),
    *("DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
}


class Session:
    """Runs each node as it is written, on the CPU. It uses up `model`."""

    name: ClassVar[str] = f"ONNX Runtime {onnxruntime.__version__}"

    def __init__(self, model: ModelProto, weights: Weights) -> None:
        graph = model.graph
        for value in (*graph.input, *graph.output):
            if (code := value.type.tensor_type.elem_type) not in _ALWAYS_FINE and not _is_numpy(
                code
            ):
                raise TypeError(f"its Python interface has no {TensorProto.DataType.Name(code)}")
        if any(node.op_type in _BYTE_PRODUCTS for node in graph.node) and _saturates():
            raise ValueError("its sums of 8-bit products saturate on this CPU")
        self._keys = {x.name: keys for x in graph.input if (keys := keys_of(x.name, graph))}
        _as_tensmith_reads(model)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _ONLY_FATAL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")

        # Weights go beside the model, since a message holds at most 2 GiB.
        self._weights = {
            tensor.name: onnxruntime.OrtValue.ortvalue_from_numpy(weights.array(tensor))
            for tensor in graph.initializer
            if tensor.data_location == TensorProto.EXTERNAL and _is_numpy(tensor.data_type)
        }
        options.add_external_initializers(list(self._weights), list(self._weights.values()))
        beside = [tensor for tensor in graph.initializer if tensor.name in self._weights]
        inline_external_tensors(model, weights.array, but=beside)
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, _PROVIDERS, enable_fallback=False
        )

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """As elsewhere in `verify`, a dictionary is a row of numbers."""
        maps = {
            name: dict(zip(keys, feeds[name][0].tolist(), strict=True))
            for name, keys in self._keys.items()
        }
        return list(map(_as_array, self._session.run(None, {**feeds, **maps})))


def _as_array(output: object) -> Array:
    if isinstance(output, list) and all(isinstance(each, dict) for each in output):
        return np.array([list(each.values()) for each in output], np.float32)
    return np.asarray(output)


def _saturates() -> bool:
    """It does on x86 without VNNI, where it adds pairs of products in 16 bits."""
    model = parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        probe (uint8[2, 64] a, int8[64, 2] b) => (int32[2, 2] y) { y = MatMulInteger(a, b) }
    """)
    feeds = {"a": np.full((2, 64), 255, np.uint8), "b": np.full((64, 2), 127, np.int8)}
    session = onnxruntime.InferenceSession(model.SerializeToString(), None, _PROVIDERS)
    return bool((session.run(None, feeds)[0] != 64 * 255 * 127).any())


def _is_numpy(code: int) -> bool:
    dtype = helper.tensor_dtype_to_np_dtype(code)
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def _as_tensmith_reads(model: ModelProto) -> None:
    """`shapes=` overrides declared sizes, and products are exact."""
    graph = model.graph
    graph.ClearField("value_info")
    for value in graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    for value in graph.output:
        value.ClearField("type")
    for node in graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                attribute.i = 0
