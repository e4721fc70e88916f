"""From a model in any source format to a module of core ops."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import formats
from tensmith.compiler.frontends.pinning import Pinned
from tensmith.errors import CompileError

Kind = formats.Format | Literal["exported", "function"]
Shapes = Mapping[str, Sequence[int | str | None] | Pinned]

_CLASSES: tuple[tuple[str, str, Kind], ...] = (
    ("onnx", "ModelProto", "onnx"),
    (f"{__name__}.onnx.files", "Loaded", "onnx"),
    ("torch.nn", "Module", "pt2"),
    ("torch.export", "ExportedProgram", "pt2"),
    ("jax.export", "Exported", "exported"),
)


def import_source(
    source: object,
    example_inputs: Sequence[object] | None = None,
    shapes: Shapes | None = None,
    siblings: list[Any] | None = None,
) -> ModuleOp:
    """With `siblings`, other entry points will join this one, and may change its state.

    They all get the same list, in which a frontend keeps what it must compare between them.
    """
    if shapes is not None and not isinstance(shapes, Mapping):
        raise CompileError(f"shapes must map the names of inputs to shapes, but is {shapes!r}")
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    elif isinstance(source, bytearray | memoryview):
        source = bytes(source)
    kind = _kind_of(source)
    if isinstance(source, bytes) and kind in ("mlir", "pt2"):
        raise CompileError(f"a .{kind} file is compiled from its path, not from its bytes")
    if example_inputs is not None and kind not in ("pt2", "function"):
        raise CompileError("this model declares its own inputs; pin them with shapes= instead")
    return _run_frontend(kind, source, example_inputs, shapes, siblings)


def _run_frontend(
    kind: Kind, source: Any, example_inputs: object, shapes: Shapes | None, siblings: Any
) -> ModuleOp:
    """Each frontend is imported only for its own sources, since their libraries load slowly."""
    match kind:
        case "onnx":
            from tensmith.compiler.frontends import onnx

            return onnx.import_model(source, shapes)
        case "tflite":
            from tensmith.compiler.frontends import tflite

            return tflite.import_model(source, shapes, siblings is not None)
        case "pt2":
            from tensmith.compiler.frontends import torch

            return torch.import_model(source, example_inputs, shapes, siblings)
        case "function":
            from tensmith.compiler.frontends import jax

            return jax.import_function(source, example_inputs, shapes)
        case "exported":
            from tensmith.compiler.frontends import jax

            return jax.import_exported(source, shapes)
        case "mlir":
            from tensmith.compiler.frontends import mlir

            return mlir.import_file(source, shapes, siblings is not None)


def _kind_of(source: object) -> Kind:
    if isinstance(source, Path | bytes):
        return formats.identify(source)
    for library, name, kind in _CLASSES:
        if _is_instance(source, library, name):
            return kind
    if callable(source) and "jax" in sys.modules:
        return "function"
    if isinstance(source, Mapping):
        raise CompileError(
            "a state dict holds weights but no graph; load it into its torch.nn.Module, "
            "and compile that with example inputs"
        )
    raise CompileError(
        f"cannot compile a {type(source).__name__}: expected a path, a file's bytes, "
        "an onnx.ModelProto, a torch.nn.Module, a torch.export.ExportedProgram, a JAX function "
        "or a jax.export.Exported"
    )


def _is_instance(source: object, library: str, name: str) -> bool:
    return library in sys.modules and isinstance(source, getattr(sys.modules[library], name))
