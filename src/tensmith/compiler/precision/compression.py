"""Stores the weights of matmuls and convolutions in fewer bits. Kernels decode them as they go."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.dialects.quantized import BlockFormat, DequantizeOp
from tensmith.compiler.ir import Builder, DenseElements, Operation, Pass, Value, types
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.rewriting import permuting
from tensmith.errors import CompileError

FORMATS = ("f16", "bf16", "int8", "int4")

_GROUP = 32  # neighbouring terms of a sum that share a scale


@dataclass(frozen=True)
class CompressWeights(Pass, name="compress-weights"):
    format: str | None = "bf16"
    """None leaves them as they are."""

    def __post_init__(self) -> None:
        if self.format and self.format not in FORMATS:
            raise CompileError(
                f"weights must be one of {', '.join(FORMATS)}, but is {self.format!r}"
            )

    def run(self, module: Operation) -> None:
        if not self.format:
            return
        shapes = Shapes(module)
        for op in module.find(linalg.GenericOp):
            contraction = match_contraction(op, shapes)
            if contraction and (found := _float_weights(contraction, shapes)):
                constant, axis = found
                assert constant.op is not None
                uses = list(constant.uses)
                builder = Builder.after(constant.op)
                builder.location = op.location
                decoded = self._compressed(builder, constant, axis, shapes)
                for use in uses:
                    use.set(decoded)
        erase_dead_ops(module)

    def _compressed(self, builder: Builder, constant: Value, axis: int, shapes: Shapes) -> Value:
        elements = arith.constant_elements(constant)
        assert elements is not None
        array = elements.array
        if self.format in ("f16", "bf16"):
            format = BlockFormat(bits=16, scales=False)
            parts = [_narrowed(array, self.format, builder)]
        else:
            format = BlockFormat(bits=8 if self.format == "int8" else 4, axis=axis, group=_GROUP)
            codes, scales = _quantized(array, axis, format.bits)
            parts = [codes, scales if _are_tiny(scales) else _narrowed(scales, "f16", builder)]
        inputs = [builder.emit(arith.ConstantOp(DenseElements(part))) for part in parts]
        output = permuting.empty(builder, shapes, array.shape, constant)
        return builder.emit(DequantizeOp(inputs, output, format))


def _float_weights(contraction: Contraction, shapes: Shapes) -> tuple[Value, int] | None:
    """The constant behind the right operand, and its longest axis that is summed over."""
    use, point = contraction.right, access.counters("loop", contraction.extents)
    kept = access.locate(Element(use.value, contraction.op.maps[use.index](point)), shapes)
    elements = arith.constant_elements(kept.tensor)
    steps = [point[loop] for loop in contraction.depth if point[loop] != 0]
    axes = [axis for axis, index in enumerate(kept.position) if index in steps]
    if elements is None or elements.is_splat or not axes or not elements.array.size:
        return None
    if not isinstance(elements.type.element, types.FloatType) or elements.type.element == types.f64:
        return None
    return kept.tensor, max(axes, key=elements.type.shape.__getitem__)


def _narrowed(array: NDArray[Any], format: str, builder: Builder) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        narrow = array.astype(types.dtype_of(types.f16 if format == "f16" else types.bf16))
    if not np.isfinite(narrow).all():
        raise CompileError(
            f"{builder.location}: its weights are not finite, or too large for fewer bits"
        )
    return narrow


def _are_tiny(scales: NDArray[Any]) -> bool:
    """Such scales stay in f32. In f16 they would keep few bits, or be 0."""
    return bool(abs(scales).max() < np.finfo(np.float16).smallest_normal)


def _quantized(array: NDArray[Any], axis: int, bits: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Signed codes, and each group's scale. Codes of 4 bits go two to a byte, low half first."""
    terms = np.moveaxis(array, axis, -1)
    *others, depth = terms.shape
    groups = np.zeros((*others, -(-depth // _GROUP) * _GROUP), np.float32)
    groups[..., :depth] = terms
    groups = groups.reshape(*others, -1, _GROUP)
    # The term of largest magnitude gets the lowest code, which has no positive twin.
    lowest, high, low = -(1 << bits - 1), groups.max(-1), groups.min(-1)
    scales = np.where(high > -low, high, low) / lowest
    with np.errstate(all="ignore"):
        rounded = scales if _are_tiny(scales) else scales.astype(np.float16).astype(np.float32)
        groups /= np.where(rounded == 0, 1, rounded)[..., None]
        codes = np.rint(groups, out=groups).clip(lowest, -lowest - 1, out=groups).astype(np.int8)
    codes = codes.reshape(*others, -1)
    if bits == 4:
        codes = (codes[..., 0::2] & 15 | codes[..., 1::2] << 4)[..., : -(-depth // 2)]
    return np.moveaxis(codes[..., :depth], -1, axis), np.moveaxis(scales, -1, axis)
