"""Walks a functional FX graph of ATen ops, and applies a rule for each node."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.refusals import LayerError, refuse_unsupported
from tensmith.compiler.frontends.torch.arrays import numpy_dtype
from tensmith.compiler.frontends.torch.complex import Complex, constant, is_involved
from tensmith.compiler.frontends.torch.promotion import Real, cast
from tensmith.compiler.frontends.torch.registry import applied, rule_of
from tensmith.errors import CompileError, InternalError

# These say where and how a result is stored, and nothing about its values.
_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def calls(module: fx.GraphModule) -> Iterator[fx.Node]:
    """Every node that applies an op, those of branches and loops included."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op.startswith("call_"))


def check_support(module: fx.GraphModule) -> None:
    """Lists every op that has no meaning here, in one error."""
    unknown = (node for node in calls(module) if rule_of(node) is None)
    refuse_unsupported((_op_name(node), label_of(node)) for node in unknown)


def run(module: fx.GraphModule, *inputs: Any) -> list[Any]:
    """The graph's results, given a value for each placeholder."""
    values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in module.graph.nodes:
        if node.op == "get_attr":
            values[node] = _attribute(operator.attrgetter(node.target)(module))
        elif node.op.startswith("call_"):
            arguments = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = _in_layer(node, *arguments)
    results: Any = fx.map_arg(module.graph.output_node().args[0], values.__getitem__)
    return list(results) if isinstance(results, Sequence) else [results]


def _attribute(value: object) -> object:
    if isinstance(value, fx.GraphModule):
        return partial(run, value)
    return constant(value) if isinstance(value, torch.Tensor) else value


def _in_layer(node: fx.Node, args: Any, kwargs: Any) -> Any:
    label = label_of(node)
    try:
        with tb.layer(label):
            return _conformed(_apply(node, args, dict(kwargs)), node.meta.get("val"), node)
    except LayerError:
        raise
    except CompileError as error:
        raise LayerError(f"layer {label!r} ({_op_name(node)}): {error}") from None


def _apply(node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    rule = rule_of(node)
    assert rule is not None, "support has been checked"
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
        result = cast(result, numpy_dtype(traced.dtype))
        pairs = zip(result.shape, traced.shape, strict=False)
        differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        if differs or result.rank != traced.ndim:
            raise InternalError(f"{node.target} gave {result}, but must give {traced.shape}")
        if isinstance(result, Real):
            return tb.Tensor(result.source, (), result.dtype)
    return result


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
