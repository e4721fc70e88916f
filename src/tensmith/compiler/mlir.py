"""MLIR text in and out, with every dialect loaded."""

import codecs
import importlib
import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tensmith.compiler import dialects
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.ir import Diagnostic, Location
from tensmith.compiler.ir.passes import collector_paused
from tensmith.compiler.ir.text.parser import Parser
from tensmith.compiler.ir.text.printer import to_text
from tensmith.compiler.ir.verifier import verify
from tensmith.errors import CompileError

__all__ = [
    "SPLIT_MARKER",
    "decode",
    "parse",
    "read",
    "read_text",
    "split_cases",
    "to_text",
    "verify",
]

SPLIT_MARKER = "// -----"

_SPLIT = re.compile(rf"{SPLIT_MARKER}(?![-0])[^\n]*")
_BYTECODE_MAGIC = b"ML\xefR"
_BINARY_START = re.compile(rb"(?s).{0,3}[\x01-\x08]")  # as ONNX models and ZIP archives have


def parse(
    text: str,
    filename: str = "<text>",
    *,
    first_line: int = 1,
    allow_unregistered: bool = False,
    allow_elided: bool = False,
) -> ModuleOp:
    """Returns a verified module, or raises a `Diagnostic` that shows the line at fault.

    A constant whose data was elided cannot be computed with, and is refused unless allowed.
    """
    _load_dialects()
    text = text.removeprefix("\ufeff")
    try:
        parser = Parser(text, filename, first_line, allow_elided, allow_unregistered)
        with collector_paused():
            ops = parser.top_level()
        if len(ops) == 1 and isinstance(ops[0], ModuleOp):
            module = ops[0]
        else:
            module = ModuleOp()
            module.location = Location(None, filename, first_line, 1)
            for op in ops:
                module.body.insert(op)
        verify(module)
        for op, location in parser.stated_locations().items():
            op.location = location
    except Diagnostic as diagnostic:
        diagnostic.quote(text, filename, first_line)
        raise
    return module


def read(path: str | Path, allow_unregistered: bool = False) -> ModuleOp:
    return parse(read_text(path), str(path), allow_unregistered=allow_unregistered)


def read_text(path: str | Path) -> str:
    try:
        return decode(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def decode(data: bytes, filename: str) -> str:
    """UTF-8, or UTF-16 with its byte-order mark, and any kind of line ending."""
    if data.startswith(_BYTECODE_MAGIC):
        raise CompileError(f"{filename} is MLIR bytecode; only the textual form can be read")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not wide and _BINARY_START.match(data):
        raise CompileError(f"{filename} is a binary file, not MLIR text")
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def split_cases(text: str) -> Iterator[tuple[int, str]]:
    """The pieces between `// -----` marks, each with the number of its first line."""
    line = 1
    for case in _SPLIT.split(text):
        yield line, case
        line += case.count("\n")


@cache
def _load_dialects() -> None:
    for module in pkgutil.walk_packages(dialects.__path__, f"{dialects.__name__}."):
        importlib.import_module(module.name)
