"""QR, SVD and symmetric eigenvalues, compiled for any size and held to NumPy."""

from functools import cache

import numpy as np
import pytest
from support.models import build

import tensmith
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import factorizations, sizes
from tensmith.compiler.pipeline import compile_module


@cache
def factoring(dtype, full):
    def model(a):
        side = sizes.minimum(*a.shape[1:])
        square = tb.narrow(tb.narrow(a, 1, 0, side), 2, 0, side)
        symmetric = factorizations.eigh(square, lower=True)
        return *factorizations.qr(a, full), *factorizations.svd(a, full), *symmetric

    module = build(model, np.empty((2, 3, 4), dtype), dims={2: "b", 3: "m", 4: "n"})
    return tensmith.load(compile_module(module), threads=1)


def matrices(height, width, dtype):
    """Ordinary, of low rank, of a wide range, and at both ends of the type's."""
    a, limits = np.random.default_rng(0).standard_normal((height, width)), np.finfo(dtype)
    ranks = a, a[:, :1] * a[:1], np.ones_like(a), 0 * a, a[:, np.arange(width) // 2]
    scales = np.logspace(0, -12, width), limits.max / 1e3, limits.tiny * 1e8
    return np.stack([*ranks, *(a * scale for scale in scales)]).astype(dtype)


@pytest.mark.parametrize(("dtype", "full"), [(np.float32, False), (np.float64, True)])
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (7, 2), (2, 7), (40, 33)])
def test_the_factors_are_orthogonal_and_give_the_matrix(dtype, full, shape):
    batch, side = matrices(*shape, dtype), min(shape)
    tolerance = 10 * max(shape) * np.finfo(dtype).eps
    for a, *factors in zip(batch, *factoring(dtype, full)(batch), strict=True):
        a, q, r, s, u, vh, values, vectors = (x.astype(np.float64) for x in (a, *factors))
        unit = abs(a).max() or 1
        a, r, s, values = a / unit, r / unit, s / unit, values / unit
        symmetric = np.tril(a[:side, :side]) + np.tril(a[:side, :side], -1).T
        inner = shape if full else (side, side)
        pairs = [
            *(
                (x.T @ x, np.eye(n))
                for x, n in zip((u, vh.T, q, vectors), (*inner, inner[0], side), strict=True)
            ),
            (q @ np.triu(r), a),
            (u[:, :side] * s @ vh[:side], a),
            (s, np.linalg.svd(a, compute_uv=False)),
            (vectors * values @ vectors.T, symmetric),
            (values, np.linalg.eigvalsh(symmetric)),
        ]
        for got, wanted in pairs:
            np.testing.assert_allclose(got, wanted, tolerance, tolerance)


def test_a_matrix_that_is_not_finite_gives_nan_and_spoils_no_other():
    batch = matrices(4, 3, np.float32)[:3]
    batch[1, 1, 0], batch[2, 2, 1] = np.nan, np.inf
    _, r, *others = factoring(np.float32, False)(batch)
    assert [np.isfinite(x).all() for x in r] == [True, False, False]
    assert all(np.isfinite(y[0]).all() and np.isnan(y[1:]).all() for y in others)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_no_elements(shape):
    a = np.zeros(shape)
    _, _, s, u, vh, *_ = factoring(np.float64, True)(a)
    for got, wanted in zip((u, s, vh), np.linalg.svd(a), strict=True):
        np.testing.assert_array_equal(got, wanted)
