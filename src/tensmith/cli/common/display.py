"""Figures and tables as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.formats.manifest import describe_tensor


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} bytes"


def describe_arrays(arrays: Mapping[str, np.ndarray[Any, Any]]) -> str:
    return ", ".join(f"{name}: {describe_tensor(x.dtype, x.shape)}" for name, x in arrays.items())


def describe_device(name: str, threads: int | None) -> str:
    return f"{name}, threads: {threads}" if threads else name


def printable(text: str) -> str:
    """Names come from the model, and must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[str]], numeric_columns: int) -> str:
    """The first columns are aligned to the right, and the others to the left."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if column < numeric_columns else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )
