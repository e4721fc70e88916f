"""The order in which a graph's nodes can run."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from tensmith.errors import CompileError


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [a.g for a in node.attribute if a.type == AttributeProto.GRAPH and a.HasField("g")]


def in_execution_order(graph: GraphProto | FunctionProto) -> list[NodeProto]:
    """The nodes that the outputs need: in the file's order, unless that is unsorted."""
    nodes = list(graph.node)
    producers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, set[int]] = {}
    pending = [producers[name] for name in output_names(graph) if name in producers]
    while pending:
        n = pending.pop()
        if n not in needs:
            needs[n] = {producers[name] for name in reads(nodes[n]) if name in producers}
            pending += needs[n]
    if all(earlier < n for n, needed in needs.items() for earlier in needed):
        return [nodes[n] for n in sorted(needs)]
    try:
        return [nodes[n] for n in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise CompileError(
            f"the graph has a cycle through {node.name or node.output[0]!r}"
        ) from None


def output_names(graph: GraphProto | FunctionProto) -> list[str]:
    return [o.name for o in graph.output] if isinstance(graph, GraphProto) else list(graph.output)


def reads(node: NodeProto) -> Iterator[str]:
    """The names that a node takes from the graph around it, also through its subgraphs."""
    yield from node.input
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = (*output_names(graph), *(name for inner in graph.node for name in reads(inner)))
        yield from (name for name in used if name not in own)
