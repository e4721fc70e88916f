"""Each kind of op on the interpreter, held to JAX or to a reference in higher precision."""

from functools import partial
from itertools import product

import mpmath
import numpy as np
import pytest
from support.jax_models import (
    assert_agree,
    check_compiled,
    check_interpreted,
    jax,
    jnp,
    lax,
    normal,
)

from tensmith.compiler import interpreter, mlir
from tensmith.compiler.frontends import import_source
from tensmith.compiler.frontends.mlir import import_module

FLOATS = np.float32([0, -0.0, 0.5, -0.5, 1, -1, 2.5, -3, 7e4, 1e-6, 3e38, np.inf, -np.inf, np.nan])


def pairs(values):
    return values.repeat(len(values)), np.tile(values, len(values))


def all_of(*functions):
    return lambda *xs: [function(*xs) for function in functions]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
def test_integers_at_their_limits(dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 2, 7, 8, 33, -1, -9, limits.min, limits.max]).astype(dtype)
    function = all_of(
        *(lax.div, lax.rem, lax.max, lax.lt, lax.mulhi, jnp.floor_divide),
        *(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic),
        lambda a, _: (lax.clz(a), lax.population_count(a), lax.sign(a), a.astype(np.float32)),
    )
    check_compiled(function, *pairs(values))


def test_floats_at_their_limits():
    def unary(x):
        formats = (lax.reduce_precision(x, *widths) for widths in [(5, 10), (8, 7), (4, 3)])
        integers = (x.astype(dtype) for dtype in (np.int8, np.uint8, np.int32, bool))
        return *formats, *integers, lax.round(x), lax.sign(x), lax.is_finite(x), lax.logistic(x)

    def bits_of_next(a, b):
        return jnp.where(a + b == a + b, lax.nextafter(a, b), 0).view(np.int32)

    function = all_of(lax.pow, lax.rem, lax.min, bits_of_next, lambda a, _: unary(a))
    check_compiled(function, *pairs(FLOATS), tolerance=1e-6)


def test_bitcasts_between_widths():
    def function(x):
        parts = lax.bitcast_convert_type(x, np.uint8)
        return parts, lax.bitcast_convert_type(parts.reshape(-1, 2), np.int16), parts.view(x.dtype)

    check_interpreted(function, normal(3, 2))


SPECIAL = {
    "lgamma": (lambda x: mpmath.loggamma(x).real, [[1e-9, 0.3, 1.5, 11.9, 12.1, 1e9, -0.5, -20.3]]),
    "digamma": (mpmath.digamma, [[1e-9, 0.3, 1, 30, 1e9, -0.5, -20.3]]),
    "erf_inv": (mpmath.erfinv, [[1e-20, -0.3, 0.9, 0.9999, 1 - 1e-7, 1 - 1e-9, 2**-53 - 1]]),
    "bessel_i1e": (
        lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)),
        [[1e-9, -0.7, 5, 19.9, -20.1, 900]],
    ),
    "zeta": (mpmath.zeta, [[1.1, 2, 3, 30, 4], [1, 1e-3, 500, 2.5, -40.5]]),
    "polygamma": (mpmath.psi, [[0, 1, 2, 5], [0.7, 3, -2.5, 40]]),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_in_double_precision(name):
    reference, operands = SPECIAL[name]
    type = f"tensor<{len(operands[0])}xf64>"
    names = [f"%x{n}" for n in range(len(operands))]
    text = f"""func.func @main({", ".join(f"{x}: {type}" for x in names)}) -> {type} {{
      %y = chlo.{name} {", ".join(names)} : {", ".join([type] * len(names))} -> {type}
      return %y : {type}
    }}"""
    module = import_module(mlir.parse(text))
    [result] = interpreter.run(module, "main", [np.float64(x) for x in operands])
    with mpmath.workdps(40):
        expected = [float(reference(*point).real) for point in zip(*operands, strict=True)]
    np.testing.assert_allclose(result, expected, rtol=1e-12)


def test_special_functions_at_their_poles():
    x = np.float32([0, 1, -1, 2, -2, np.inf, np.nan])
    check_interpreted(all_of(lax.lgamma, lax.digamma, lax.erf_inv, lax.bessel_i1e), x)


@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        ((2, 4, 7), (6, 2, 3), {"window_strides": [2], "feature_group_count": 2}),
        ((4, 3, 7), (6, 3, 2), {"rhs_dilation": [3], "batch_group_count": 2}),
        ((1, 4, 5), (6, 2, 3), {"lhs_dilation": [2], "feature_group_count": 2}),
        ((1, 2, 5), (3, 2, 2), {"lhs_dilation": [3], "rhs_dilation": [2], "padding": [(6, -2)]}),
        ((1, 2, 5), (3, 2, 3), {"lhs_dilation": [2], "window_strides": [3], "padding": [(-1, 2)]}),
        ((5, 2, 3), (3, 4, 3), {"dimension_numbers": ("WNC", "IOW", "CWN")}),
        ((1, 2, 2), (3, 2, 9), {}),
    ],
)
def test_convolutions(image, kernel, options):
    options = {"window_strides": [1], "padding": [(1, 2)]} | options
    check_interpreted(partial(lax.conv_general_dilated, **options), normal(*image), normal(*kernel))


