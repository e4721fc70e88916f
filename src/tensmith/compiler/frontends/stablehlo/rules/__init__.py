"""Importing this package fills the tables of rules."""

from tensmith.compiler.frontends.stablehlo.rules import (
    complex,
    control,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
)

__all__ = ["complex", "control", "elementwise", "indexing", "products", "reductions", "shapes"]
