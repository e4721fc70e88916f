"""The rules, by kind of op. Importing a module registers its rules."""

from tensmith.compiler.frontends.onnx.rules import (  # noqa: F401
    attention,
    classical,
    control,
    detection,
    elementwise,
    indexing,
    microsoft_attention,
    microsoft_fused,
    microsoft_quantized,
    normalization,
    numerics,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    trees,
    windows,
)
