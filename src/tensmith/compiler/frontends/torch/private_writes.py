"""An op that writes in place needs no second trace if only its own result shows the write."""

import copy
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.export import ExportedProgram

from tensmith.compiler.frontends.torch.importer import calls
from tensmith.compiler.frontends.torch.likeness import op_name
from tensmith.compiler.frontends.torch.registry import rule_of

# Any other composite op may return an operand without its schema saying so, as dropout does.
_FRESH_COMPOSITES = ("linear", "matmul", "conv1d", "conv2d", "conv3d", "layer_norm", "group_norm")


def out_of_place(program: ExportedProgram) -> ExportedProgram:
    """A copy that has `add` for `add_` and so on, if all ops then have rules. Else `program`."""
    writes = {node: _functional(node) for node in calls(program.graph_module) if not rule_of(node)}
    if not writes or not all(op and node.graph is program.graph for node, op in writes.items()):
        return program
    if not all(map(_is_private, writes)):
        return program
    graph = copy.deepcopy(program.graph)
    for old, new in zip(program.graph.nodes, graph.nodes, strict=True):
        new.target = writes.get(old, old.target)
        if old in writes and not rule_of(new):
            return program
    result = copy.copy(program)
    result._graph_module = fx.GraphModule(program.graph_module, graph)
    return result


def _functional(node: fx.Node) -> Any:
    """The op that returns what this one writes to its first operand, if there is one."""
    op, name = node.target, op_name(node)
    if not isinstance(op, OpOverload) or op.namespace != "aten" or not name.endswith("_"):
        return None
    if torch.Tag.inplace_view in op.tags and name != "detach_":
        return None
    operands = [x for n in node.all_input_nodes if torch.is_tensor(x := n.meta.get("val"))]
    if any(x.is_floating_point() and x.dtype != operands[0].dtype for x in operands):
        return None  # The result would be rounded twice.
    twin = getattr(getattr(torch.ops.aten, name[:-1], None), op._overloadname, None)
    return twin if twin and _parameters(twin) == _parameters(op) else None


def _parameters(op: OpOverload) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in op._schema.arguments]


def _is_private(write: fx.Node) -> bool:
    """Whether the memory is the program's own, and no earlier view of it is read afterwards."""
    pending, aliases = [write], {write}
    while pending:
        node = pending.pop()
        if node.op != "call_function":
            return False
        readers = [user for user in node.users if op_name(user) != "sym_size"]
        if node is not write and any(reader > write for reader in readers):
            return False
        views = (user for user in readers if user < write and node in _may_view(user))
        found = {*_may_view(node), *views, *_same_items(node)} - aliases
        aliases |= found
        pending += found
    return True


def _may_view(node: fx.Node) -> list[fx.Node]:
    """The operands whose memory a result may lie in."""
    op, tensors = node.target, [n for n in node.all_input_nodes if not _is_number(n)]
    if op is operator.getitem:
        return tensors if _may_view(tensors[0]) else []
    if not isinstance(op, OpOverload):
        return tensors
    if any(result.alias_info for result in op._schema.returns):
        return tensors[:1]
    is_composite = op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    is_doubtful = "unsafe" in op_name(node) or is_composite
    return tensors if is_doubtful and op_name(node) not in _FRESH_COMPOSITES else []


def _same_items(node: fx.Node) -> Iterator[fx.Node]:
    """A graph may take one of an op's results several times."""
    if node.target is operator.getitem:
        yield from (user for user in node.all_input_nodes[0].users if user.args == node.args)


def _is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)
