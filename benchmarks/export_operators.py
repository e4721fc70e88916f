"""Models of one ONNX op, of kinds that the networks do not have and that are easily slow."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.engines import OnnxRuntime
from benchmarks.workloads import MODEL

Arrays = dict[str, np.ndarray]
Operator = tuple[str, Arrays, Arrays]
"""The text of the nodes, which give `y`; the inputs; and the weights."""


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _suppression(count: int) -> Operator:
    """A detector's boxes, which crowd around fewer objects than may be chosen."""
    rng = np.random.default_rng(0)
    objects = rng.uniform([0, 0, 20, 20], [640, 640, 120, 120], (count // 20, 4))
    boxes = (rng.choice(objects, count) + 4 * _normal(count, 4)).astype(np.float32)
    inputs = {"boxes": boxes[None], "scores": rng.random((1, 1, count), np.float32)}
    limits = {"most": np.array([100]), "iou": np.float32([0.5]), "floor": np.float32([0.25])}
    node = "y = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, iou, floor)"
    return node, inputs, limits


def _top_k(length: int, count: int) -> Operator:
    return "values, y = TopK(x, k)", {"x": _normal(1, length)}, {"k": np.array([count])}


def _bnb4(rows: int, side: int = 2048) -> Operator:
    codes = np.random.default_rng(0).integers(0, 256, side * side // 2, np.uint8)
    attributes = f"K = {side}, N = {side}, block_size = 64, quant_type = 1"
    node = f"y = com.microsoft.MatMulBnb4 <{attributes}> (x, codes, peaks)"
    return node, {"x": _normal(rows, side)}, {"codes": codes, "peaks": _normal(side * side // 64)}


def _scatter(shape: tuple[int, int], reduction: str) -> Operator:
    places = np.random.default_rng(0).integers(0, shape[0], shape)
    inputs = {"x": _normal(*shape), "places": places, "updates": -_normal(*shape)}
    node = f'y = ScatterElements <axis = 0, reduction = "{reduction}"> (x, places, updates)'
    return node, inputs, {}


def _convolution_to_one_channel() -> Operator:
    node = "y = Conv <pads = [2, 2, 2, 2]> (x, w)"
    return node, {"x": _normal(1, 8, 172, 264)}, {"w": _normal(1, 8, 5, 5)}


OPERATORS: dict[str, Callable[[], Operator]] = {
    "nms-1000": partial(_suppression, 1000),
    "nms-8400": partial(_suppression, 8400),
    "top-50": partial(_top_k, 50_257, 50),
    "top-1000": partial(_top_k, 64_000, 1000),
    "bnb4-1": partial(_bnb4, 1),
    "bnb4-32": partial(_bnb4, 32),
    "bnb4-256": partial(_bnb4, 256),
    "scatter": partial(_scatter, (512, 512), "none"),
    "scatter-add": partial(_scatter, (4096, 64), "add"),
    "conv-to-1": _convolution_to_one_channel,
}


def write(name: str, folder: Path) -> None:
    """ONNX Runtime's output is the reference."""
    nodes, inputs, weights = OPERATORS[name]()
    imports = '["" : 18, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 9, opset_import: {imports}> main () => () {{ {nodes} }}"
    )
    for key, x in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(key, element, x.shape))
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    model.graph.output.add(name="y")
    onnx.save(model, folder / MODEL)
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "expected.npz", output=OnnxRuntime().load(folder / MODEL, threads=1)(inputs))
