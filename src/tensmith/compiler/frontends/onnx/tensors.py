"""Finding the tensors whose elements a model keeps outside its own message."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray
from onnx import FunctionProto, GraphProto, ModelProto, TensorProto, numpy_helper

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


def inline_external_tensors(
    model: ModelProto, read: Callable[[TensorProto], NDArray[Any]], but: Sequence[TensorProto] = ()
) -> None:
    """Copies their elements into the message."""
    left = set(map(id, but))
    for tensor in external_tensors(model):
        if id(tensor) not in left:
            tensor.CopyFrom(numpy_helper.from_array(read(tensor), tensor.name))
