"""The rules, by kind of op. Importing a module registers its rules."""

from tensmith.compiler.frontends.onnx.rules import (  # noqa: F401
    attention,
    control,
    detection,
    elementwise,
    indexing,
    layers,
    numerics,
    quantization,
    recurrent,
    reductions,
    resizing,
    shapes,
)
