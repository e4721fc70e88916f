"""Importing this package fills the tables of rules."""

from tensmith.compiler.frontends.stablehlo.rules import (
    control,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
)

__all__ = ["control", "elementwise", "indexing", "products", "reductions", "shapes"]