def test_products():
    def function(a, b):
        narrow = [(x * 40).astype(np.int8) for x in (a, b)]
        numbers = (((2, 0), (0, 3)), ((1,), (2,)))
        return (
            lax.dot_general(a, b, numbers),
            lax.dot_general(a > 0, b > 1, numbers),
            lax.dot_general(*narrow, numbers, preferred_element_type=np.int32),
        )

    check_interpreted(function, normal(2, 3, 4), normal(4, 5, 3, 2))


def test_indices_out_of_range():
    def function(x, i):
        rows = jax.vmap(lambda row, n: lax.dynamic_update_slice(row, -row[:2], [n]))(x, i)
        numbers = lax.ScatterDimensionNumbers((1,), (0,), (0, 1))
        return (
            *(x.at[i].get(mode="clip"), x.at[:, i].get(mode="fill"), x[i, i], rows),
            *(x.at[i].add(1), x.at[:, i].max(x[:, :4] * 2), x.at[i].apply(jnp.cos)),
            lax.scatter_add(x, jnp.stack([i, i + 1], 1), jnp.ones((4, 3)), numbers),
            *(lax.dynamic_slice(x, (i[n], i[0]), (2, 3)) for n in range(4)),
            *(lax.dynamic_update_slice(x, -x[:2, :3], (i[n], 4)) for n in range(4)),
        )

    check_compiled(function, normal(4, 5), np.int32([2, -7, 2**31 - 2, 0]))


def test_reductions_and_windows():
    def function(x):
        def pool(x):
            return lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (1, 2), ((1, 0), (1, 1)))

        return (
            *(jnp.argmax(x.at[1, 2].set(jnp.nan), 1), jnp.argmin(x, 0), (x > 0).any(0)),
            *(lax.cumsum(x, 1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x, 1)),
            lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 2), ((1, -1), (0, 2)), (2, 1), (1, 2)),
            jax.grad(lambda x: (pool(x) ** 2).sum())(x.round()),
            lax.pad(x, x[0, 0], [(-1, 2, 1), (2, -3, 2)]),
            x[:0].sum(0),
        )

    check_interpreted(function, normal(4, 6))


def test_sorting():
    def function(x):
        keys = (x > 0).astype(int), x.round()
        return jnp.sort(x), jnp.argsort(x, 0), lax.top_k(x, 3), lax.sort([*keys, x], num_keys=2)

    check_interpreted(function, FLOATS.reshape(2, 7))


def test_solvers():
    def function(a, b):
        solve = partial(lax.linalg.triangular_solve, a + 4 * jnp.eye(3), b)
        flags = product([False, True], repeat=3)
        return (
            jnp.linalg.cholesky(a @ a.mT + jnp.eye(3)),
            *(solve(left_side=i, lower=j, transpose_a=k) for i, j, k in flags),
            solve(unit_diagonal=True),
            jnp.linalg.solve(a, b),
        )

    check_interpreted(function, normal(2, 3, 3), normal(2, 3, 3, seed=1), tolerance=1e-4)


def test_symbolic_shapes():
    def function(x):
        n = x.shape[0]
        return (
            *(x[1:], x[::2], x[: n // 2], x[-1], jnp.pad(x, ((n, 1), (0, 0))), jnp.tile(x, (2, 1))),
            *(jnp.cumsum(x, 0), jnp.sort(x, 0), lax.top_k(x.T, n), x.mean(0), jnp.eye(n), x[::-1]),
            lax.conv_general_dilated(x.T[None], jnp.ones((2, 3, 3)), [2], "SAME"),
        )

    module = import_source(function, (normal(4, 3),), {"x": ("n", 3)})
    for x in (normal(1, 3), normal(4, 3)):
        assert_agree(interpreter.run(module, "main", [x]), jax.jit(function)(x))


def test_batch_normalization():
    x, v = "tensor<4x3x2xf32>", "tensor<3xf32>"
    options = "{epsilon = 0.01 : f32, feature_index = 1}"
    text = f"""func.func @main(%x: {x}, %s: {v}, %o: {v}, %g: {x}) -> ({x}, {x}, {v}, {v}) {{
      %y:3 = "stablehlo.batch_norm_training"(%x, %s, %o) {options}
        : ({x}, {v}, {v}) -> ({x}, {v}, {v})
      %d:3 = "stablehlo.batch_norm_grad"(%x, %s, %y#1, %y#2, %g) {options}
        : ({x}, {v}, {v}, {v}, {x}) -> ({x}, {v}, {v})
      return %y#0, %d#0, %d#1, %d#2 : {x}, {x}, {v}, {v}
    }}"""
    inputs = [normal(4, 3, 2), normal(3), normal(3, seed=1), normal(4, 3, 2, seed=1)]

    def function(x, scale, offset):
        return jax.nn.standardize(x, (0, 2), epsilon=0.01) * scale[:, None] + offset[:, None]

    y, pull_back = jax.vjp(function, *inputs[:3])
    results = interpreter.run(import_module(mlir.parse(text)), "main", inputs)
    assert_agree(results, (y, pull_back(inputs[3])))
