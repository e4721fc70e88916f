"""Finding the tensors whose elements a model keeps outside its own message."""

from collections.abc import Iterator

from onnx import FunctionProto, GraphProto, ModelProto, TensorProto

from tensmith.compiler.frontends.onnx.order import subgraphs


def external_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Those of subgraphs, functions and attributes too."""
    pending: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    while pending:
        graph = pending.pop()
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        dense, sparse = [a.t for a in attributes], [a.sparse_tensor for a in attributes]
        if isinstance(graph, GraphProto):
            dense += graph.initializer
            sparse += graph.sparse_initializer
        dense += [part for each in sparse for part in (each.values, each.indices)]
        yield from (tensor for tensor in dense if tensor.data_location == TensorProto.EXTERNAL)
        pending += [inner for node in graph.node for inner in subgraphs(node)]
