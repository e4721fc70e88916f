"""Reads a session's model, and rewrites its inputs and outputs for a case."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from tensmith.compiler.frontends import formats, import_source
from tensmith.compiler.frontends.onnx import files
from tensmith.compiler.frontends.onnx.importer import Importer
from tensmith.compiler.frontends.onnx.order import subgraphs
from tensmith.compiler.frontends.onnx.registry import numpy_dtype
from tensmith.errors import CompileError
from tensmith.formats.manifest import Dimension
from tensmith.ort import containers, errors
from tensmith.ort.cases import Case
from tensmith.ort.interface import Interface, NodeArg

_Dims: TypeAlias = Sequence[Dimension] | None

_FIRST_WITH_DEFAULTS = 4  # Files of an earlier IR version list every weight as an input.
_NO_VERSION = 2**63 - 1


class Graph:
    """Each serves one question, since the answers change it."""

    def __init__(
        self,
        file: Path | bytes,
        sizes_by_name: Mapping[str, int],
        sizes_by_denotation: Mapping[str, int],
        required: Iterable[str],
        initializers: Mapping[str, NDArray[Any]],
    ) -> None:
        if formats.identify(file) != "onnx":
            raise CompileError(f"{formats.name_of(file)} is no ONNX model; use tensmith.compile")
        self._loaded = files.load(file)
        self._model, self._graph = self._loaded.model, self._loaded.model.graph
        for dim in _dims_of(self._graph.input):
            size = sizes_by_name.get(dim.dim_param, sizes_by_denotation.get(dim.denotation.upper()))
            if size is not None and not dim.HasField("dim_value"):
                dim.dim_value = size
        self._stands_alone = not files.data_locations(self._model)
        stored = list(_initializers_of(self._graph))
        if absent := sorted(set(required) - {tensor.name for tensor in stored}):
            raise errors.Fail(f"the model has no initializer {absent[0]!r} to replace")
        for tensor in stored:
            if tensor.name in initializers:
                tensor.CopyFrom(numpy_helper.from_array(initializers[tensor.name], tensor.name))

    def refuse_unknown_ops(self) -> None:
        try:
            importer = Importer(*self._loaded)
            with importer.refusals.raised_together():
                importer.check_support()
        except CompileError as error:
            raise errors.Fail(error) from None

    def describe(self) -> dict[str, Any]:
        """As JSON, for `Interface`."""
        model, graph = self._model, self._graph
        stored = {
            t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))
        }
        inputs = [_port(value) for value in graph.input]
        has_defaults = model.ir_version >= _FIRST_WITH_DEFAULTS
        metadata = {
            "custom_metadata_map": {p.key: p.value for p in model.metadata_props},
            "description": model.doc_string,
            "domain": model.domain,
            "graph_description": graph.doc_string,
            "graph_name": graph.name,
            "producer_name": model.producer_name,
            "version": model.model_version if model.HasField("model_version") else _NO_VERSION,
        }
        return {
            "inputs": [port for port in inputs if port.name not in stored],
            "defaults": [port for port in inputs if port.name in stored and has_defaults],
            "outputs": list(self._outputs()),
            "metadata": metadata,
            "stands_alone": self._stands_alone,
        }

    def of_case(self, case: Case, interface: Interface) -> files.Loaded:
        """A model that takes the tensors of the case that are not constant, and gives tensors."""
        graph, fed = self._graph, {slot.name for slot in case}
        for position in reversed(range(len(graph.initializer))):
            if graph.initializer[position].name in fed:
                del graph.initializer[position]
        maps = {x.name: deepcopy(x) for x in graph.input if x.type.HasField("map_type")}
        graph.ClearField("input")
        items: dict[str, list[str]] = {name: [] for name in interface.ports}
        for input, dims, value in case:
            port = interface.ports[input]
            name = f"{input}[{len(items[input])}]" if port.is_sequence else input
            items[input].append(name)
            if port.is_map:
                graph.input.append(maps[name])
            elif value is None:
                graph.input.append(helper.make_tensor_value_info(name, _element(port), dims))
            else:
                array = np.frombuffer(value, port.dtype).reshape(cast(tuple[int, ...], dims))
                graph.initializer.append(numpy_helper.from_array(array, name))
        for port in interface.inputs:
            if port.is_optional and not items[port.name]:
                self._add("Optional", [], [port.name])
            elif port.is_sequence:
                self._add("SequenceConstruct", items[port.name], [port.name], dtype=_element(port))
        graph.ClearField("output")
        names = [name for port in interface.outputs for name in self._as_tensors(port)]
        graph.output.extend(map(helper.make_empty_tensor_value_info, names))
        return self._loaded

    def check(self, case: Case, interface: Interface) -> None:
        import_source(self.of_case(case, interface))

    def _outputs(self) -> Iterator[NodeArg]:
        """As in ONNX Runtime, inference adds to what the model declares."""
        graph = self._graph
        declared = [_port(value) for value in graph.output]
        names = {dim.dim_param for dim in _dims_of([*graph.input, *graph.value_info])}
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = onnx.shape_inference.infer_shapes(self._model, data_prop=True).graph
        for stated, found in zip(declared, map(_port, graph.output), strict=True):
            dims = found.dims and [
                d if isinstance(d, int) or d in names else None for d in found.dims
            ]
            yield found._replace(dims=_merged(stated.dims, dims))

    def _as_tensors(self, port: NodeArg) -> list[str]:
        """Adds what computes the tensors that `containers.unpack` reads, and gives their names."""
        if not (port.is_optional or port.is_sequence):
            return [port.name]
        if not any(function.domain == containers.DOMAIN for function in self._model.functions):
            self._model.functions.extend(map(onnx.parser.parse_function, containers.FUNCTIONS))
        parts = ("empty", "no items", "is there", "contents", "elements", "sizes")
        empty, no_items, is_there, contents, *joined = (f"{port.name} ({part})" for part in parts)
        self._add("Constant", [], [empty], value=numpy_helper.from_array(np.empty(0, port.dtype)))
        if not port.is_optional:
            self._add("Join", [port.name, empty], joined, domain=containers.DOMAIN)
            return joined
        self._add("SequenceEmpty", [], [no_items], dtype=_element(port))
        given = [port.name, no_items if port.is_sequence else empty]
        self._add("Unwrap", given, [is_there, contents], domain=containers.DOMAIN)
        self._add("Join", [contents, empty], joined, domain=containers.DOMAIN)
        return [is_there, *(joined if port.is_sequence else [contents])]

    def _add(self, op: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        """The importer sorts the nodes, and leaves out those that no output needs."""
        self._graph.node.append(helper.make_node(op, inputs, outputs, **attributes))


def _initializers_of(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for inner in (inner for node in graph.node for inner in subgraphs(node)):
        yield from _initializers_of(inner)


def _element(port: NodeArg) -> int:
    return helper.np_dtype_to_tensor_dtype(port.dtype)


def _dims_of(values: Iterable[ValueInfoProto]) -> list[onnx.TensorShapeProto.Dimension]:
    return [dim for value in values for dim in value.type.tensor_type.shape.dim]


def _port(value: ValueInfoProto) -> NodeArg:
    type = (
        value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    )
    tensor, items = type.tensor_type, type.sequence_type.elem_type.tensor_type
    dims = list(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    dtype = numpy_dtype(tensor.elem_type or items.elem_type or TensorProto.FLOAT)
    return NodeArg(
        value.name, _spelled(value.type), [] if type.HasField("map_type") else dims, dtype.name
    )


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> Dimension:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param or None


def _spelled(type: TypeProto) -> str:
    def element(number: int) -> str:
        return str(TensorProto.DataType.Name(number)).lower()

    match type.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({element(type.tensor_type.elem_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({element(type.sparse_tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_spelled(type.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_spelled(type.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(type.map_type.key_type)},{_spelled(type.map_type.value_type)})"
    return ""


def _merged(stated: _Dims, found: _Dims) -> _Dims:
    """A number holds against a name, and a declared name against an inferred one."""
    if stated is None or found is None:
        return found if stated is None else stated

    def size(a: Dimension, b: Dimension) -> Dimension:
        if isinstance(a, int) and isinstance(b, int) and a != b:
            return None
        return b if isinstance(b, int) or a is None else a

    return list(map(size, stated, found)) if len(stated) == len(found) else None
