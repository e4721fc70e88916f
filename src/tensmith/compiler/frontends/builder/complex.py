"""Complex tensors inside a model, each as two real ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imag: Tensor

    @classmethod
    def of(cls, x: Tensor | Complex) -> Complex:
        return x if isinstance(x, Complex) else cls(x, tb.full(x.shape, 0, x.dtype))

    @classmethod
    def of_pairs(cls, pairs: Tensor) -> Complex:
        return cls(pairs[..., 0], pairs[..., 1])

    @classmethod
    def polar(cls, radius: Tensor, angle: Tensor) -> Complex:
        return cls(radius * tb.cos(angle), radius * tb.sin(angle))

    @property
    def parts(self) -> tuple[Tensor, Tensor]:
        return self.real, self.imag

    def pairs(self) -> Tensor:
        return tb.stack(self.parts, -1)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def magnitude(self) -> Tensor:
        """Squares only the parts' ratio, since their own squares may overflow or vanish."""
        a, b = abs(self.real), abs(self.imag)
        larger = tb.maximum(a, b)
        ratio = tb.where(tb.equal(a, b), 1, tb.minimum(a, b) / larger)  # two zeros or infinities
        return larger * tb.sqrt(1 + ratio * ratio)

    def angle(self) -> Tensor:
        return tb.atan2(self.imag, self.real)

    def is_zero(self) -> Tensor:
        return tb.equal(self.real, 0) & tb.equal(self.imag, 0)

    def times(self, other: Complex, product: Callable[[Tensor, Tensor], Tensor]) -> Complex:
        """Any product that is linear in each operand, such as a matmul."""
        (a, b), (c, d) = self.parts, other.parts
        return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))

    def __mul__(self, other: Complex) -> Complex:
        return self.times(other, tb.multiply)

    def __truediv__(self, other: Complex) -> Complex:
        """Scaled, so that the squares stay in range. A finite number over an infinite one is 0."""
        scale = tb.maximum(abs(other.real), abs(other.imag))
        c, d = (tb.where(tb.equal(abs(x), math.inf), tb.sign(x), x / scale) for x in other.parts)
        norm = c * other.real + d * other.imag
        return Complex(*(part / norm for part in (self * Complex(c, -d)).parts))

    def reciprocal(self) -> Complex:
        return Complex.of(tb.constant(1, self.real.dtype)) / self

    def exp(self) -> Complex:
        """That of a real number is real, even if it is infinite."""
        z = Complex.polar(tb.exp(self.real), self.imag)
        return Complex(z.real, tb.where(tb.equal(self.imag, 0), self.imag, z.imag))

    def expm1(self) -> Complex:
        x, y = self.parts
        return Complex(tb.expm1(x) * tb.cos(y) - 2 * tb.sin(y / 2) ** 2, tb.exp(x) * tb.sin(y))

    def log(self) -> Complex:
        return Complex(tb.log(self.magnitude()), self.angle())

    def log1p(self) -> Complex:
        x, y = self.parts
        far, near = Complex(x + 1, y).log(), tb.log1p(x * (x + 2) + y * y) / 2
        return Complex(tb.where(self.magnitude() < 0.5, near, far.real), far.imag)

    def sqrt(self) -> Complex:
        """The smaller part comes from the larger, since a difference would cancel."""
        x, y = self.parts
        larger = tb.sqrt(abs(x) / 2 + self.magnitude() / 2)
        smaller = tb.where(self.is_zero(), 0, abs(y) / larger / 2)
        real, imag = tb.where(x < 0, smaller, larger), tb.where(x < 0, larger, smaller)
        return Complex(real, tb.copysign(imag, y))

    def raised_to(self, exponent: Operand) -> Complex:
        return Complex.polar(self.magnitude() ** exponent, self.angle() * exponent)

    def power(self, exponent: Complex) -> Complex:
        y = (self.log() * exponent).exp()
        of_zero = Complex.of(exponent.is_zero().astype(self.real.dtype))
        return select(exponent.is_zero() | (self.is_zero() & (exponent.real > 0)), of_zero, y)

    def sin(self) -> Complex:
        x, y = self.parts
        return Complex(tb.sin(x) * tb.cosh(y), tb.cos(x) * tb.sinh(y))

    def cos(self) -> Complex:
        x, y = self.parts
        return Complex(tb.cos(x) * tb.cosh(y), -tb.sin(x) * tb.sinh(y))

    def tanh(self) -> Complex:
        """By the rule for a sum, in which nothing overflows."""
        a, b = tb.tanh(self.real), tb.tan(self.imag)
        norm = 1 + (a * b) ** 2
        return Complex(a * (1 + b * b) / norm, b / tb.cosh(self.real) ** 2 / norm)

    def tan(self) -> Complex:
        return Complex(*Complex(self.imag, self.real).tanh().parts[::-1])

    def sign(self) -> Complex:
        size = tb.where(self.is_zero(), 1, self.magnitude())
        return Complex(self.real / size, self.imag / size)


def select(condition: Tensor, a: Complex, b: Complex) -> Complex:
    return Complex(tb.where(condition, a.real, b.real), tb.where(condition, a.imag, b.imag))
