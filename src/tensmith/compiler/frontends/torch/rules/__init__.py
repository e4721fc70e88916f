"""Importing this package fills the table of rules."""

from tensmith.compiler.frontends.torch.rules import (
    control,
    creation,
    elementwise,
    gradients,
    indexing,
    layers,
    numbers,
    recurrent,
    reductions,
    resizing,
    searching,
    shapes,
    windows,
)

__all__ = [
    "control",
    "creation",
    "elementwise",
    "gradients",
    "indexing",
    "layers",
    "numbers",
    "recurrent",
    "reductions",
    "resizing",
    "searching",
    "shapes",
    "windows",
]
