"""Operands are exact in f16 and in bf16, so every precision must give the interpreter's values."""

from typing import NamedTuple

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.compiled import compile_verified
from support.models import assert_matches, build, normal, run_until
from support.ptx import assembled

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.codegen.schedules.cuda import contraction
from tensmith.compiler.codegen.schedules.cuda.contraction.costs import choose_plan
from tensmith.compiler.codegen.schedules.cuda.contraction.plan import feasible_plans
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.targets.hopper import H100

F32 = np.dtype(np.float32)
on_a_card = pytest.mark.usefixtures("cuda_card")


def exact(*shape, dtype=np.float32):
    return (np.rint(normal(*shape) * 16) / 64).astype(dtype)


def layer(depth, columns, dtype=np.float32):
    weights, bias = exact(depth, columns, dtype=dtype), exact(columns)
    return lambda x: tb.relu(tb.matmul(x, tb.constant(weights), bias.dtype) + tb.constant(bias))


def convolution(channels, filters, *slides, groups=1, dtype=np.float32):
    weights = exact(filters, channels // groups, *(slide.size for slide in slides), dtype=dtype)
    return lambda x: tb.conv(x, tb.constant(weights), slides, groups, dtype=F32)


def einsum(equation):
    labels, result = equation.split("->")
    return lambda *xs: tb.contract([*zip(xs, labels.split(","), strict=True)], result, F32)


class Case(NamedTuple):
    model: object
    arrays: list
    ways: str
    """Those of its left and right sides."""
    precision: str = "f32"
    dims: dict | None = None
    also: tuple = ()


def halves(*shapes):
    return [exact(*shape, dtype=np.float16) for shape in shapes]


PADDED = tb.Slide(3, low=1, high=1)
CASES = {
    "weights": Case(layer(328, 392, np.float16), halves((333, 328)), "BULK PANELS"),
    "odd columns": Case(layer(72, 131, np.float16), halves((70, 72)), "BULK PANELS"),
    "bf16": Case(layer(80, 72, bfloat16), [exact(3, 50, 80, dtype=bfloat16)], "BULK PANELS"),
    "rounded input": Case(layer(100, 72), [exact(90, 100)], "COMPUTED PANELS", "f16"),
    "odd sum": Case(layer(77, 40), [exact(90, 77)], "COMPUTED BULK", "bf16"),
    "batches": Case(einsum("bmk,bkn->bmn"), halves((3, 70, 88), (3, 88, 40)), "BULK BULK"),
    "turned left": Case(einsum("bkm,kn->bmn"), halves((1, 90, 72), (90, 40)), "BULK BULK"),
    "heads": Case(einsum("mhk,khn->hmn"), halves((70, 3, 24), (24, 3, 48)), "BULK BULK"),
    "parts": Case(layer(328, 136), [normal(200, 328)], "COMPUTED COMPUTED"),
    "odd parts": Case(einsum("km,kn->mn"), [normal(77, 67), normal(77, 35)], "COMPUTED COMPUTED"),
    "parts by bf16": Case(layer(96, 72, bfloat16), [normal(70, 96)], "COMPUTED PANELS"),
    "parts by f16": Case(layer(96, 72, np.float16), [normal(70, 96)], "COMPUTED COMPUTED"),
    "windows": Case(
        convolution(24, 136, PADDED, PADDED, dtype=np.float16),
        halves((3, 24, 13, 11)),
        "GATHERED PANELS",
    ),
    "strides and dilation": Case(
        convolution(16, 24, tb.Slide(3, 2, 2, 1, 3), tb.Slide(2, 3), dtype=np.float16),
        halves((2, 16, 19, 17)),
        "GATHERED BULK",
    ),
    "groups": Case(
        convolution(48, 64, PADDED, groups=2, dtype=np.float16),
        halves((2, 48, 50)),
        "GATHERED BULK",
    ),
    "slabs of channels": Case(
        convolution(128, 72, tb.Slide(3, 2, 2, 1, 3), tb.Slide(2, 3, low=1), dtype=np.float16),
        halves((3, 128, 19, 17)),
        "WINDOWS PANELS",
    ),
    "one image": Case(
        convolution(64, 72, PADDED, PADDED, dtype=np.float16),
        halves((1, 64, 14, 15)),
        "WINDOWS PANELS",
    ),
    "every other pixel": Case(
        convolution(64, 72, *[tb.Slide(1, 2)] * 2, dtype=np.float16),
        halves((2, 64, 14, 15)),
        "WINDOWS PANELS",
    ),
    "sound of any length": Case(
        convolution(64, 72, tb.Slide(5, 2, low=2, high=2), dtype=np.float16),
        halves((2, 64, 50)),
        "WINDOWS PANELS",
        dims={2: "n", 50: "t"},
        also=[halves((1, 64, 1)), halves((3, 64, 1001))],
    ),
    "volumes": Case(
        convolution(64, 72, *[PADDED] * 3, dtype=np.float16),
        halves((2, 64, 4, 5, 6)),
        "WINDOWS PANELS",
    ),
    "windows in parts": Case(
        convolution(16, 40, PADDED, PADDED), [normal(2, 16, 9, 12)], "COMPUTED COMPUTED"
    ),
    "three channels": Case(
        convolution(3, 32, *[tb.Slide(7, 2, low=3, high=3)] * 2),
        [exact(2, 3, 30, 33)],
        "COMPUTED BULK",
        "f16",
    ),
    "patches": Case(
        convolution(3, 72, *[tb.Slide(8, 8)] * 2), [exact(5, 3, 32, 40)], "COMPUTED PANELS", "bf16"
    ),
    "any rows": Case(
        layer(136, 72, np.float16),
        halves((5, 136)),
        "BULK PANELS",
        dims={5: "m"},
        also=[halves((rows, 136)) for rows in (0, 1, 64, 20_000)],
    ),
    "any image": Case(
        convolution(8, 72, PADDED, PADDED, dtype=np.float16),
        halves((2, 8, 5, 6)),
        "GATHERED PANELS",
        dims={2: "n", 5: "h", 6: "w"},
        also=[halves((1, 8, 1, 1)), halves((3, 8, 40, 37))],
    ),
    "any sizes": Case(
        tb.matmul,
        [exact(3, 4), exact(4, 5)],
        "COMPUTED COMPUTED",
        "f16",
        dims={3: "m", 4: "k", 5: "n"},
        also=[[exact(m, k), exact(k, n)] for m, k, n in [(1, 1, 1), (9, 0, 4), (170, 141, 150)]],
    ),
}


@pytest.fixture
def chosen(monkeypatch):
    """The plans that were chosen."""
    plans = []

    def choose(*arguments):
        plans.append(choose_plan(*arguments))
        return plans[-1]

    monkeypatch.setattr(contraction, "choose_plan", choose)
    return plans


def force(monkeypatch, blocking, sharers, splits):
    def choose(kernel, device, sides):
        plans = {(p.blocking, p.sharers, p.splits): p for p in feasible_plans(device, sides)}
        return plans.get((blocking, sharers, splits)) or choose_plan(kernel, device, sides)

    monkeypatch.setattr(contraction, "choose_plan", choose)


def compiled(case):
    module = build(case.model, *case.arrays, dims=case.dims)
    return module, compile_verified(module, "cuda", precision=case.precision)


def check(case):
    module, program = compiled(case)
    with tensmith.load(program, "cuda") as model:
        for inputs in (case.arrays, *case.also):
            assert_matches(model(*inputs), interpreter.run(module, "main", inputs))


def run(model, *arrays):
    with tensmith.load(compile_verified(build(model, *arrays), "cuda"), "cuda") as loaded:
        return loaded(*arrays)


@pytest.mark.parametrize("name", ["one image", "groups", "odd parts", "any sizes"])
def test_each_way_assembles(name, chosen):
    kernels = assembled(compiled(CASES[name])[1])["cuda:sm_90a"]
    assert " ".join(way.name for way in chosen[-1].ways) == CASES[name].ways
    assert any("wgmma.mma_async" in kernel.code for kernel in kernels)


@pytest.mark.parametrize("dims", [{}, {20_000: "k"}])
def test_a_sum_of_f32_that_could_drift_stays_in_threads(dims, chosen):
    compiled(Case(tb.matmul, [normal(8, 20_000), normal(20_000, 16)], "", dims=dims))
    assert not chosen


@on_a_card
@pytest.mark.parametrize("name", CASES)
def test_values(name, chosen):
    check(CASES[name])
    assert " ".join(way.name for way in chosen[-1].ways) == CASES[name].ways


@on_a_card
@pytest.mark.parametrize(("sharers", "splits"), [(1, 1), (2, 1), (1, 2), (1, 8)])
@pytest.mark.parametrize("blocking", H100.blockings, ids=str)
def test_each_blocking(blocking, sharers, splits, monkeypatch):
    force(monkeypatch, blocking, sharers, splits)
    for name in ("any rows", "windows", "one image", "parts"):
        check(CASES[name])


@on_a_card
@pytest.mark.parametrize("format", ["int8", "int4"])
def test_compressed_weights(format):
    x = normal(70, 128)
    module = build(layer(128, 72), x)
    compressed = run_until(module, "compress-weights", weights=format)
    with tensmith.load(compile_verified(module, "cuda", weights=format), "cuda") as model:
        assert_matches(model(x), interpreter.run(compressed, "main", [x]))


@on_a_card
def test_a_result_may_overwrite_its_residual():
    def model(x):
        residual = tb.exp(x)
        return tb.matmul(residual, tb.constant(exact(200, 200))) + tb.tanh(residual)

    check(Case(model, [exact(3001, 200)], ""))


@on_a_card
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_infinities_and_nan_reach_only_their_own_sums(dtype):
    a, b = abs(normal(70, 200)).astype(dtype), normal(200, 40).astype(dtype)
    a[1, -1] = b[3, 2] = np.inf
    a[69, 7], a[5, 3], b[-1, 39] = np.nan, 0, -np.inf
    check(Case(einsum("mk,kn->mn"), [a, b], ""))


@on_a_card
@pytest.mark.parametrize("scales", [(1e-39, 1e30), (1e-20, 1e-18), (3e37, 1e-30), (1e18, 1e18)])
def test_parts_keep_the_range_of_f32(scales):
    a, b = (normal(*s) * np.float32(n) for s, n in zip([(70, 96), (96, 40)], scales, strict=True))
    expected = a.astype(np.float64) @ b
    assert np.linalg.norm(run(tb.matmul, a, b) - expected) < 5e-7 * np.linalg.norm(expected)


@on_a_card
@pytest.mark.parametrize("depth", [64, 4096])
@pytest.mark.parametrize("signs", [np.positive, np.abs])
def test_parts_are_as_accurate_as_a_sum_in_f32(depth, signs):
    a, b = signs(normal(64, depth)), signs(normal(depth, 48))
    expected = a.astype(np.float64) @ b
    plain = np.zeros_like(expected, np.float32)
    for column, row in zip(a.T.astype(np.float64), b, strict=True):
        plain = (plain + np.outer(column, row)).astype(np.float32)
    assert np.linalg.norm(run(tb.matmul, a, b) - expected) <= np.linalg.norm(plain - expected)
