"""The rules, by kind of op. Importing a module registers its rules."""

from tensmith.compiler.frontends.onnx.rules import elementwise, indexing, layers, reductions, shapes

__all__ = ["elementwise", "indexing", "layers", "reductions", "shapes"]
