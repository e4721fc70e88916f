"""Importing this package fills the table of rules."""

from tensmith.compiler.frontends.tflite.rules import (
    control,
    detection,
    elementwise,
    indexing,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
    spectra,
    windows,
)

__all__ = [
    "control",
    "detection",
    "elementwise",
    "indexing",
    "products",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
    "spectra",
    "windows",
]
