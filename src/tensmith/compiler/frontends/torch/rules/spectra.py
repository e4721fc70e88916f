"""Fourier transforms, and the ops on complex tensors that models use around them."""

import math
from collections.abc import Sequence
from functools import partial
from operator import add
from typing import Any

from torch import fx
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.fourier import fourier_along
from tensmith.compiler.frontends.builder.procedures import Point
from tensmith.compiler.frontends.rule_tables import Rule
from tensmith.compiler.frontends.torch.promotion import cast
from tensmith.compiler.frontends.torch.registry import (
    RULES,
    applied,
    complex_rule,
    rule,
    rule_for,
)
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError

_LINEAR = """alias cat.default clone _to_copy to type_as contiguous detach lift_fresh_copy copy
    resolve_conj view.default _unsafe_view reshape view_as reshape_as flatten.using_ints
    unflatten.int squeeze.dim squeeze.dims unsqueeze permute transpose.int t expand expand_as repeat
    stack flip roll slice.Tensor select.int slice_scatter select_scatter split split_with_sizes
    chunk unbind index.Tensor index_put index_select gather zeros zeros_like new_zeros empty
    empty_like neg sum mean cumsum"""
_WINDOWS = {"hamming_window": (0.54, 0.46), "blackman_window": (0.42, 0.5, 0.08)}


def _parts(x: Any, dtype: DType) -> tuple[Tensor, Tensor]:
    if isinstance(x, Complex | complex):
        return cast(x.real, dtype), cast(x.imag, dtype)
    real = cast(x, dtype)
    return real, tb.full(real.shape, 0, dtype)


@complex_rule(*_LINEAR.split())
def on_each_part(*args: Any, node: fx.Node, **kwargs: Any) -> Any:
    """What only moves or adds elements does so to the real parts and to the imaginary ones."""

    def part(n: int, x: Any) -> Any:
        if isinstance(x, Complex):
            return (x.real, x.imag)[n]
        is_data = isinstance(x, Tensor) and not takes_indices
        return tb.full(x.shape, 0, x.dtype) if is_data and n else x

    takes_indices = any(op in str(node.target) for op in ("index", "gather"))
    own = rule_for(node.target)
    assert own is not None
    real, imag = (
        applied(own, node, pytree.tree_map(partial(part, n), args), kwargs) for n in range(2)
    )
    return Complex(real, imag) if isinstance(real, Tensor) else [*map(Complex, real, imag)]


rule("_neg_view")(tb.negative)
complex_rule("view_as_complex")(Complex.of_pairs)
complex_rule("view_as_real")(Complex.pairs)
complex_rule("real")(lambda z: z.real)
complex_rule("imag")(lambda z: z.imag)
complex_rule("_conj", "_conj_physical", "conj_physical")(Complex.conjugate)
complex_rule("angle")(Complex.angle)
complex_rule("abs")(Complex.magnitude)
complex_rule("sym_size.int")(lambda z, axis: z.real.shape[axis])
complex_rule("_assert_tensor_metadata")(lambda *_, **__: None)


@rule("complex")  # which keeps PyTorch from decomposing it
@complex_rule("complex")
def from_parts(real: Tensor, imag: Tensor) -> Complex:
    shape = tb.broadcast_shapes(real.shape, imag.shape)
    return Complex(tb.broadcast_to(real, shape), tb.broadcast_to(imag, shape))


rule("polar")(Complex.polar)
complex_rule("polar")(Complex.polar)
complex_rule("sgn")(Complex.sign)
for _name in ("exp", "expm1", "log", "log1p", "sqrt", "reciprocal", "sin", "cos", "tan", "tanh"):
    complex_rule(_name)(getattr(Complex, _name))


@complex_rule("full.default")
def full(shape: Sequence[Index], value: Any, *, dtype: DType) -> Complex:
    return Complex(*(tb.broadcast_to(part, shape) for part in _parts(value, dtype)))


@complex_rule("pad")
def pad(z: Complex, widths: Sequence[Index], mode: str, value: float | None) -> Complex:
    return Complex(RULES["pad"](z.real, widths, mode, value), RULES["pad"](z.imag, widths, mode, 0))


complex_rule("constant_pad_nd")(lambda z, widths, value: pad(z, widths, "constant", value))


def _product(times: Rule, x: Any, y: Any, *, dtype: DType) -> Complex:
    (a, b), (c, d) = _parts(x, dtype), _parts(y, dtype)
    if not isinstance(y, Complex | complex):
        return Complex(times(a, c), times(b, c))
    return Complex(a, b).times(Complex(c, d), times)


multiply = complex_rule("mul")(partial(_product, tb.multiply))
complex_rule("mm", "bmm", "matmul")(partial(_product, tb.matmul))


@complex_rule("pow.Tensor_Scalar")
def power(z: Complex, exponent: Any, *, dtype: DType) -> Complex:
    if isinstance(exponent, complex):
        raise CompileError("a complex exponent is not supported")
    if exponent == 2:
        return _product(tb.multiply, z, z, dtype=dtype)
    return z.raised_to(exponent)


