"""The NumPy-like language that every frontend is written in. It emits the core ops.

    from tensmith.compiler.frontends import builder as tb

    def model(x: tb.Tensor) -> list[tuple[str, tb.Tensor]]:
        return [("y", tb.relu(x @ tb.constant(weights)))]

    function = tb.entry_point("main", [tb.Input("x", dtypes.float32, ("batch", 4))], model)

Sizes are `Index` expressions, and `sizes` compares them. Types are never promoted. A misfit is a
`CompileError`, or a check at run time where the sizes are not known yet.
"""

# ruff: noqa: I001, RUF022
# fmt: off
from tensmith.compiler.frontends.builder.arithmetic import (
    absolute, acos, acosh, add, asin, asinh, astype, atan, atan2, atanh, bitcast, bitwise_and,
    bitwise_or, bitwise_xor, cbrt, ceil, clip, copysign, cos, cosh, divide, equal, erf, erfc, exp,
    exp2, expm1, floor, floor_divide, fmod, greater, greater_equal, invert, isnan, less,
    less_equal, log, log1p, log2, log10, maximum, minimum, multiply, negative, not_equal, power,
    remainder, round_even, rsqrt, shift_left, shift_right, sign, sin, sinh, sqrt, subtract, tan,
    tanh, trunc, where,
)
from tensmith.compiler.frontends.builder.broadcasting import (
    broadcast_shapes, broadcast_to, elementwise, splat,
)
from tensmith.compiler.frontends.builder.contractions import contract, einsum, linear, matmul
from tensmith.compiler.frontends.builder.control import cond, loop
from tensmith.compiler.frontends.builder.entry import (
    Input, ShapeOverrides, entry_point, with_shapes,
)
from tensmith.compiler.frontends.builder.graph import layer
from tensmith.compiler.frontends.builder.indexing import (
    argwhere, flatnonzero, gather_nd, nonzero, one_hot, scatter, scatter_along_axis, scatter_nd,
    take, take_along_axis, triangle,
)
from tensmith.compiler.frontends.builder.nests import (
    Position, accumulate, accumulate_many, compute, compute_many, convert, element_at, empty,
    filled, literal, scalar,
)
from tensmith.compiler.frontends.builder.nn import (
    attention, dequantize, elu, gelu, gelu_tanh, hard_sigmoid, leaky_relu, log_softmax, logsumexp,
    merge_heads, mish, per_channel, relu, repeat_heads, rms_normalize, rotate, sigmoid, silu,
    softmax, softplus, split_heads, standardize,
)
from tensmith.compiler.frontends.builder.scans import cumsum, cumulative
from tensmith.compiler.frontends.builder.sorting import argsort, ranking, top_k
from tensmith.compiler.frontends.builder.recurrent import recur, row
from tensmith.compiler.frontends.builder.reductions import (
    argmax, argmin, max, mean, min, prod, reduce, sum,
)
from tensmith.compiler.frontends.builder.sampling import (
    Filter, LINEAR, cubic, grid_sample, resample, resample_nearest, upsample,
    whole_factor,
)
from tensmith.compiler.frontends.builder.shaping import (
    arange, concatenate, diagonal, expand_dims, flatten, full, iota, matrix_transpose, moveaxis,
    regroup, repeat, reshape, squeeze, stack, tile, transpose, unflatten,
)
from tensmith.compiler.frontends.builder.slicing import (
    dilate, extract_slice, flip, insert_slice, narrow, pad, pad_with_own, split, split_evenly,
    subscript,
)
from tensmith.compiler.frontends.builder.tensor import (
    Operand, Shape, Tensor, constant, from_known, replaced,
)
from tensmith.compiler.frontends.builder.windows import (
    Slide, Window, average_pool, ceiled, conv, conv_transpose, max_pool, max_pool_positions,
    patches, reduce_window, sum_patches, sum_pool,
)

__all__ = [
    "Filter", "Input", "LINEAR", "Operand", "Position", "Shape", "ShapeOverrides", "Slide",
    "Tensor", "Window", "absolute", "accumulate", "accumulate_many", "acos", "acosh", "add",
    "arange", "argmax", "argmin", "argsort", "argwhere", "asin", "asinh", "astype", "atan", "atan2",
    "atanh", "attention", "average_pool", "bitcast", "bitwise_and", "bitwise_or", "bitwise_xor",
    "broadcast_shapes", "broadcast_to", "cbrt", "ceil", "ceiled", "clip", "compute", "compute_many",
    "concatenate", "cond", "constant", "contract", "conv", "conv_transpose", "convert", "copysign",
    "cos", "cosh", "cubic", "cumsum", "cumulative", "dequantize", "diagonal", "dilate", "divide",
    "einsum", "element_at", "elementwise", "elu", "empty", "entry_point", "equal", "erf", "erfc",
    "exp", "exp2", "expand_dims", "expm1", "extract_slice", "filled", "flatnonzero", "flatten",
    "flip", "floor", "floor_divide", "fmod", "from_known", "full", "gather_nd", "gelu", "gelu_tanh",
    "greater", "greater_equal", "grid_sample", "hard_sigmoid", "insert_slice", "invert", "iota",
    "isnan", "layer", "leaky_relu", "less", "less_equal", "linear", "literal", "log", "log10",
    "log1p", "log2", "log_softmax", "logsumexp", "loop", "matmul", "matrix_transpose", "max",
    "max_pool", "max_pool_positions", "maximum", "mean", "merge_heads", "min", "minimum", "mish",
    "moveaxis", "multiply", "narrow", "negative", "nonzero", "not_equal", "one_hot", "pad",
    "pad_with_own", "patches", "per_channel", "power", "prod", "ranking", "recur", "reduce",
    "reduce_window", "regroup", "relu", "remainder", "repeat", "repeat_heads", "replaced",
    "resample", "resample_nearest", "reshape", "rms_normalize", "rotate", "round_even", "row",
    "rsqrt", "scalar", "scatter", "scatter_along_axis", "scatter_nd", "shift_left", "shift_right",
    "sigmoid", "sign", "silu", "sin", "sinh", "softmax", "softplus", "splat", "split",
    "split_evenly", "split_heads", "sqrt", "squeeze", "stack", "standardize", "subscript",
    "subtract", "sum", "sum_patches", "sum_pool", "take", "take_along_axis", "tan", "tanh", "tile",
    "top_k", "transpose", "triangle", "trunc", "unflatten", "upsample", "where", "whole_factor",
    "with_shapes",
]
