"""Graph breaks under `torch.compile`: PyTorch runs the nodes that are not compiled."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends.torch.arrays import NUMPY_DTYPES
from tensmith.compiler.frontends.torch.importer import is_supported
from tensmith.compiler.frontends.torch.likeness import op_name

Run = Callable[[list[Any]], Sequence[Any]]
_READS_MEMORY = ("as_strided", "sym_stride", "sym_storage_offset")


def foreseen(module: fx.GraphModule) -> set[fx.Node]:
    """The nodes that are known to be PyTorch's before any is imported."""
    nodes = list(module.graph.nodes)
    ends = [*module.graph.find_nodes(op="placeholder"), *module.graph.output_node().all_input_nodes]
    unsupported = {node for node in nodes if node.op.startswith("call_") and not is_supported(node)}
    return unsupported | {node for node in ends if not _can_cross(node)}


def move_shared_views_last(module: fx.GraphModule) -> set[fx.Node]:
    """Compiled results never share memory, so PyTorch must make the views of one by another.

    Returns the nodes that do so.
    """
    graph, moved = module.graph, dict[fx.Node, fx.Node]()
    output = graph.output_node()
    bases = {node: _view_chain(node)[-1] for node in output.all_input_nodes}
    counts = Counter(bases.values())

    def late(node: fx.Node) -> fx.Node:
        if (viewed := _viewed(node)) and node not in moved:
            copy = late(viewed)
            with graph.inserting_before(output):
                moved[node] = graph.node_copy(node, lambda n: copy if n is viewed else n)
        return moved.get(node, node)

    for node, base in bases.items():
        if counts[base] > 1 and base.op != "placeholder":
            output.replace_input_with(node, late(node))
    return set(moved.values())


class _Piece(NamedTuple):
    run: Run
    inputs: list[fx.Node]
    outputs: list[fx.Node]
    spent: list[fx.Node]
    """The values that no later piece needs."""


class Broken:
    """A graph in pieces. `compiled` gets each that is not PyTorch's, and the nodes it reads."""

    def __init__(
        self,
        module: fx.GraphModule,
        eager: Collection[fx.Node],
        compiled: Callable[[fx.GraphModule, list[fx.Node]], Run],
    ) -> None:
        self._inputs = module.graph.find_nodes(op="placeholder")
        self._results = module.graph.output_node().args[0]
        self._pieces: list[_Piece] = []
        needed = set(module.graph.output_node().all_input_nodes)
        for is_eager, nodes in reversed(_runs(module.graph, _closed(eager))):
            piece, inputs, outputs = _extracted(module, nodes)
            computes = any(torch.is_tensor(node.meta.get("val")) for node in outputs)
            run = compiled(piece, inputs) if computes and not is_eager else _boxed(piece)
            self._pieces.insert(0, _Piece(run, inputs, outputs, [*set(inputs) - needed]))
            needed.update(inputs)

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        values = dict(zip(self._inputs, arguments, strict=True))
        for run, inputs, outputs, spent in self._pieces:
            values.update(zip(outputs, run([values[node] for node in inputs]), strict=True))
            for node in spent:
                del values[node]
        results: Any = fx.map_arg(self._results, values.__getitem__)
        return list(results)


def _boxed(module: fx.GraphModule) -> Run:
    return lambda arguments: module(*arguments)


def _can_cross(node: fx.Node) -> bool:
    """Whether its value can be an input or an output of compiled code."""
    tensors = filter(torch.is_tensor, pytree.tree_leaves(node.meta.get("val")))
    return all(x.dtype in NUMPY_DTYPES and x.layout == torch.strided for x in tensors)


def _viewed(node: fx.Node) -> fx.Node | None:
    """The operand whose memory the node's result lies in."""

    def memories(each: fx.Node) -> set[int]:
        tensors = filter(torch.is_tensor, pytree.tree_leaves(each.meta.get("val")))
        return {x.untyped_storage()._cdata for x in tensors if x.layout == torch.strided}

    first = next(iter(node.all_input_nodes), None)
    is_pick = node.target is operator.getitem and first is not None and _viewed(first) is None
    return first if first and not is_pick and memories(node) & memories(first) else None


def _view_chain(node: fx.Node) -> list[fx.Node]:
    chain = [node]
    while viewed := _viewed(chain[-1]):
        chain.append(viewed)
    return chain


def _closed(eager: Collection[fx.Node]) -> set[fx.Node]:
    """Adds the nodes that cannot be parted from these."""
    found, pending = set(), list(eager)
    while pending:
        if (node := pending.pop()) in found:
            continue
        found.add(node)
        if not _can_cross(node):
            pending += node.users
        pending += (operand for operand in node.all_input_nodes if not _can_cross(operand))
        if op_name(node).startswith(_READS_MEMORY):
            pending += _view_chain(node.all_input_nodes[0])[:-1]
        if node.target is operator.getitem:
            pending += node.all_input_nodes
    return found


def _runs(graph: fx.Graph, eager: set[fx.Node]) -> list[tuple[bool, list[fx.Node]]]:
    """Each has the nodes that pick from its ops' several results."""
    runs: list[tuple[bool, list[fx.Node]]] = []
    homes: dict[fx.Node, list[fx.Node]] = {}
    for node in (node for node in graph.nodes if node.op.startswith("call_")):
        if node.target is operator.getitem and node.args[0] in homes:
            homes[node] = homes[node.all_input_nodes[0]]
        else:
            if not runs or runs[-1][0] != (node in eager):
                runs.append((node in eager, []))
            homes[node] = runs[-1][1]
        homes[node].append(node)
    return runs


def _extracted(
    module: fx.GraphModule, nodes: list[fx.Node]
) -> tuple[fx.GraphModule, list[fx.Node], list[fx.Node]]:
    """A graph of these nodes, and the nodes that are its inputs and its outputs."""
    graph, own = fx.Graph(), set(nodes)
    read = dict.fromkeys(n for node in nodes for n in node.all_input_nodes if n not in own)
    inputs = [node for node in read if node.op != "get_attr"]
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node, placeholder in copies.items():
        placeholder.meta["val"] = node.meta["val"]
    for node in [*(node for node in read if node.op == "get_attr"), *nodes]:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    outputs = [node for node in nodes if not own.issuperset(node.users)]
    graph.output(tuple(copies[node] for node in outputs))
    return fx.GraphModule(module, graph), inputs, outputs
