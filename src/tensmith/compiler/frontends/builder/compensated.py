"""A float operation and what its rounding lost, for results that must be exact without f64."""

import itertools

from tensmith.compiler.frontends.builder.tensor import Tensor


def sum_and_error(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def product_and_error(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Dekker's method: the halves of an f32 have exact products."""

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        spread = x * (2**12 + 1)
        high = spread - (spread - x)
        return high, x - high

    product = a * b
    return product, sum((m * n for m, n in itertools.product(halves(a), halves(b))), -product)
