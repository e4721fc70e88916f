"""The ONNX frontend."""

from pathlib import Path

import onnx

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import noise
from tensmith.compiler.frontends.onnx import files, ports, rules
from tensmith.compiler.frontends.onnx.importer import Importer
from tensmith.compiler.frontends.onnx.ports import declared_inputs
from tensmith.errors import CompileError

__all__ = ["declared_inputs", "import_loaded", "import_model", "rules"]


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
    tables: list[dict[str, str]] = []  # of the arguments, and then of the results

    def main(*arguments: tb.Tensor) -> list[tuple[str, tb.Tensor]]:
        pairs = zip(inputs, arguments, strict=True)
        given = {spec.name: ports.argument(spec, x, graph) for spec, x in pairs}
        results = importer.run(given)
        passed = [given[spec.name] for spec in inputs if spec.value is None]
        tables[:] = map(ports.tables, [*passed, *results])
        outputs = zip(graph.output, results, strict=True)
        return [(value.name, ports.result(value.name, y, refusals)) for value, y in outputs]

    with refusals.raised_together():
        inputs = tb.with_shapes(inputs, shapes)
        function = tb.entry_point("main", list(map(ports.coded, inputs)), main)
    for attributes, table in zip((*function.arg_attrs, *function.res_attrs), tables, strict=True):
        attributes.update(table)
    module = noise.module_of(function)
    if model.metadata_props:
        module.metadata = tuple((_text(p.key), _text(p.value)) for p in model.metadata_props)
    return module


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")
