"""Stores the weights of matmuls and convolutions in fewer bits. Kernels decode them as they go."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor
from tensmith.compiler.dialects.quantized import BlockFormat, DequantizeOp
from tensmith.compiler.ir import Builder, DenseElements, Operation, Pass, Type, Value, types
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.precision import codes, rounding
from tensmith.compiler.precision.rounding import Floats, Rounded
from tensmith.compiler.rewriting import permuting
from tensmith.compiler.simplify.tying import TieWeights
from tensmith.errors import CompileError

FORMATS = ("f16", "bf16", "int8", "int4")

Fitted: TypeAlias = Mapping[str, Rounded]
"""Matrices that samples have helped to round, by their `fingerprint`."""

# A tied embedding is a model's input and its output, and no later layer averages out its error.
_BITS_OF_A_TABLE = 6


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
        for weights in find_weights(module, shapes):
            if self.format == "int8":
                weights.store(rounding.in_bytes(weights.matrix()), shapes)
            elif self.format == "int4":
                bits = _BITS_OF_A_TABLE if _is_table(weights.constant) else 4
                weights.store(rounding.with_offsets(weights.matrix(), bits), shapes)
            elif str(weights.constant.shaped.element) != self.format:
                weights.narrow(types.f16 if self.format == "f16" else types.bf16, shapes)
        erase_dead_ops(module)


def store_fitted(module: Operation, fitted: Fitted) -> None:
    """The simplified module then holds those of its weights as a quantised model would."""
    TieWeights().run(module)
    shapes = Shapes(module)
    for weights in find_weights(module, shapes):
        if rounded := fitted.get(fingerprint(weights.matrix())):
            weights.store(rounded, shapes)
    erase_dead_ops(module)


@dataclass(frozen=True)
class Weights:
    """A constant of floats, and its axis along which groups share a scale."""

    constant: Value
    axis: int
    products: list[tuple[Contraction, int]]
    """Those that sum along that axis, each with the loop that does."""

    @property
    def array(self) -> NDArray[Any]:
        elements = arith.constant_elements(self.constant)
        assert elements is not None
        return elements.array

    def matrix(self) -> Floats:
        """As `[step, column]`."""
        moved = np.moveaxis(self.array, self.axis, 0)
        return self._finite(np.ascontiguousarray(moved, np.float32).reshape(len(moved), -1))

    def narrow(self, element: Type, shapes: Shapes) -> None:
        with np.errstate(over="ignore"):
            narrow = self._finite(self.array.astype(types.dtype_of(element)))
        self._decode_from([narrow], BlockFormat(bits=16, scales=False), shapes)

    def store(self, rounded: Rounded, shapes: Shapes) -> None:
        offsets = [] if rounded.offsets is None else [rounded.offsets.view(np.int8)]
        format = BlockFormat(rounded.bits, not offsets, 0, rounded.group, offsets=bool(offsets))
        others = np.delete(self.constant.shaped.shape, self.axis)
        parts = [
            np.moveaxis(matrix.reshape(len(matrix), *others), 0, self.axis)
            for matrix in (codes.packed(rounded.codes, format), rounded.scales, *offsets)
        ]
        self._decode_from(parts, replace(format, axis=self.axis), shapes)

    def _decode_from(self, parts: list[NDArray[Any]], format: BlockFormat, shapes: Shapes) -> None:
        assert self.constant.op is not None
        builder = Builder.after(self.constant.op)
        builder.location = self.products[0][0].op.location
        inputs = [builder.emit(arith.ConstantOp(DenseElements(part))) for part in parts]
        output = permuting.empty(builder, shapes, self.constant.shaped.shape, self.constant)
        self.constant.replace_with(builder.emit(DequantizeOp(inputs, output, format)))

    def _finite(self, array: NDArray[Any]) -> NDArray[Any]:
        if not np.isfinite(array).all():
            layer = self.products[0][0].op.location
            raise CompileError(f"{layer}: its weights are not finite, or too large for fewer bits")
        return array


def fingerprint(matrix: Floats) -> str:
    return f"{len(matrix)} {xxh3_128_hexdigest(matrix.data)}"


def find_weights(root: Operation, shapes: Shapes) -> list[Weights]:
    found: dict[Value, Weights] = {}
    for op in root.find(linalg.GenericOp):
        if (c := match_contraction(op, shapes)) and (weights := _float_weights(c, shapes)):
            first = found.setdefault(weights.constant, weights)
            if first is not weights and first.axis == weights.axis:
                first.products.extend(weights.products)
    return list(found.values())


def _float_weights(c: Contraction, shapes: Shapes) -> Weights | None:
    """The constant behind the right operand, with its longest axis that is summed over."""
    point = access.counters("loop", c.extents)
    kept = access.locate(Element(c.right.value, c.op.maps[c.right.index](point)), shapes)
    elements = arith.constant_elements(kept.tensor)
    steps = [point[loop] for loop in c.depth if point[loop] != 0]
    axes = [axis for axis, index in enumerate(kept.position) if index in steps]
    if elements is None or elements.is_splat or not axes or not elements.array.size:
        return None
    if not isinstance(elements.type.element, types.FloatType) or elements.type.element == types.f64:
        return None
    axis = max(axes, key=elements.type.shape.__getitem__)
    return Weights(kept.tensor, axis, [(c, point.index(kept.position[axis]))])


def _is_table(value: Value) -> bool:
    """Whether a gather reads it."""
    return any(
        isinstance(user, tensor.ExtractOp) or (access.is_view(user) and _is_table(user.result))
        for user in value.users
    )
