"""Makes an ONNX reference round near-ties as the compiled model did.

Two right sums may differ in their last bit, and a quantiser then rounds 53.5 to 53 for one and to
54 for the other. Each later quantiser widens that gap, until the outputs differ by percents. So
the reference quantises twice, with a scale a little smaller and a little larger, and goes on with
the compiled model's code where that lies between the two.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx.reference.op_run import OpRun

from tensmith.compiler.frontends.onnx.order import in_execution_order, reads
from tensmith.compiler.verification.source import Array

_DOMAIN = "tensmith.verify"
_SCALE_INPUT = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}
_DYNAMIC = "DynamicQuantizeLinear"


class Scaled(OpRun):
    op_domain = _DOMAIN

    def _run(self, scale: Array, factor: float) -> tuple[Array]:
        return (np.asarray(scale * factor, scale.dtype),)


class Between(OpRun):
    op_domain = _DOMAIN

    def _run(self, wanted: Array, a: Array, b: Array) -> tuple[Array]:
        if wanted.shape != a.shape:
            return (a,)
        return (np.asarray(np.clip(wanted, np.minimum(a, b), np.maximum(a, b))),)


OPS = (Scaled, Between)


def quantizers(graph: GraphProto) -> Iterator[NodeProto]:
    """The nodes that round something which depends on the inputs."""
    varying = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in in_execution_order(graph):
        if not varying.isdisjoint(reads(node)):
            varying.update(filter(None, node.output))
            if node.op_type in (_DYNAMIC, *_SCALE_INPUT):
                yield node


def settle(model: ModelProto, codes: Sequence[Array], tolerance: float) -> None:
    """`codes` has the compiled model's result for each of the `quantizers`."""
    graph = model.graph
    for node, wanted in zip(list(quantizers(graph)), codes, strict=True):
        name = node.output[0]
        node.output[0] = f"{name}:unsettled"
        graph.initializer.append(numpy_helper.from_array(wanted, f"{name}:wanted"))
        graph.node.extend(_rescaled(node, f"{name}:finer", 1 - tolerance))
        graph.node.extend(_rescaled(node, f"{name}:coarser", 1 + tolerance))
        operands = [f"{name}:{each}" for each in ("wanted", "finer", "coarser")]
        graph.node.append(helper.make_node("Between", operands, [name], domain=_DOMAIN))
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))


def _rescaled(node: NodeProto, output: str, factor: float) -> list[NodeProto]:
    """Nodes that quantise as `node` does, but with its scale times `factor`."""
    if node.op_type == _DYNAMIC:
        copy = helper.make_node("QuantizeLinear", [node.input[0], *node.output[1:]], [output])
    else:
        copy = helper.make_node(node.op_type, node.input, [output], domain=node.domain)
        copy.attribute.extend(node.attribute)
    place, scaled = _SCALE_INPUT[copy.op_type], f"{output}:scale"
    scaling = helper.make_node(
        "Scaled", [copy.input[place]], [scaled], domain=_DOMAIN, factor=factor
    )
    copy.input[place] = scaled
    return [scaling, copy]
