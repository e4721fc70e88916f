"""Importing this package fills the table of rules."""

from tensmith.compiler.frontends.torch.rules import (
    algebra,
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
    sampling,
    searching,
    shapes,
    spectra,
    windows,
)

__all__ = [
    "algebra",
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
    "sampling",
    "searching",
    "shapes",
    "spectra",
    "windows",
]