@complex_rule("einsum")
def einsum(equation: str, operands: Sequence[Any], *, dtype: DType, path: object = None) -> Complex:
    if len(operands) != 2:
        raise CompileError("an einsum of complex tensors must have two operands")
    return _product(partial(tb.einsum, equation), *operands, dtype=dtype)


@complex_rule("div.Tensor", "div.Scalar")
def divide(x: Any, y: Any, *, dtype: DType) -> Complex:
    if isinstance(y, Complex | complex):
        return Complex(*_parts(x, dtype)) / Complex(*_parts(y, dtype))
    return Complex(*(part / cast(y, dtype) for part in _parts(x, dtype)))


def _sum(combine: Rule, x: Any, y: Any, *, dtype: DType, alpha: Any = 1) -> Complex:
    y = y if alpha == 1 else multiply(y, alpha, dtype=dtype)
    return Complex(*map(combine, _parts(x, dtype), _parts(y, dtype)))


complex_rule("add.Tensor")(partial(_sum, tb.add))
complex_rule("sub.Tensor")(partial(_sum, tb.subtract))


@complex_rule("where.self")
def select(condition: Tensor, x: Any, y: Any, *, dtype: DType) -> Complex:
    return Complex(*map(partial(tb.where, condition), _parts(x, dtype), _parts(y, dtype)))


def _along(pairs: Tensor, axis: int, length: Index, norm: int, inverse: bool, half: bool) -> Tensor:
    """`norm` is the power of the length's square root that the result is divided by."""
    y = fourier_along(pairs, axis, length, inverse, half)
    if power := inverse - norm / 2:
        y *= (cast(length, dtypes.widened(y.dtype)) ** power).astype(y.dtype)
    return y


@complex_rule("_fft_c2c")
def transform(z: Complex, axes: Sequence[int], norm: int, forward: bool) -> Complex:
    for axis in axes:
        z = Complex.of_pairs(_along(z.pairs(), axis, z.real.shape[axis], norm, not forward, False))
    return z


@complex_rule("_fft_r2c")
def from_real(x: Tensor, axes: Sequence[int], norm: int, onesided: bool) -> Complex:
    pairs = _along(x[..., None], axes[-1], x.shape[axes[-1]], norm, False, onesided)
    return transform(Complex.of_pairs(pairs), axes[:-1], norm, True)


@complex_rule("_fft_c2r")
def to_real(z: Complex, axes: Sequence[int], norm: int, length: Index) -> Tensor:
    pairs = transform(z, axes[:-1], norm, False).pairs()
    return _along(pairs, axes[-1], length, norm, True, True)[..., 0]


@rule("unfold_backward")
def overlap_add(frames: Tensor, shape: Sequence[Index], axis: int, _: Index, step: Index) -> Tensor:
    """The heart of `istft`. PyTorch's decomposition has an op for each sample of a frame."""
    total = tb.full(shape, 0, dtypes.widened(frames.dtype))
    axis = total.axis(axis)
    frames = tb.broadcast_to(
        frames, (*tb.replaced(shape, axis, frames.shape[axis]), frames.shape[-1])
    )

    def target(i: Point) -> Point:
        return tb.replaced(i[:-1], axis, i[axis] * tb.scalar(step) + i[-1])

    others = [n for n in range(total.rank) if n != axis]
    # A plain `add`, since few frames overlap.
    return tb.scatter(total, frames.widened(), target, add, independent=others)


def _phases(length: Index, periodic: bool) -> Tensor:
    """From 0 to 1 over a window. One of a single sample is at its peak."""
    span = cast(length - 1 + periodic, dtypes.float64)
    return tb.where(tb.from_known(length) > 1, tb.arange(length, dtypes.float64) / span, 0.5)


def _cosine_window(
    defaults: Sequence[float], length: Index, periodic: bool = True, *given: float
) -> Tensor:
    angles, weights = _phases(length, periodic) * (2 * math.pi), (*given, *defaults[len(given) :])
    waves = [tb.cos(n * angles) * (-w if n % 2 else w) for n, w in enumerate(weights)]
    return sum(waves[1:], waves[0])


for _name, _weights in _WINDOWS.items():
    rule(_name)(partial(_cosine_window, _weights))
rule("bartlett_window")(lambda n, periodic=True: 1 - abs(2 * _phases(n, periodic) - 1))


def _frequencies(steps: Tensor, length: Index, spacing: Operand) -> Tensor:
    return steps.astype(dtypes.float64) / length / cast(spacing, dtypes.float64)


rule("fft_rfftfreq")(lambda n, d: _frequencies(tb.arange(n // 2 + 1), n, d))
rule("fft_fftfreq")(lambda n, d: _frequencies((tb.arange(n) + n // 2) % n - n // 2, n, d))
