"""Fourier transforms, and the ops that take or give complex tensors."""

from collections.abc import Sequence

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, folds, sizes
from tensmith.compiler.frontends.builder.complex import Complex, select
from tensmith.compiler.frontends.builder.fourier import fourier_along
from tensmith.compiler.frontends.rule_tables import Rule
from tensmith.compiler.frontends.stablehlo.registry import RULES, bound, complex_rule
from tensmith.compiler.frontends.stablehlo.rules.shapes import checked_axes
from tensmith.compiler.frontends.stablehlo.values import dtype_in, is_complex
from tensmith.compiler.ir import DenseElements, Operation, TensorType


@complex_rule("stablehlo.fft")
def fft(x: Tensor | Complex, *, fft_type: str, fft_length: Sequence[int]) -> Tensor | Complex:
    """Only the last axis is halved, so it is transformed first, and undone last."""
    pairs = x.pairs() if isinstance(x, Complex) else x[..., None]
    inverse, is_real = fft_type.startswith("I"), fft_type.endswith("RFFT")
    lengths = [sizes.as_size(n, "a transform's length") for n in fft_length]
    axes = [*enumerate(lengths, pairs.rank - 1 - len(fft_length))]
    for axis, length in axes if inverse else reversed(axes):
        pairs = fourier_along(pairs, axis, length, inverse, is_real and axis == axes[-1][0])
    return pairs[..., 0] if inverse and is_real else Complex.of_pairs(pairs)


@complex_rule("stablehlo.constant", "chlo.constant", "arith.constant")
def constant(*, value: DenseElements) -> Complex:
    return Complex(tb.constant(value.array.real), tb.constant(value.array.imag))


@complex_rule("stablehlo.iota", "stablehlo.dynamic_iota")
def iota(*shape: Tensor, op: Operation) -> Complex:
    return Complex.of(bound(RULES[op.name], op)(*shape))


@complex_rule("stablehlo.convert")
def convert(x: Tensor | Complex, *, result: TensorType) -> Tensor | Complex:
    dtype, z = dtype_in(result), Complex.of(x)
    if is_complex(result):
        return Complex(*(part.astype(dtype) for part in z.parts))
    return z.real.astype(dtype)


@complex_rule("stablehlo.dot_general", "stablehlo.dot", "stablehlo.einsum", "stablehlo.convolution")
def product(a: Tensor | Complex, b: Tensor | Complex, *, op: Operation) -> Complex:
    return Complex.of(a).times(Complex.of(b), bound(RULES[op.name], op))


@complex_rule("stablehlo.reduce")
def product_along(z: Complex, start: Complex, *, dimensions: Sequence[int]) -> Complex:
    """Sums take each part alone, and all other reductions are refused."""

    def times(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> list[Scalar]:
        return [a * c - b * d, a * d + b * c]

    axes = checked_axes(dimensions, z.real.rank)
    return Complex(*folds.fold(z.parts, start.parts, axes, times))


def _is_less(a: Complex, b: Complex) -> Tensor:
    return (a.real < b.real) | (tb.equal(a.real, b.real) & (a.imag < b.imag))


@complex_rule("stablehlo.compare")
def compare(a: Complex, b: Complex, *, comparison_direction: str) -> Tensor:
    """The real parts decide, and then the imaginary ones."""
    equal = tb.equal(a.real, b.real) & tb.equal(a.imag, b.imag)
    if comparison_direction in ("EQ", "NE"):
        return equal if comparison_direction == "EQ" else ~equal
    strictly = _is_less(a, b) if comparison_direction.startswith("L") else _is_less(b, a)
    return strictly if comparison_direction.endswith("T") else strictly | equal


def _logistic(z: Complex) -> Complex:
    half = Complex(z.real / 2, z.imag / 2).tanh()
    return Complex((1 + half.real) / 2, half.imag / 2)


_FORMULAS: dict[str, Rule] = {
    "abs": Complex.magnitude,
    "cbrt": lambda z: z.raised_to(1 / 3),
    "complex": Complex,
    "cosine": Complex.cos,
    "divide": Complex.__truediv__,
    "exponential": Complex.exp,
    "exponential_minus_one": Complex.expm1,
    "imag": lambda z: z.imag,
    "log": Complex.log,
    "log_plus_one": Complex.log1p,
    "logistic": _logistic,
    "maximum": lambda a, b: select(_is_less(a, b), b, a),
    "minimum": lambda a, b: select(_is_less(b, a), b, a),
    "multiply": Complex.__mul__,
    "power": Complex.power,
    "real": lambda z: z.real,
    "rsqrt": lambda z: z.sqrt().reciprocal(),
    "sign": Complex.sign,
    "sine": Complex.sin,
    "sqrt": Complex.sqrt,
    "tan": Complex.tan,
    "tanh": Complex.tanh,
}
for _name, _formula in _FORMULAS.items():
    complex_rule(f"stablehlo.{_name}")(_formula)
complex_rule("chlo.conj")(Complex.conjugate)
complex_rule("chlo.square")(lambda z: z * z)
complex_rule("chlo.tan")(Complex.tan)
