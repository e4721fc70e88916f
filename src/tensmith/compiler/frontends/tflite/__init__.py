"""The TFLite frontend."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tensmith.compiler.dialects import func
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes, noise
from tensmith.compiler.frontends.tflite import files, rules
from tensmith.compiler.frontends.tflite.importer import Importer
from tensmith.compiler.frontends.tflite.model import Model, Signature, Slot
from tensmith.errors import CompileError
from tensmith.formats import patterns

__all__ = ["import_loaded", "import_model", "rules"]


def import_model(
    source: Path | bytes, shapes: tb.ShapeOverrides | None = None, has_siblings: bool = False
) -> ModuleOp:
    return import_loaded(files.load(source), shapes, has_siblings)


def import_loaded(
    model: Model, shapes: tb.ShapeOverrides | None, has_siblings: bool = False
) -> ModuleOp:
    importer = Importer(model)
    importer.check_support()
    with importer.refusals.raised_together():
        functions = [
            _entry_point(importer, each, _inputs(importer, each, shapes or {}))
            for each in model.signatures
        ]
    for variable in importer.variables.globals.values():
        variable.is_shared = has_siblings
    module = noise.module_of(*importer.variables.globals.values(), *functions)
    module.metadata = tuple(dict(_metadata(model)).items())
    return module


def _entry_point(importer: Importer, signature: Signature, inputs: list[tb.Input]) -> func.FuncOp:
    if not signature.outputs:
        raise CompileError(f"the signature {signature.name!r} has no outputs")
    for name, slot in signature.outputs:
        _dtype(importer, "output", name, slot)

    def body(*arguments: tb.Tensor) -> list[tuple[str, tb.Tensor]]:
        results = importer.run(signature.subgraph, arguments)
        return [(name, y) for (name, _), y in zip(signature.outputs, results, strict=True)]

    return tb.entry_point(signature.name, inputs, body)


def _inputs(importer: Importer, signature: Signature, shapes: tb.ShapeOverrides) -> list[tb.Input]:
    """Signatures may use one name for inputs of different types and shapes."""
    own = [
        tb.Input(name, _dtype(importer, "input", name, x), x.dims) for name, x in signature.inputs
    ]
    names = {name for each in importer.model.signatures for name, _ in each.inputs}
    of_others = names.difference(spec.name for spec in own)
    given = patterns.expand(shapes, names)
    return tb.with_shapes(own, {name: given[name] for name in given if name not in of_others})


def _dtype(importer: Importer, role: str, name: str, slot: Slot) -> dtypes.DType:
    """Floats stand in for a type that is refused."""
    if not slot.is_real:
        sentence = f"{role} {name!r}: the type {slot.type} is not supported"
        importer.refusals.add(f"an {role} of the type {slot.type}", name, sentence)
    return slot.real_dtype if slot.is_real else dtypes.float32


def _metadata(model: Model) -> Iterator[tuple[str, str]]:
    """What of the file's is text, and what a caller needs to quantise inputs and read outputs."""
    for key, data in model.metadata.items():
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := data.decode().rstrip("\0")):
                yield key, text
    for signature in model.signatures:
        prefix = f"{signature.name}." if len(model.signatures) > 1 else ""
        for name, slot in (*signature.inputs, *signature.outputs):
            if coded := slot.quantization:
                yield f"{prefix}{name}.scale", str(coded.scales.squeeze().tolist())
                yield f"{prefix}{name}.zero_point", str(coded.zeros.squeeze().tolist())
