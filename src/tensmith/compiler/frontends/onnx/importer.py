"""Walks an ONNX model, and applies a rule or expands a function for each node."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, defs, helper

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.onnx import halves
from tensmith.compiler.frontends.onnx.files import Weights
from tensmith.compiler.frontends.onnx.order import in_execution_order, output_names, subgraphs
from tensmith.compiler.frontends.onnx.outlines import refined
from tensmith.compiler.frontends.onnx.registry import RULES, Node, Subgraph, numpy_dtype
from tensmith.compiler.frontends.onnx.sequences import TensorList
from tensmith.compiler.frontends.onnx.strings import Strings, apply_to_codes, constant_of
from tensmith.compiler.frontends.refusals import (
    LayerError,
    Misfit,
    Refusals,
    Unsettled,
    Unsupported,
)
from tensmith.compiler.frontends.rule_tables import apply_rule, signature_of
from tensmith.errors import CompileError

OLDEST_OPSET = 7
_DEEPEST_NESTING = 40

FunctionKey = tuple[str, str, str]
Opsets = Mapping[str, int]


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Any]
    opsets: Opsets
    attributes: Mapping[str, AttributeProto]  # of the call whose function is being expanded
    caller: str = ""
    hidden: bool = False  # the nodes are the standard's, and mean nothing to the user
    depth: int = 0
    leaving: Set[str] = frozenset()  # the values that are only moved on to an output


class Importer:
    def __init__(self, model: onnx.ModelProto, weights: Weights) -> None:
        self.model, self.weights = model, weights
        self.opsets = _opsets(model.opset_import)
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self.refusals = Refusals()
        declared = (*model.graph.value_info, *model.graph.output)
        self._declared = {value.name: value.type.tensor_type for value in declared}

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        return self._graph(self.model.graph, inputs, _Scope(ChainMap(), self.opsets, {}))

    def check_support(self) -> None:
        """Notes every op that has no meaning here, also in branches that are never built."""
        reachable = list(self._reachable_nodes())
        nodes = [node for node, _ in reachable]
        _check_texts(self.model.graph, nodes)
        _check_opset(self.opsets.get("", OLDEST_OPSET), nodes)
        for node, opsets in reachable:
            if not self._is_known(node, opsets):
                self.refusals.add(_op_name(node), label_of(node))

    def _is_known(self, node: NodeProto, opsets: Opsets) -> bool:
        return (
            _key(node) in self.functions
            or (_domain(node.domain), node.op_type) in RULES
            or _function_schema(node, opsets) is not None
        )

    def _reachable_nodes(self) -> Iterator[tuple[NodeProto, Opsets]]:
        pending: list[tuple[GraphProto | FunctionProto, Opsets]] = [(self.model.graph, self.opsets)]
        uncalled = dict(self.functions)
        while pending:
            graph, opsets = pending.pop()
            for node in in_execution_order(graph):
                yield node, opsets
                pending += [(inner, opsets) for inner in subgraphs(node)]
                if function := uncalled.pop(_key(node), None):
                    pending.append((function, {**opsets, **_opsets(function.opset_import)}))

    def _graph(self, graph: GraphProto, inputs: Mapping[str, Any], outer: _Scope) -> list[Any]:
        values = {t.name: constant_of(self.weights.array(t)) for t in graph.initializer}
        values |= {
            t.values.name: tb.constant(self.weights.dense(t)) for t in graph.sparse_initializer
        }
        scope = replace(outer, values=outer.values.new_child(values | dict(inputs)))
        self._nodes(graph, scope)
        return [_lookup(scope, output.name) for output in graph.output]

    def _nodes(self, graph: GraphProto | FunctionProto, outer: _Scope) -> None:
        if outer.depth > _DEEPEST_NESTING:
            raise LayerError(
                f"functions and subgraphs nest over {_DEEPEST_NESTING} deep, or recurse"
            )
        nodes = in_execution_order(graph)
        leaving = halves.leaving(nodes, output_names(graph))
        scope = replace(outer, depth=outer.depth + 1, leaving=leaving)
        for node in nodes:
            own = f"{scope.caller}/{label_of(node)}" if scope.caller else label_of(node)
            label = scope.caller if scope.hidden else own
            try:
                with tb.layer(label):
                    results = self._node(node, label, scope)
            except LayerError:
                raise
            except CompileError as error:
                if scope.hidden:
                    raise
                self._refuse(node, label, scope, error)
                results = [self._guess(name, node, scope) for name in node.output]
            scope.values.update((n, x) for n, x in zip(node.output, results, strict=False) if n)

    def _refuse(self, node: NodeProto, label: str, scope: _Scope, error: CompileError) -> None:
        """A faulty model ends the import at once. What is only unsupported joins the list."""
        sentence = f"layer {label!r} ({node.op_type}): {error}"
        if not isinstance(error, Unsupported) and not self.refusals:
            raise (LayerError if isinstance(error, Unsettled) else Misfit)(
                sentence
            ) from error.__cause__
        if isinstance(error, Unsupported) and self._is_known(node, scope.opsets):
            self.refusals.add(f"{_op_name(node)} ({error})", label, sentence)

    def _guess(self, output: str, node: NodeProto, scope: _Scope) -> tb.Tensor:
        """Stands in for a refused node's result: as declared, or else like its first input."""
        like = next(map(scope.values.get, node.input), None)
        like = like if isinstance(like, tb.Tensor) else tb.constant(0, dtypes.float32)
        shape, dtype = like.shape, like.dtype
        if (declared := self._declared.get(output)) and declared.elem_type:
            dtype = numpy_dtype(declared.elem_type)
            if declared.HasField("shape"):
                shape = tuple(max(dim.dim_value, 1) for dim in declared.shape.dim)
        return tb.empty(shape, dtype if dtypes.is_supported(dtype) else dtypes.float32)

    def _node(self, node: NodeProto, label: str, scope: _Scope) -> Sequence[Any]:
        inputs = [_lookup(scope, name) if name else None for name in node.input]
        attributes = _resolved_attributes(node, scope)
        if function := self.functions.get(_key(node)):
            return self._call(function, inputs, attributes, replace(scope, caller=label))
        rule = RULES.get((_domain(node.domain), node.op_type))
        if rule is None:
            function = _standard_function(node, inputs, attributes, scope.opsets)
            return self._call(
                function, inputs, attributes, replace(scope, caller=label, hidden=True)
            )
        keywords = {name: self._decode(proto, scope) for name, proto in attributes.items()}
        if "node" in signature_of(rule).parameters:
            keywords["node"] = Node(scope.opsets.get(_domain(node.domain), 1), node.output)
        if any(isinstance(x, Strings) for x in inputs):
            to_strings = keywords.get("to") == onnx.TensorProto.STRING
            return apply_to_codes(
                node.op_type, inputs, lambda given: apply_rule(rule, given, keywords), to_strings
            )
        results = halves.apply_in_f32(
            node, inputs, scope.leaving, lambda given: apply_rule(rule, given, keywords)
        )
        if any(node.output[len(results) :]):
            raise Unsupported(
                f"it has {len(node.output)} outputs, but only {len(results)} are supported"
            )
        if len(results) == 1 and isinstance(y := results[0], tb.Tensor):
            return [
                refined(node.op_type, inputs, y, lambda given: apply_rule(rule, given, keywords))
            ]
        return results

    def _call(
        self,
        function: FunctionProto,
        inputs: Sequence[Any],
        attributes: Mapping[str, AttributeProto],
        outer: _Scope,
    ) -> list[Any]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        scope = replace(
            outer,
            values=ChainMap(values),
            opsets={**outer.opsets, **_opsets(function.opset_import)},
            attributes={a.name: a for a in function.attribute_proto} | dict(attributes),
        )
        self._nodes(function, scope)
        return [scope.values.get(name) for name in function.output]

    def _decode(self, proto: AttributeProto, scope: _Scope) -> Any:
        match proto.type:
            case AttributeProto.TENSOR:
                return constant_of(self.weights.array(proto.t))
            case AttributeProto.SPARSE_TENSOR:
                return tb.constant(self.weights.dense(proto.sparse_tensor))
            case AttributeProto.GRAPH:
                graph = proto.g
                return Subgraph(
                    graph, lambda given: self._graph(graph, _bound(graph, given), scope)
                )
            case AttributeProto.STRING:
                return proto.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in proto.strings]
        return helper.get_attribute_value(proto)


