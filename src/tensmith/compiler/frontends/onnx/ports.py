"""A graph's inputs and outputs, as the tensors of an entry point."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import onnx

from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.onnx.registry import numpy_dtype
from tensmith.compiler.frontends.onnx.strings import Maps, Strings, constant_of, vocabulary
from tensmith.compiler.frontends.refusals import Refusals
from tensmith.formats.manifest import CODE_DTYPE, STRING_DTYPE

_NO_NAMES = ("", "?", "-1", "None")  # what exporters write for a dimension that has no name


def declared_inputs(
    graph: onnx.GraphProto, shapes: tb.ShapeOverrides | None, refusals: Refusals
) -> list[tb.Input]:
    """An input that has a default is that constant, unless `shapes` has its very name."""
    stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    constants = stored.difference(shapes or ())
    return [_input(value, graph, refusals) for value in graph.input if value.name not in constants]


def coded(spec: tb.Input) -> tb.Input:
    """As compiled code takes it."""
    is_coded = spec.dtype == STRING_DTYPE and spec.value is None
    return replace(spec, dtype=CODE_DTYPE) if is_coded else spec


def argument(spec: tb.Input, x: tb.Tensor, graph: onnx.GraphProto) -> tb.Tensor | Strings | Maps:
    """What the graph's nodes get for the argument `x`."""
    if spec.value is not None and spec.dtype == STRING_DTYPE:
        return constant_of(spec.value)
    if spec.dtype == STRING_DTYPE:
        return Strings(x, inputs=frozenset([spec.name]))
    return Maps(x, keys) if (keys := keys_of(spec.name, graph)) else x


def result(name: str, y: object, refusals: Refusals) -> Any:
    """The tensor that compiled code gives for an output."""
    if isinstance(y, Strings) and y.inputs:
        cause = (
            f"may hold any string of input {min(y.inputs)!r}, but only the model's own can leave it"
        )
        refusals.add("an output that passes strings on", name, f"output {name!r} {cause}")
    x = y.codes if isinstance(y, Strings) else y.values if isinstance(y, Maps) else y
    if not isinstance(x, tb.Tensor):
        sentence = f"output {name!r} is no tensor, which is not supported"
        refusals.add("an output that is no tensor", name, sentence)
    elif not dtypes.is_supported(x.dtype):
        _refuse_type("output", name, x.dtype, refusals)
    return x


def tables(x: object) -> dict[str, str]:
    """The attributes of an argument or a result that is no plain tensor, once all is built."""
    if isinstance(x, Strings):
        texts = x.texts.union(*(vocabulary().of_input[name] for name in x.inputs))
        return {tsm.STRINGS: json.dumps(vocabulary().table(texts))}
    return {tsm.KEYS: json.dumps(x.keys)} if isinstance(x, Maps) else {}


def keys_of(name: str, graph: onnx.GraphProto) -> tuple[int | str, ...]:
    """Of an input that is a dictionary: those that the graph reads."""

    def listed() -> Iterator[int | str]:
        for node in graph.node:
            if node.op_type == "DictVectorizer" and name in node.input:
                for attribute in node.attribute:
                    yield from attribute.ints
                    yield from (text.decode(errors="replace") for text in attribute.strings)

    is_map = any(x.name == name and x.type.HasField("map_type") for x in graph.input)
    return tuple(dict.fromkeys(listed())) if is_map else ()


def _input(value: onnx.ValueInfoProto, graph: onnx.GraphProto, refusals: Refusals) -> tb.Input:
    """Floats stand in for an input that is refused."""
    name, declared = value.name, value.type.tensor_type
    if element := value.type.map_type.value_type.tensor_type.elem_type:
        keys, dtype = keys_of(name, graph), numpy_dtype(element)
        if keys and dtypes.is_supported(dtype):
            return tb.Input(name, dtype, (1, len(keys)))
    if not value.type.HasField("tensor_type"):
        kind = (value.type.WhichOneof("value") or "untyped value").removesuffix("_type")
        sentence = f"input {name!r} is no tensor ({kind}), which is not supported"
        refusals.add(f"an input that is no tensor ({kind})", name, sentence)
        return tb.Input(name, dtypes.float32, ())
    dims = tuple(map(_dimension, declared.shape.dim)) if declared.HasField("shape") else None
    if dtypes.is_supported(dtype := numpy_dtype(declared.elem_type)) or dtype == STRING_DTYPE:
        return tb.Input(name, dtype, dims)
    _refuse_type("input", name, dtype, refusals)
    return tb.Input(name, dtypes.float32, dims or ())


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in _NO_NAMES else dim.dim_param


def _refuse_type(role: str, name: str, dtype: dtypes.DType, refusals: Refusals) -> None:
    what = f"the type {dtypes.name_of(dtype)}"
    refusals.add(f"an {role} of {what}", name, f"{role} {name!r}: {what} is not supported")
