"""Importing this package fills the table of rules."""

from tensmith.compiler.frontends.torch.rules import (
    control,
    creation,
    elementwise,
    indexing,
    layers,
    numbers,
    reductions,
    shapes,
    windows,
)

__all__ = [
    "control",
    "creation",
    "elementwise",
    "indexing",
    "layers",
    "numbers",
    "reductions",
    "shapes",
    "windows",
]
