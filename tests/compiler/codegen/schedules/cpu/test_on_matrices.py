"""The schedule for matrix units: on this CPU's if it has one, and else on emulated registers."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.compiled import compile_verified
from support.emulated_registers import WITH_AMX, use_amx
from support.models import assert_matches, build, normal, run_until, weights

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.codegen.backends.llvm import assembly, compile_kernel
from tensmith.compiler.codegen.schedules.cpu.contraction import matrix_plan
from tensmith.compiler.families.cpu import backend
from tensmith.compiler.frontends import builder as tb


@pytest.fixture
def used(monkeypatch):
    monkeypatch.setattr(matrix_plan, "_MOST_WASTE_TO_SPLIT", np.inf)  # so that small cases do
    return use_amx(monkeypatch)


def load(model, *arrays, dims=None, targets=WITH_AMX, **options):
    return tensmith.load(compile_verified(build(model, *arrays, dims=dims), targets, **options))


def check(model, *arrays, dims=None, also=(), **options):
    """Against the interpreter, on the module whose operands are already rounded."""
    module = build(model, *arrays, dims=dims)
    rounded = run_until(module, "widen-activations", targets=WITH_AMX, **options)
    with load(model, *arrays, dims=dims, **options) as loaded:
        for inputs in (arrays, *also):
            assert_matches(loaded(*inputs), interpreter.run(rounded, "main", inputs))


def layer(depth, columns):
    return lambda x: tb.relu(x @ weights(depth, columns) + weights(columns))


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(64, 64, 64), (77, 250, 90), (41, 992, 210)]
)
def test_remainders_on_every_axis(used, precision, rows, depth, columns):
    check(layer(depth, columns), normal(rows, depth), precision=precision)
    assert used == ["x86.tdpbf16ps"]


def test_any_number_of_rows(used):
    others = [[normal(rows, 96)] for rows in (0, 1, 16, 33, 300)]
    check(layer(96, 120), normal(50, 96), dims={50: "n"}, also=others, precision="bf16")
    assert used


@pytest.mark.parametrize(("precision", "dims"), [("f32", {}), ("bf16", {2: "n", 13: "h", 11: "w"})])
def test_a_strided_convolution(used, precision, dims):
    def model(x):
        x = tb.relu(tb.conv(x, weights(60, 3, 1, 1), [tb.Slide(1)] * 2))
        return tb.conv(x, weights(56, 60, 3, 3), [tb.Slide(3, 2, 1, 1, 1)] * 2)

    check(model, normal(2, 3, 13, 11), dims=dims, precision=precision)
    assert used


def test_batches_of_two_inputs_and_decoded_weights(used):
    check(lambda a, b: a @ tb.transpose(b, (0, 2, 1)), normal(3, 40, 64), normal(3, 50, 64))
    check(layer(128, 64), normal(40, 128), weights="int4")
    assert len(used) == 2


@pytest.mark.parametrize("left", [np.int8, np.uint8])
@pytest.mark.parametrize(("right", "depth"), [(np.int8, 192), (np.uint8, 100)])
def test_bytes_are_exact(used, left, right, depth):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 256, shape) for shape in ((37, depth), (depth, 70)))
    x[0], w[:, 0] = 255, 127
    x, w = x.astype(left), w.astype(right)

    def products(x, y):
        return [tb.matmul(x, each, np.dtype(np.int32)) for each in (tb.constant(w), y)]

    with load(products, x, w) as model:
        np.testing.assert_array_equal(model(x, w), [x.astype(np.int32) @ w] * 2)
    signs = "".join("u" if each == np.uint8 else "s" for each in (left, right))
    assert used == [f"x86.tdpb{signs}d"] * 2


def test_f32_is_as_accurate_as_in_vectors_whatever_the_magnitudes(used):
    x, w = normal(64, 256), normal(256, 64)
    scales = [(1, 1), (1e-38, 1e30), (1e-42, 1e20), (1e-15, 1e-15), (1e18, 1e18), (1e34, 1e-36)]
    with load(lambda a, b: a @ b, x, w) as model:
        for left, right in scales:
            a, b = x * np.float32(left), w * np.float32(right)
            expected = a.astype(np.float64) @ b
            assert np.linalg.norm(model(a, b) - expected) < 6e-7 * np.linalg.norm(expected)
        picks = np.eye(256, 64, dtype=np.float32)
        np.testing.assert_array_equal(model(x, picks), x[:, :64])
    assert used


def test_f32_keeps_infinities_and_nans_where_they_belong(used):
    """The result takes the place of `residual`, so nothing may be stored before it is known."""
    x, residual = normal(70, 64), normal(70, 64) + 1
    w = normal(64, 64).astype(bfloat16).astype(np.float32)  # whose later parts are zeros
    x[3, 5], x[40, 0], x[69, 63], w[9, 9] = np.inf, np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        expected = x @ w + np.tanh(residual)
    with load(lambda x, y, w: x @ w + tb.cumsum(tb.tanh(y)[None], 0)[0], x, residual, w) as model:
        np.testing.assert_allclose(model(x, residual, w), expected, 1e-5, 1e-5)
    assert used


def test_an_infinity_in_the_last_step_of_bf16_does_not_meet_the_padding(used):
    x, w = abs(normal(20, 40)), normal(40, 32)
    w[39, 3] = np.inf
    with load(lambda x: x @ tb.constant(w), x, precision="bf16") as model:
        np.testing.assert_array_equal(model(x)[:, 3], np.inf)
    assert used


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_variant_without_the_unit_shares_its_weights_and_grid(precision):
    model, x = layer(128, 100), normal(70, 128)
    program = compile_verified(
        build(model, x), ["cpu:sapphirerapids", "cpu:x86-64"], precision=precision
    )
    rounded = run_until(build(model, x), "widen-activations", precision=precision)
    assert_matches(tensmith.load(program)(x), interpreter.run(rounded, "main", [x]))


def test_llvm_takes_the_real_instructions(monkeypatch):
    """Emulated registers would not show that."""

    def compile_and_list(kernel, target):
        listings.append(assembly([kernel], target))
        return compile_kernel(kernel, target)

    def model(x):
        y = x @ weights(64, 32)
        return tb.attention(y, y, y, None, 0.2)

    listings = []
    monkeypatch.setattr(backend, "compile_kernel", compile_and_list)
    compile_verified(build(model, normal(32, 64)), WITH_AMX, precision="int8")
    found = [list(dict.fromkeys(re.findall(r"\t(\w*tile(?!load)\w+|tdp\w+)", x))) for x in listings]
    assert [*filter(None, found)] == [
        ["ldtilecfg", "tilezero", product, "tilestored", "tilerelease"]
        for product in ("tdpbusd", "tdpbf16ps")
    ]


def test_f32_is_split_only_where_its_staging_is_repaid(monkeypatch):
    used = use_amx(monkeypatch)
    for rows, expected in [(128, 0), (2048, 1)]:
        compile_verified(build(layer(256, 768), normal(rows, 256)), WITH_AMX)
        assert len(used) == expected


def test_a_band_of_rows_may_end_early(used):
    check(layer(2048, 288), normal(700, 2048), precision="bf16")
