"""Sums of products: matrix multiplication and Einstein summation."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, nests, sizes
from tensmith.compiler.frontends.builder.broadcasting import broadcast_position
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.tensor import Tensor, common_dtype
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError

Labels = Sequence[Hashable]


def multiply_add(total: Scalar, *factors: Scalar) -> Scalar:
    """The body that the code generator knows as a contraction's."""
    return total + reduce(
        Scalar.__mul__, (nests.convert(x, nests.dtype_of(total)) for x in factors)
    )


def product_dtype(*factors: Tensor) -> DType:
    """The type that all have, except that f16 weights may meet f32."""
    is_mixed = {x.dtype for x in factors} == {dtypes.float16, dtypes.float32}
    return dtypes.float32 if is_mixed else common_dtype(*factors)


def contract(
    operands: Sequence[tuple[Tensor, Labels]], output: Labels, dtype: DType | None = None
) -> Tensor:
    """Multiplies tensors whose axes are labelled, and sums over the labels that `output` lacks.

    Axes that `output` has broadcast. With a `dtype`, the operands may have other types than that.
    """
    dtype = dtype or product_dtype(*(x for x, _ in operands))
    extents = _extents(operands, output)
    summed = [label for label in extents if label not in output]

    def factors(position: nests.Position) -> Iterator[Scalar]:
        loops = dict(zip((*output, *summed), position, strict=True))
        for x, labels in operands:
            whole, place = [extents[n] for n in labels], tuple(loops[n] for n in labels)
            yield x.at(*broadcast_position(x.shape, whole, place))

    shape = [extents[label] for label in output]
    if not summed:
        return nests.compute(
            shape, lambda i: reduce(Scalar.__mul__, (nests.convert(x, dtype) for x in factors(i)))
        )
    total = nests.accumulate(
        nests.filled(shape, 0, dtypes.widened(dtype)),
        [extents[label] for label in summed],
        lambda total, i, r: multiply_add(total, *factors(i + r)),
    )
    return total.astype(dtype)


def _extents(operands: Sequence[tuple[Tensor, Labels]], output: Labels) -> dict[Hashable, Index]:
    extents: dict[Hashable, Index] = {}
    for x, labels in operands:
        if len(labels) != x.rank:
            raise CompileError(f"expected a tensor of rank {len(labels)}, but got {x}")
        for label, size in zip(labels, x.shape, strict=True):
            if label in output:
                extents[label] = sizes.broadcast_size(extents.get(label, size), size)
            else:
                what = "the sizes that a product sums over"
                extents[label] = sizes.same_size(extents.get(label, size), size, what)
    return extents


def matmul(a: Tensor, b: Tensor, dtype: DType | None = None) -> Tensor:
    """As NumPy's: leading axes broadcast, and a vector counts as a row or a column."""
    if a.rank == 0 or b.rank == 0:
        raise CompileError(f"cannot multiply {a} and {b} as matrices")
    rows, columns = ["m"] * (a.rank > 1), ["n"] * (b.rank > 1)
    left = [*range(2 - a.rank, 0), *rows, "k"]
    right = [*range(2 - b.rank, 0), "k", *columns]
    output = [*range(2 - max(a.rank, b.rank), 0), *rows, *columns]
    return contract([(a, left), (b, right)], output, dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`"""
    leading = range(x.rank - 1)
    y = contract([(x, [*leading, "k"]), (weight, "nk")], [*leading, "n"])
    return y if bias is None else y + bias


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Contracts two operands at a time, from the left."""
    terms, output = _parse(equation, operands)
    labelled = list(zip(operands, terms, strict=True))
    labelled = [_without_broadcast_axes(x, labels, labelled, output) for x, labels in labelled]
    while len(labelled) > 2:
        first, second, *labelled = labelled
        needed = {*output, *(label for _, labels in labelled for label in labels)}
        kept = [label for label in dict.fromkeys((*first[1], *second[1])) if label in needed]
        labelled.insert(0, (contract([first, second], kept), kept))
    return contract(labelled, output)


def _without_broadcast_axes(
    x: Tensor, labels: Labels, operands: Sequence[tuple[Tensor, Labels]], output: Labels
) -> tuple[Tensor, Labels]:
    """Einstein summation lets an axis of size 1 broadcast even where it is summed over."""
    longer = {n for y, ns in operands for n, size in zip(ns, y.shape, strict=True) if size != 1}
    kept = [
        (size, label)
        for size, label in zip(x.shape, labels, strict=True)
        if size != 1 or label in output or label not in longer
    ]
    return x.reshape([size for size, _ in kept]), [label for _, label in kept]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    """Labels are letters, and negative numbers for the axes that an ellipsis stands for."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    wellformed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in (*texts, right))
    if not wellformed or len(texts) != len(operands):
        raise CompileError(f"{equation!r} is no equation for {len(operands)} operands")

    def labels(text: str, hidden: int) -> Labels:
        before, ellipsis, after = text.partition("...")
        return [*before, *range(-hidden if ellipsis else 0, 0), *after]

    terms = [labels(text, x.rank - len(text) + 3) for text, x in zip(texts, operands, strict=True)]
    if any(len(term) != x.rank for term, x in zip(terms, operands, strict=True)):
        raise CompileError(f"{equation!r} does not fit the operands {list(operands)}")
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        right = "..." + "".join(sorted(n for n in counts if isinstance(n, str) and counts[n] == 1))
    output = labels(right, sum(isinstance(label, int) for label in counts))
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise CompileError(f"the result of {equation!r} repeats a letter or has a new one")
    return terms, output
