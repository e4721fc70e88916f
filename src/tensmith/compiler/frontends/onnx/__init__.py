"""The ONNX frontend."""

from pathlib import Path

import onnx

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes, noise
from tensmith.compiler.frontends.onnx import files, rules
from tensmith.compiler.frontends.onnx.importer import Importer
from tensmith.compiler.frontends.onnx.registry import numpy_dtype
from tensmith.compiler.frontends.refusals import Refusals
from tensmith.errors import CompileError

__all__ = ["declared_inputs", "import_loaded", "import_model", "rules"]

_NO_NAMES = ("", "?", "-1", "None")  # what exporters write for a dimension that has no name


def import_model(
    source: Path | bytes | files.Loaded | onnx.ModelProto, shapes: tb.ShapeOverrides | None = None
) -> ModuleOp:
    if isinstance(source, onnx.ModelProto):
        return import_loaded(source, files.Weights(), shapes)
    model, weights = source if isinstance(source, files.Loaded) else files.load(source)
    return import_loaded(model, weights, shapes)


def import_loaded(
    model: onnx.ModelProto, weights: files.Weights, shapes: tb.ShapeOverrides | None
) -> ModuleOp:
    graph = model.graph
    if not graph.output:
        raise CompileError("the model has no outputs")
    importer = Importer(model, weights)
    importer.check_support()
    refusals = importer.refusals
    inputs = declared_inputs(graph, shapes, refusals)

    def main(*arguments: tb.Tensor) -> list[tuple[str, tb.Tensor]]:
        results = importer.run({spec.name: x for spec, x in zip(inputs, arguments, strict=True)})
        outputs = [(value.name, x) for value, x in zip(graph.output, results, strict=True)]
        for name, x in outputs:
            _check_output(name, x, refusals)
        return outputs

    with refusals.raised_together():
        function = tb.entry_point("main", tb.with_shapes(inputs, shapes), main)
    module = noise.module_of(function)
    if model.metadata_props:
        module.metadata = tuple((_text(p.key), _text(p.value)) for p in model.metadata_props)
    return module


def declared_inputs(
    graph: onnx.GraphProto, shapes: tb.ShapeOverrides | None, refusals: Refusals
) -> list[tb.Input]:
    """An input that has a default is that constant, unless `shapes` has its very name."""
    stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    constants = stored.difference(shapes or ())
    return [_input(value, refusals) for value in graph.input if value.name not in constants]


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _input(value: onnx.ValueInfoProto, refusals: Refusals) -> tb.Input:
    """Floats stand in for an input that is refused."""
    name, declared = value.name, value.type.tensor_type
    if not value.type.HasField("tensor_type"):
        kind = (value.type.WhichOneof("value") or "untyped value").removesuffix("_type")
        sentence = f"input {name!r} is no tensor ({kind}), which is not supported"
        refusals.add(f"an input that is no tensor ({kind})", name, sentence)
        return tb.Input(name, dtypes.float32, ())
    dims = tuple(map(_dimension, declared.shape.dim)) if declared.HasField("shape") else None
    if dtypes.is_supported(dtype := numpy_dtype(declared.elem_type)):
        return tb.Input(name, dtype, dims)
    _refuse_type("input", name, dtype, refusals)
    return tb.Input(name, dtypes.float32, dims or ())


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in _NO_NAMES else dim.dim_param


def _check_output(name: str, x: object, refusals: Refusals) -> None:
    if not isinstance(x, tb.Tensor):
        sentence = f"output {name!r} is no tensor, which is not supported"
        refusals.add("an output that is no tensor", name, sentence)
    elif not dtypes.is_supported(x.dtype):
        _refuse_type("output", name, x.dtype, refusals)


def _refuse_type(role: str, name: str, dtype: dtypes.DType, refusals: Refusals) -> None:
    what = f"the type {dtypes.name_of(dtype)}"
    refusals.add(f"an {role} of {what}", name, f"{role} {name!r}: {what} is not supported")
