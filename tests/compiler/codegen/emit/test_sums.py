"""Long sums of equal terms, on which a running sum drifts most, against NumPy in f64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import gpu
from support.compiled import compile_verified
from support.devices import DEVICES
from support.models import build
from support.onnx_models import parse

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb


def flat(*shape):
    return np.full(shape, 0.1, np.float32)


@pytest.fixture(params=DEVICES)
def load(request, monkeypatch):
    if request.param != "cpu":
        gpu.choose(request.param, monkeypatch)
        return gpu.load
    return lambda module: tensmith.load(compile_verified(module))


def assert_precise(actual, expected, tolerance=1e-6):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=0)


@pytest.mark.parametrize("dims", [{}, {301: "h", 333: "w"}])
def test_sums_along_any_axes(load, dims):
    all_axes = [(0, 1), (1, 2), (0, 2), None]

    def sums(x):
        rows = x.reshape((-1, 8))
        return [*(tb.sum(x, axes) for axes in all_axes), tb.sum(rows, 0), tb.sum(rows, 1)]

    x = flat(301, 333, 8)
    wide, module = x.astype(np.float64), build(sums, x, dims=dims)
    rows = wide.reshape(-1, 8)
    expected = [*(wide.sum(axes) for axes in all_axes), rows.sum(0), rows.sum(1)]
    with load(module) as model:
        assert_precise(model(x), expected)
    assert_precise(interpreter.run(module, "main", [x]), expected)


def test_a_norm_and_a_pool_after_a_convolution(load):
    def network(x):
        y = tb.conv(x, tb.constant(np.ones((16, 3, 1, 1), np.float32)), [tb.Slide(1)] * 2)
        window = [tb.Slide(200, 100)] * 2
        return tb.standardize(y, (2, 3), 1e-5)[0], tb.average_pool(y, window, False, False)

    x = np.full((1, 3, 400, 400), 0.9, np.float32)
    x[..., 190:210, :] = 0.1
    y = torch.from_numpy(x).double().sum(1, keepdim=True).expand(1, 16, 400, 400)
    expected = torch.nn.functional.instance_norm(y), torch.nn.functional.avg_pool2d(y, 200, 100)
    with load(build(network, x)) as model:
        assert_precise(model(x), expected, 1e-5)


@pytest.mark.parametrize("dims", [{}, {200_003: "n"}])
def test_long_products(load, dims):
    a, b = flat(9, 200_003), np.ones((200_003, 20), np.float32)
    module = build(lambda a, b: [tb.matmul(a, b), tb.matmul(a[:1], b)], a, b, dims=dims)
    product = a.astype(np.float64) @ b
    with load(module) as model:
        assert_precise(model(a, b), [product, product[:1]], 3e-6)
        if dims:
            assert not model(a[:, :0], b[:0])[0].any()
    assert_precise(interpreter.run(module, "main", [a, b]), [product, product[:1]])


def test_what_is_not_finite_survives_the_runs(load):
    x = flat(5, 1000)
    x[0, 40], x[1, 999], x[2, [3, 900]], x[3], x[4, :500] = np.inf, np.nan, -np.inf, 3e38, 0
    x[2, 900] = np.inf
    module = build(lambda x, y: [tb.sum(x, 1), tb.sum(y, 0), tb.cumsum(x, 1)], x, x.T)
    with np.errstate(all="ignore"):
        totals = x.astype(np.float64).cumsum(1).astype(np.float32)
    with load(module) as model:
        assert_precise(model(x, x.T), [totals[:, -1], totals[:, -1], totals])


@pytest.mark.parametrize("dims", [{}, {50_001: "n"}])
def test_running_sums(load, dims):
    def scans(x):
        return tb.cumsum(x, 0), tb.cumsum(x, 0, exclusive=True, reverse=True)

    x = flat(50_001, 5)
    x[::3] = 0
    wide = x.astype(np.float64)
    with load(build(scans, x, dims=dims)) as model:
        forward, backward = model(x)
    assert_precise([forward, backward], [wide.cumsum(0), wide[::-1].cumsum(0)[::-1] - wide])
    assert (np.diff(forward, axis=0) >= 0).all()


def test_running_sums_of_the_frameworks():
    class Scans(torch.nn.Module):
        def forward(self, x):
            return x.cumsum(0), x.logcumsumexp(0)

    x = flat(2_000_000)
    expected = Scans()(torch.from_numpy(x).double())
    sums, logarithms = tensmith.load(tensmith.compile(Scans(), (torch.from_numpy(x),)))(x)
    by_jax = tensmith.load(tensmith.compile(jnp.cumsum, (x,)))(x)
    assert_precise([sums, by_jax], [expected[0]] * 2)
    assert_precise([logarithms], expected[1:], 1e-5)


@pytest.mark.parametrize(("rows", "dims"), [(40, {}), (30_000, {10_001: "n"})])
def test_scattered_sums(load, rows, dims):
    def sums(x, places, terms):
        spread = tb.broadcast_to(places, terms.shape)
        return [
            tb.scatter_nd(x, places, terms, Scalar.__add__),
            tb.scatter_along_axis(x, spread, terms, 0, Scalar.__add__),
            tb.scatter_nd(x.astype(half), places, terms.astype(half), Scalar.__add__),
        ]

    def oracle(dtype):
        total = x.astype(dtype).astype(np.float64)
        np.add.at(total, places[:, 0], terms.astype(dtype))
        return total

    x, terms, half = flat(rows, 4), flat(10_001, 4), np.dtype(np.float16)
    places = np.random.default_rng(0).integers(-rows, rows, (10_001, 1))
    places[::3], places[1::3], terms[0, 0] = 5, -1, np.inf
    with load(build(sums, x, places, terms, dims=dims)) as model:
        *wide, narrow = model(x, places, terms)
        assert_precise(wide, [oracle(np.float32)] * 2)
        assert_precise([narrow], [oracle(half)], 5e-4)
        with pytest.raises(tensmith.RunError, match="out of range"):
            model(x, places + rows, terms)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float16, 1e-3)])
def test_scattered_sums_of_the_frameworks(dtype, tolerance):
    class Sums(torch.nn.Module):
        def forward(self, x, at):
            zero, bag = x.new_zeros(1), torch.nn.functional.embedding_bag
            mean = zero.scatter_reduce(0, at, x, "mean", include_self=False)
            pooled = bag(at[None], x[:, None], mode="sum")[0]
            return zero.index_add(0, at, x), zero.scatter_add(0, at, x), mean * len(x), pooled

    def segments(x, at):
        return [jax.ops.segment_sum(x, at, count)[:1] for count in (1, 50_000)]

    def run(source, *examples):
        return tensmith.load(tensmith.compile(source, *examples))(x, at)

    x, at = flat(10_000).astype(dtype), np.zeros(10_000, np.int64)
    kind = "float" if dtype == np.float32 else "float16"
    text = f'({kind}[n] x, int64[n] at) => (y) {{ y = ScatterElements<reduction="add">(z, at, x) }}'
    results = [*run(Sums(), (torch.from_numpy(x), torch.from_numpy(at)))]
    results.append(run(parse(text, z=np.zeros(1, dtype))))
    at = at.astype(np.int32)
    results += run(segments, (x, at))
    assert_precise(results, [[x.sum(dtype=np.float64)]] * 7, tolerance)
