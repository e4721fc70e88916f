"""Makes an ONNX reference round near-ties as the compiled model did.

Two right sums may differ in their last bit, and a quantiser then rounds 53.5 to 53 for one and to
54 for the other. Each later quantiser widens that gap, until the outputs differ by percents. So
the reference quantises twice, with a scale a little smaller and a little larger, and goes on with
the compiled model's code where that lies between the two.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from tensmith.compiler.frontends.onnx.order import in_execution_order, reads
from tensmith.tools.verification.source import Array

# Where each op that rounds has the scale of its result.
_SCALE_INPUT = {
    **dict.fromkeys(("QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool"), 3),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), 3),
    "QGemm": 7,
    "QLinearConcat": 0,
    "QLinearWhere": 7,
    "QuantizeLinear": 1,
}
_DYNAMIC = "DynamicQuantizeLinear"
_FIRST_WITH_NARROW_SCALES = 19


def quantizers(graph: GraphProto) -> Iterator[NodeProto]:
    """The nodes that round something which depends on the inputs."""
    varying = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in in_execution_order(graph):
        if not varying.isdisjoint(reads(node)):
            varying.update(filter(None, node.output))
            place = _SCALE_INPUT.get(node.op_type, len(node.input))
            if node.op_type == _DYNAMIC or any(node.input[place : place + 1]):
                yield node


def settle(model: ModelProto, codes: Sequence[Array], tolerance: float) -> None:
    """`codes` has the compiled model's result for each of the `quantizers`."""
    graph = model.graph
    opset = max((each.version for each in model.opset_import if not each.domain), default=0)
    for node, wanted in zip(list(quantizers(graph)), codes, strict=True):
        name = node.output[0]
        node.output[0] = f"{name}:unsettled"
        ends = [f"{name}:finer", f"{name}:coarser"]
        for end, factor in zip(ends, (1 - tolerance, 1 + tolerance), strict=True):
            graph.node.extend(_rescaled(node, end, factor, opset))
        code_type = helper.np_dtype_to_tensor_dtype(wanted.dtype)
        graph.node.extend(
            [
                _constant(wanted, f"{name}:wanted"),
                helper.make_node("Min", ends, [f"{name}:low"]),
                helper.make_node("Max", ends, [f"{name}:high"]),
                helper.make_node("Max", [f"{name}:wanted", f"{name}:low"], [f"{name}:raised"]),
                helper.make_node("Min", [f"{name}:raised", f"{name}:high"], [f"{name}:settled"]),
                helper.make_node("Cast", [f"{name}:settled"], [name], to=code_type),
            ]
        )


def _rescaled(node: NodeProto, output: str, factor: float, opset: int) -> list[NodeProto]:
    """Nodes that quantise as `node` does, but with its scale times `factor`, and give floats."""
    codes, given, typed, scaled = (f"{output}:{n}" for n in ("codes", "given", "typed", "scale"))
    if node.op_type == _DYNAMIC:
        copy = helper.make_node("QuantizeLinear", [node.input[0], *node.output[1:]], [codes])
    else:
        copy = helper.make_node(node.op_type, node.input, [codes], domain=node.domain)
        copy.attribute.extend(node.attribute)
    place = _SCALE_INPUT[copy.op_type]
    scale, copy.input[place] = copy.input[place], scaled
    return [
        _constant(np.asarray(factor), given),
        helper.make_node("CastLike", [given, scale], [typed])
        if opset >= _FIRST_WITH_NARROW_SCALES
        else helper.make_node("Identity", [given], [typed]),
        helper.make_node("Mul", [scale, typed], [scaled]),
        copy,
        helper.make_node("Cast", [codes], [output], to=TensorProto.FLOAT),
    ]


def _constant(array: Array, output: str) -> NodeProto:
    value = numpy_helper.from_array(array.astype(np.float32))
    return helper.make_node("Constant", [], [output], value=value)
