"""Holds compiled code against the framework that its source came from."""

from pathlib import Path

from tensmith.compiler.frontends import formats, import_source
from tensmith.tools.verification.interpreted import Interpreted
from tensmith.tools.verification.source import Shapes, Source


def open_source(path: Path, shapes: Shapes | None, function: str | None) -> Source:
    """Each framework is imported only for its own files."""
    kind = formats.identify(path)
    if kind == "onnx":
        from tensmith.tools.verification.onnx import open_model

        return open_model(path, shapes)
    if kind == "tflite":
        from tensmith.tools.verification.tflite import open_file

        return open_file(path, shapes, function)
    if kind == "pt2":
        from tensmith.tools.verification.torch import open_program

        return open_program(path, shapes)
    return Interpreted(import_source(path, shapes=shapes), function)
