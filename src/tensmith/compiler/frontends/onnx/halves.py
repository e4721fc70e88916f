"""Chains of f16 ops, which ONNX Runtime's CPU provider computes in f32.

It has few f16 kernels. So it widens a node's inputs and narrows its results, and then drops each
narrowing that is only widened again. Models rely on that: a spelled-out norm squares numbers whose
squares no f16 holds. Here an f16 result keeps its f32 original for the next op, and the rounded
copy is computed only if something reads it.
"""

from collections.abc import Callable, Sequence, Set
from typing import Any

from onnx import NodeProto

from tensmith.compiler.dialects.quantized import DequantizeOp
from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.frontends.builder.dtypes import DType, float16, float32

# These only move or pick elements, so they go on in f32 if an input is in f32 already.
_MOVERS = {
    *("CenterCropPad", "Compress", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten"),
    *("Gather", "GatherElements", "GatherND", "Identity", "Pad", "Reshape", "ReverseSequence"),
    *("Scatter", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth", "Split", "Squeeze"),
    *("TensorScatter", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where", "Clip"),
}
# The type matters to these, or they hand their input on to code that expects it.
_AS_DECLARED = {
    *("Bernoulli", "BitCast", "Cast", "CastLike", "EyeLike", "IsInf", "Multinomial", "Optional"),
    *("OptionalGetElement", "OptionalHasElement", "QuantizeLinear", "RandomNormalLike"),
    *("RandomUniformLike", "RotaryEmbedding", "Scan", "SequenceConstruct", "Shape", "Size"),
    "SplitToSequence",
}
_WITH_CACHES = {"Attention", "GroupQueryAttention", "MultiHeadAttention"}
# A product reads an f16 factor as it is. Widening weights would double them in the file.
_PRODUCTS = {"Einsum", "FusedGemm", "FusedMatMul", "Gemm", "MatMul"}
_WEIGHTS = {
    **dict.fromkeys(("Attention", "Conv", "ConvTranspose", "DeformConv", "FusedConv"), (1,)),
    **dict.fromkeys(("GRU", "LSTM", "MatMulBnb4", "RNN"), (1, 2)),
    "MatMulNBits": (2, 3),
}
# For each output, the input whose type it has. For other ops, that is the first.
_TYPED_LIKE: dict[str, tuple[int | None, ...]] = {
    "BatchNormalization": (0, 3, 4),
    "LayerNormalization": (1, None, None),
    "RMSNormalization": (1,),
    "SimplifiedLayerNormalization": (1,),
    "SkipLayerNormalization": (0, None, None, 0),
    "Where": (1,),
}


class _Unrounded(Tensor):
    """An f16 tensor with the f32 one that it was rounded from, which a cast takes instead."""

    __slots__ = ("wide",)

    def __init__(self, wide: Tensor) -> None:
        super().__init__(wide.astype(float16).source, wide.shape, float16)
        self.wide = wide

    def astype(self, dtype: DType) -> Tensor:
        return self if dtype == float16 else self.wide.astype(dtype)


def leaving(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> set[str]:
    """The values that are moved to an output. They stay in f16, so that a cache grows in place."""
    names = set(outputs)
    for node in reversed(nodes):
        if node.op_type in _MOVERS and not names.isdisjoint(node.output):
            names.update(node.input)
    return names - {""}


def apply_in_f32(
    node: NodeProto,
    inputs: list[Any],
    leaving: Set[str],
    apply: Callable[[list[Any]], Sequence[Any]],
) -> Sequence[Any]:
    """The node's results, in their declared types. `apply` is its rule."""
    if not any(map(_is_half, inputs)) or not _computes_in_f32(node, inputs, leaving):
        return apply(inputs)
    kept = _kept_narrow(node, inputs)
    widened = [x.widened() if _is_half(x) and n not in kept else x for n, x in enumerate(inputs)]
    results = list(apply(widened))
    likes = _TYPED_LIKE.get(node.op_type, [0] * len(results))
    for n, (y, like) in enumerate(zip(results, likes, strict=False)):
        is_wide = isinstance(y, Tensor) and y.dtype == float32
        if is_wide and like is not None and _is_half(inputs[like]):
            results[n] = _Unrounded(y)
    return results


def _is_half(x: object) -> bool:
    return isinstance(x, Tensor) and x.dtype == float16


def _computes_in_f32(node: NodeProto, inputs: Sequence[Any], leaving: Set[str]) -> bool:
    op = node.op_type
    if op in _MOVERS:
        return leaving.isdisjoint(node.output) and any(isinstance(x, _Unrounded) for x in inputs)
    if op in _AS_DECLARED or (op in _WITH_CACHES and any(node.output[1:])):
        return False
    takes_codes = op in ("Conv", "Gemm", "MatMul") and all(
        x.known is None and isinstance(x.value.op, DequantizeOp) for x in inputs[:2]
    )
    return _is_half(inputs[0]) and not takes_codes


def _kept_narrow(node: NodeProto, inputs: Sequence[Any]) -> Sequence[int]:
    if node.op_type not in _PRODUCTS:
        is_standard_attention = node.op_type == "Attention" and not node.domain
        return () if is_standard_attention else _WEIGHTS.get(node.op_type, ())
    factors = range(len(inputs) if node.op_type == "Einsum" else 2)
    narrow = [n for n in factors if not isinstance(inputs[n], _Unrounded)]
    if len(narrow) == len(factors):  # One has to be wide, for the result to be.
        narrow.remove(next((n for n in narrow if inputs[n].constant is None), 0))
    return narrow
