"""The ONNX frontend."""

from pathlib import Path

import onnx

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes, noise
from tensmith.compiler.frontends.onnx import files, rules
from tensmith.compiler.frontends.onnx.importer import Importer
from tensmith.compiler.frontends.onnx.registry import numpy_dtype
from tensmith.errors import CompileError

__all__ = ["import_loaded", "import_model", "rules"]

_NO_NAMES = ("", "?", "-1", "None")  # what exporters write for a dimension that has no name


def import_model(
    source: Path | onnx.ModelProto, shapes: tb.ShapeOverrides | None = None
) -> ModuleOp:
    model, weights = files.load(source) if isinstance(source, Path) else (source, files.Weights())
    return import_loaded(model, weights, shapes)


def import_loaded(
    model: onnx.ModelProto, weights: files.Weights, shapes: tb.ShapeOverrides | None
) -> ModuleOp:
    graph = model.graph
    if not graph.output:
        raise CompileError("the model has no outputs")
    importer = Importer(model, weights)
    importer.check_support()
    stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    inputs = tb.with_shapes([_input(v) for v in graph.input if v.name not in stored], shapes)

    def main(*arguments: tb.Tensor) -> list[tuple[str, tb.Tensor]]:
        results = importer.run({spec.name: x for spec, x in zip(inputs, arguments, strict=True)})
        return [_output(v.name, x) for v, x in zip(graph.output, results, strict=True)]

    return noise.module_of(tb.entry_point("main", inputs, main))


def _input(value: onnx.ValueInfoProto) -> tb.Input:
    if not value.type.HasField("tensor_type"):
        kind = (value.type.WhichOneof("value") or "untyped value").removesuffix("_type")
        raise CompileError(f"input {value.name!r} is no tensor ({kind}), which is not supported")
    declared = value.type.tensor_type
    dims = tuple(map(_dimension, declared.shape.dim)) if declared.HasField("shape") else None
    return tb.Input(value.name, numpy_dtype(declared.elem_type), dims)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in _NO_NAMES else dim.dim_param


def _output(name: str, x: object) -> tuple[str, tb.Tensor]:
    if not isinstance(x, tb.Tensor):
        raise CompileError(f"output {name!r} is no tensor, which is not supported")
    if not dtypes.is_supported(x.dtype):
        raise CompileError(f"output {name!r}: the type {x.dtype} is not supported")
    return name, x
