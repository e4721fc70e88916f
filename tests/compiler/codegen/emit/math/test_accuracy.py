"""Each function against a more precise one. TENSMITH_MATH_SAMPLES sets the number of points."""

import itertools
import math as reals
import os

import mpmath
import numpy as np
import pytest
from support.kernels import applying, elementwise
from support.ulps import sample, special_values, ulps

from tensmith.compiler.dialects import arith, math

SAMPLES = int(os.environ.get("TENSMITH_MATH_SAMPLES", 4000))


def error_function(name):
    """The C library's is precise enough to judge f32, and mpmath judges f64."""

    def one(x):
        if not 0 < abs(x) < 30:
            return np.longdouble(getattr(reals, name)(x))
        with mpmath.workprec(70):
            return np.longdouble(str(getattr(mpmath, name)(float(x))))

    def many(x):
        judge = one if x.dtype == np.longdouble else getattr(reals, name)
        return np.vectorize(judge, otypes=[x.dtype])(x)

    return many


def round_away(x):
    return np.copysign(np.floor(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x)


# The reference, and the largest error allowed in ULP.
UNARY = {
    math.ExpOp: (np.exp, 1.5),
    math.Exp2Op: (np.exp2, 1.5),
    math.ExpM1Op: (np.expm1, 1.5),
    math.SinhOp: (np.sinh, 1.5),
    math.CoshOp: (np.cosh, 1),
    math.TanhOp: (np.tanh, 3),
    math.ErfOp: (error_function("erf"), 3),
    math.ErfcOp: (error_function("erfc"), 2),
    math.LogOp: (np.log, 1),
    math.Log2Op: (np.log2, 1),
    math.Log10Op: (np.log10, 1),
    math.Log1pOp: (np.log1p, 1.5),
    math.AsinhOp: (np.arcsinh, 2),
    math.AcoshOp: (np.arccosh, 2),
    math.AtanhOp: (np.arctanh, 2),
    math.SqrtOp: (np.sqrt, 0.501),
    math.RsqrtOp: (lambda x: 1 / np.sqrt(x), 1.5),
    math.CbrtOp: (np.cbrt, 1),
    math.SinOp: (np.sin, 1.5),
    math.CosOp: (np.cos, 1.5),
    math.TanOp: (np.tan, 2),
    math.AsinOp: (np.arcsin, 2.5),
    math.AcosOp: (np.arccos, 2.5),
    math.AtanOp: (np.arctan, 1.5),
    math.FloorOp: (np.floor, 0),
    math.CeilOp: (np.ceil, 0),
    math.TruncOp: (np.trunc, 0),
    math.RoundOp: (round_away, 0),
    math.RoundEvenOp: (np.rint, 0),
}
BINARY = {
    math.PowFOp: (np.power, 1.5),
    math.Atan2Op: (np.arctan2, 2),
    math.CopySignOp: (np.copysign, 0),
    arith.RemFOp: (np.fmod, 0),
}

# The oldest x86-64 has no FMA and no rounding instruction, so it takes every expansion.
variants = pytest.mark.parametrize(
    ("target", "dtype"), list(itertools.product(["cpu", "cpu:x86-64"], [np.float32, np.float64]))
)


def check(formula, reference, bound, *arrays, target="cpu", lanes=None):
    precise = np.float64 if arrays[0].dtype == np.float32 else np.longdouble
    if np.finfo(precise).nmant == np.finfo(arrays[0].dtype).nmant:
        pytest.skip("this platform has no float that is more precise than f64")
    if lanes is None:
        lanes = (64 if target == "cpu" else 16) // arrays[0].itemsize
    actual = elementwise(formula, *arrays, target=target, lanes=lanes)
    with np.errstate(all="ignore"):
        exact = reference(*(array.astype(precise) for array in arrays))
    errors = ulps(actual, exact)
    n = errors.argmax()
    print(f"{errors[n]:.2f} ULP")
    assert errors[n] <= bound, f"at {[x[n] for x in arrays]}: {actual[n]!r}, not {exact[n]!r}"


@variants
@pytest.mark.parametrize("op", UNARY, ids=lambda op: op.name)
def test_unary(op, target, dtype):
    x = np.concatenate([special_values(dtype), sample(dtype, SAMPLES)])
    check(applying(op), *UNARY[op], x, target=target)


@variants
@pytest.mark.parametrize("op", BINARY, ids=lambda op: op.name)
def test_binary(op, target, dtype):
    pairs = np.array(list(itertools.product(special_values(dtype)[:-1], repeat=2)))
    drawn = [sample(dtype, SAMPLES, seed)[: SAMPLES * 9 // 10] for seed in (1, 2)]
    nans = np.array([[np.nan, 0], [np.nan, 1], [1, np.nan], [-1, np.nan], [0, np.nan]], dtype)
    x, y = np.concatenate([pairs, nans, np.transpose(drawn)]).T
    check(applying(op), *BINARY[op], x, y, target=target)


@pytest.mark.parametrize("op", [math.ExpOp, math.TanOp], ids=lambda op: op.name)
@pytest.mark.parametrize("lanes", [0, 3])
def test_scalars_and_odd_vectors(op, lanes):
    check(applying(op), *UNARY[op], sample(np.float32, 400), lanes=lanes)


def test_the_floats_nearest_to_a_multiple_of_half_pi():
    check(applying(math.CosOp), np.cos, 1, np.array([6381956970095103 * 2.0**797]))
    check(applying(math.CosOp), np.cos, 1, np.array([16367173 * 2.0**72], np.float32))


@variants
def test_whole_powers_are_exact(target, dtype):
    pairs = [(x, y) for x in range(-40, 41) for y in range(24) if abs(x**y) < 2**24]
    x, y = np.array(pairs, dtype).T
    assert elementwise(applying(math.PowFOp), x, y, target=target).tolist() == [
        x**y for x, y in pairs
    ]


@pytest.mark.parametrize("exponent", [-1, 0.5, 1, 2, 3])
def test_constant_exponents(exponent):
    x = np.concatenate([special_values(np.float32), sample(np.float32, 400)])
    reference = lambda x: np.power(x, np.full_like(x, exponent))  # noqa: E731
    check(lambda x: x.apply(math.PowFOp, exponent), reference, 1.5, x)


def test_integer_exponents():
    pairs = itertools.product(special_values(np.float32), [-3, -2, 0, 1, 7, 2**30 + 1])
    x, n = zip(*pairs, strict=True)
    check(applying(math.FPowIOp), np.power, 1, np.array(x), np.array(n, np.int32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", [math.TanhOp, math.ErfOp], ids=lambda op: op.name)
def test_sigmoids_saturate_at_exactly_one(op, dtype):
    y = elementwise(applying(op), np.linspace(-30, 30, 20001, dtype=dtype))
    assert (y.min(), y.max(), y[0], y[-1]) == (-1, 1, -1, 1)


@pytest.mark.parametrize("op", [math.ExpOp, math.ErfOp])
def test_rough_functions_have_four_digits(op):
    x = np.float32([*np.linspace(-80, 80, 999), *np.linspace(-4, 4, 999), 1e-30, 1e30, -1e30])
    x = np.float32([*x, np.inf, -np.inf, np.nan])
    with np.errstate(over="ignore"):
        expected = UNARY[op][0](x.astype(np.float64))
    actual = elementwise(lambda x: x.roughly(op), x)
    np.testing.assert_allclose(actual, expected, rtol=2e-4)
    np.testing.assert_array_equal(actual[-5:], expected[-5:])
