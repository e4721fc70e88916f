"""Walks a functional FX graph of ATen ops, and applies a rule for each node."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes, sizes
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.builder.graph import current
from tensmith.compiler.frontends.refusals import Refusals
from tensmith.compiler.frontends.rule_tables import Rule
from tensmith.compiler.frontends.torch.arrays import NUMPY_DTYPES, numpy_dtype
from tensmith.compiler.frontends.torch.complex import constant, is_involved
from tensmith.compiler.frontends.torch.promotion import Real, cast
from tensmith.compiler.frontends.torch.registry import applied, rule_of
from tensmith.errors import CompileError, InternalError

# These say where and how a result is stored, and nothing about its values.
_BATCH_NORM = torch.ops.aten._native_batch_norm_legit_no_training.default
_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def calls(module: fx.GraphModule) -> Iterator[fx.Node]:
    """Every node that applies an op, those of branches and loops included."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op.startswith("call_"))


def is_supported(node: fx.Node) -> bool:
    """Whether there are rules for it and for its subgraphs. A rule may yet refuse its operands."""
    owner = node.graph.owning_module
    operands = (n.target for n in node.all_input_nodes if n.op == "get_attr")
    parts = (
        part for name in operands if isinstance(part := attrgetter(name)(owner), fx.GraphModule)
    )
    return all(map(rule_of, [node, *(inner for part in parts for inner in calls(part))]))


class Importer:
    """Goes on after a node that it refuses, so that one error can list them all."""

    def __init__(self) -> None:
        self.refusals = Refusals()
        self.refused: set[fx.Node] = set()
        """The nodes whose rules have refused them, and those whose subgraphs hold such."""

    def check_support(self, module: fx.GraphModule) -> None:
        for node in calls(module):
            if rule_of(node) is None:
                self.refusals.add(_op_name(node), label_of(node))

    def run(self, module: fx.GraphModule, *inputs: Any) -> list[Any]:
        """The graph's results, given a value for each placeholder."""
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = self._attribute(attrgetter(node.target)(module))
            elif node.op.startswith("call_"):
                arguments = fx.map_arg((node.args, node.kwargs), values.__getitem__)
                with tb.layer(label_of(node)):
                    values[node] = self._result(node, *arguments)
        results: Any = fx.map_arg(module.graph.output_node().args[0], values.__getitem__)
        return list(results) if isinstance(results, Sequence) else [results]

    def _attribute(self, value: object) -> object:
        if isinstance(value, fx.GraphModule):
            return partial(self.run, value)
        return constant(value) if isinstance(value, torch.Tensor) else value

    def _result(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        traced, earlier = node.meta.get("val"), len(self.refused)
        if rule := rule_of(node):
            try:
                result = _conformed(_apply(rule, node, args, dict(kwargs)), traced, node)
            except CompileError as error:
                label, op = label_of(node), _op_name(node)
                self.refusals.add(f"{op} ({error})", label, f"layer {label!r} ({op}): {error}")
            else:
                if len(self.refused) > earlier:
                    self.refused.add(node)
                return result
        self.refused.add(node)
        return pytree.tree_map(_guessed, traced)


def _guessed(traced: Any) -> Any:
    """Stands in for a refused node's result."""
    if isinstance(traced, torch.SymInt | torch.SymBool):
        return current().symbol(current().index(1))
    if isinstance(traced, torch.SymFloat):
        return Real.of(0.0)
    if not isinstance(traced, torch.Tensor):
        return traced
    dtype = traced.dtype.to_real()
    x = tb.empty([*map(_guessed, traced.shape)], NUMPY_DTYPES.get(dtype, dtypes.float32))
    return Complex(x, x) if traced.is_complex() else x


def _apply(rule: Rule, node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(node.target, OpOverload):
        omitted = [a for a in node.target._schema.arguments[len(args) :] if not a.kwarg_only]
        args = [*args, *(kwargs.pop(a.name, a.default_value) for a in omitted)]
        kwargs = {name: value for name, value in kwargs.items() if name not in _PLACEMENT}
    return applied(rule, node, args, kwargs)


def _conformed(result: Any, traced: Any, node: fx.Node) -> Any:
    """Gives a result the type that PyTorch has traced, and holds its shape against that one.

    A rule gives None for a result that only training has a use for.
    """
    if isinstance(result, list | tuple) and isinstance(traced, list | tuple):
        return [_conformed(*pair, node) for pair in zip(result, traced, strict=True)]
    if isinstance(result, Complex):
        parts = (cast(x, numpy_dtype(traced.dtype.to_real())) for x in (result.real, result.imag))
        if traced.is_complex():
            return Complex(*parts)
        return tb.bitwise_or(*parts) if traced.dtype == torch.bool else next(parts)
    if isinstance(traced, float | torch.SymFloat):
        return result if isinstance(result, float) else Real.of(result)
    if isinstance(traced, torch.Tensor) and result is not None:
        if traced.is_cuda and node.target is _BATCH_NORM and traced.ndim == 1:
            return None  # The statistics that CUDA saves for training, and the CPU leaves empty.
        result = cast(result, numpy_dtype(traced.dtype))
        pairs = zip(result.shape, traced.shape, strict=False)
        differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        if differs or result.rank != traced.ndim:
            raise InternalError(f"{node.target} gave {result}, but must give {traced.shape}")
        _require_fixed_sizes(result, traced)
        if isinstance(result, Real):
            return tb.Tensor(result.source, (), result.dtype)
    return result


def _require_fixed_sizes(result: tb.Tensor, traced: torch.Tensor) -> None:
    """An export takes `x[:2]` to have two rows, and Python code may have gone by that."""
    for axis, (actual, size) in enumerate(zip(result.shape, traced.shape, strict=True)):
        if isinstance(size, int) and size == 2 and not current().depends_on_data(actual):
            message = "the export assumes that axis {} of its result has the size {}, not {}"
            sizes.require(sizes.is_equal(actual, size), message, axis, size, actual)


def _op_name(node: fx.Node) -> str:
    if isinstance(node.target, OpOverload):
        name = str(node.target).removesuffix(".default")
        return f"{name} of complex tensors" if is_involved(node) else name
    return getattr(node.target, "__name__", str(node.target))


def label_of(node: fx.Node) -> str:
    """The innermost module's path, and the node's own name."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    path = paths[-1].removeprefix("L['self']").lstrip(".") if paths else ""
    return f"{path}/{node.name}" if path else node.name