def _check_texts(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    texts: list[object] = [value.name for value in (*graph.input, *graph.output)]
    texts += (dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim)
    for node in nodes:
        texts += (node.op_type, node.domain, node.name, *node.input, *node.output)
        texts += (attribute.name for attribute in node.attribute)
    if damaged := [text for text in texts if not isinstance(text, str)]:
        raise CompileError(f"the model is damaged: the name {damaged[0]!r} is not UTF-8")


def _check_opset(opset: int, nodes: Iterable[NodeProto]) -> None:
    """An older opset will do if the model's ops have not changed since."""

    def has_changed(op: str) -> bool:
        return (
            not defs.has(op, OLDEST_OPSET)
            or defs.get_schema(op, OLDEST_OPSET).since_version > opset
        )

    newest = defs.onnx_opset_version()
    standard = (node.op_type for node in nodes if not _domain(node.domain))
    if opset > newest or (opset < OLDEST_OPSET and any(map(has_changed, standard))):
        upgrade = f"upgrade onnx from {onnx.__version__}, " if opset > newest else ""
        raise CompileError(
            f"the model has opset {opset}, but only {OLDEST_OPSET} to {newest} are supported; "
            f"{upgrade}convert it with onnx.version_converter, or export it again"
        )


def _function_schema(node: NodeProto, opsets: Opsets) -> Any:
    """The op's schema, if the standard defines it by other ops. Its type stubs are incomplete."""
    domain = _domain(node.domain)
    try:
        schema: Any = defs.get_schema(node.op_type, opsets.get(domain, 1), domain)
    except defs.SchemaError:
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def _standard_function(
    node: NodeProto,
    inputs: Sequence[Any],
    attributes: Mapping[str, AttributeProto],
    opsets: Opsets,
) -> FunctionProto:
    schema = _function_schema(node, opsets)
    if schema is None:
        raise Unsupported(f"the op {node.op_type} is not supported")
    if schema.has_context_dependent_function:
        body = _body_for_call(schema, node, inputs, attributes)
    else:
        body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    function: FunctionProto = FunctionProto.FromString(body)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.append(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


def _body_for_call(
    schema: Any, node: NodeProto, inputs: Sequence[Any], attributes: Mapping[str, AttributeProto]
) -> Any:
    """The serialized function of an op whose definition depends on its types or attributes."""
    call = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
    for name, proto in attributes.items():
        call.attribute.append(proto)
        call.attribute[-1].name = name
    version = max(schema.context_dependent_function_opset_versions)
    types = [_type_proto(x).SerializeToString() for x in inputs]
    try:
        return schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
        raise CompileError(f"it cannot be applied to {inputs}: {error}") from None


def _type_proto(x: object) -> onnx.TypeProto:
    if isinstance(x, TensorList):
        return helper.make_sequence_type_proto(_type_proto(x.items[0] if x.items else None))
    if not isinstance(x, tb.Tensor):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def _resolved_attributes(node: NodeProto, scope: _Scope) -> dict[str, AttributeProto]:
    """Inside a function, an attribute may refer to one of the call's, which may be absent."""
    found = (
        (a.name, scope.attributes.get(a.ref_attr_name) if a.ref_attr_name else a)
        for a in node.attribute
    )
    return {name: proto for name, proto in found if proto is not None}


def _bound(graph: GraphProto, inputs: Sequence[Any]) -> dict[str, Any]:
    if len(inputs) > len(graph.input):
        raise CompileError(f"its subgraph takes {len(graph.input)} inputs, but gets {len(inputs)}")
    return {declared.name: x for declared, x in zip(graph.input, inputs, strict=False)}


def _lookup(scope: _Scope, name: str) -> Any:
    if name not in scope.values:
        raise CompileError(f"nothing in the model computes {name!r}")
    return scope.values[name]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _op_name(node: NodeProto) -> str:
    return f"{_domain(node.domain)}.{node.op_type}".removeprefix(".")


def _key(node: NodeProto) -> FunctionKey:
    return _domain(node.domain), node.op_type, node.overload


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def label_of(node: NodeProto) -> str:
    return node.name or next((name for name in node.output if name), node.op_type)
