"""The builder's own promises, apart from any source format."""

import numpy as np
import pytest

from tensmith import CompileError
from tensmith.compiler import interpreter
from tensmith.compiler.dialects import cf, linalg, tensor
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.ir.verifier import verify


def build(function, *shapes, dtype=dtypes.float32):
    inputs = [tb.Input(f"x{n}", dtype, shape) for n, shape in enumerate(shapes)]
    module = ModuleOp()
    module.body.insert(tb.entry_point("main", inputs, lambda *xs: [("y", function(*xs))]))
    verify(module)
    return module


def run(module, *arrays):
    return interpreter.run(module, "main", arrays)[0]


@pytest.mark.parametrize(
    "key",
    [np.s_[-1], np.s_[1:], np.s_[:-2, None], np.s_[..., ::-2], np.s_[5:0:-1, 1], np.s_[2:1]],
    ids=str,
)
def test_subscripts_are_numpys(key):
    module = build(lambda x: x[key], ("n", 3))
    for length in (1, 2, 7):
        x = np.arange(3 * length, dtype=np.float32).reshape(length, 3)
        np.testing.assert_array_equal(run(module, x), x[key], strict=True)


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [(tb.floor_divide, np.floor_divide), (tb.remainder, np.remainder), (tb.fmod, np.fmod)],
)
@pytest.mark.parametrize("dtype", [dtypes.int32, dtypes.float32], ids=str)
def test_division_is_the_same_folded_and_at_run_time(ours, numpys, dtype):
    a = np.arange(-9, 10).astype(dtype)
    for b in np.array([[4], [-4]], dtype):
        expected = numpys(a, b)
        np.testing.assert_array_equal(run(build(ours, (19,), (1,), dtype=dtype), a, b), expected)
        folded = build(lambda b=b: ours(tb.constant(a), tb.constant(b)))
        np.testing.assert_array_equal(run(folded), expected)


def test_floor_division_by_zero_and_infinity_is_numpys():
    a, b = np.float32([[-3], [0], [1], [np.inf]]), np.float32([0, -0.0, np.inf, -np.inf, 0.1])
    with np.errstate(all="ignore"):
        expected = a // b
    np.testing.assert_array_equal(run(build(tb.floor_divide, a.shape, b.shape), a, b), expected)


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.int32, dtypes.int64], ids=str)
def test_floats_saturate_when_folded_as_at_run_time(dtype):
    x = np.float32([-np.inf, -1e20, -1.5, np.nan, 127.9, 2.0**63, np.inf])
    low, high = dtypes.limits(dtype)
    expected = [low, low, -1, 0, 127, high, high]
    assert run(build(lambda y: y.astype(dtype), x.shape), x).tolist() == expected
    assert tb.constant(x).astype(dtype).constant.tolist() == expected


def test_positions_in_the_loops_become_maps_and_others_gathers():
    strided = build(lambda x: tb.compute((4,), lambda i: x.at(2 * i[0] + 1)), (9,))
    assert [str(map) for map in strided.find(linalg.GenericOp)[0].maps[0].results] == ["d0 * 2 + 1"]
    assert not strided.find(tensor.ExtractOp)
    assert build(lambda x: tb.flip(x, 0), ("n",)).find(tensor.ExtractOp)


def test_equal_sizes_broadcast_for_free():
    module = build(lambda a, b: tb.flatten(a) + tb.flatten(b), ("n", "m", 2), ("m", 2, "n"))
    assert not module.find(tensor.ExtractOp)
    assert not module.find(cf.AssertOp)


def test_a_size_is_checked_once():
    def model(x):
        count = (tb.from_known(x.shape[0]) - 10) / 5 + 1  # rounds towards zero
        y = tb.max_pool(x, [tb.Slide(10, stride=5)])
        return tb.pad(y, [(2, 3)])[2:-3] + tb.arange(count.integer(), y.dtype)

    module = build(model, ("n",))
    [check] = module.find(cf.AssertOp)
    assert "'n' must be at least 10" in check.message
    assert not module.find(tensor.ExtractOp)


def test_a_nan_in_attention_is_not_taken_for_a_masked_row():
    module = build(
        lambda q, mask: tb.attention(q[:1], q[1:], q[1:], mask, 1.0, True), (2, 2), (1, 1)
    )
    q = np.float32([[np.nan, 1], [2, 3]])
    assert np.isnan(run(module, q, np.float32([[0]]))).all()
    assert np.isnan(run(module, q, np.float32([[-np.inf]]))).all()
    assert not run(module, np.nan_to_num(q), np.float32([[-np.inf]])).any()


def test_narrow_floats_are_summed_in_f32():
    ones = np.ones(4096, np.float16)
    assert run(build(tb.sum, (4096,), dtype=dtypes.float16), ones) == 4096


def test_control_flow_keeps_ranks():
    def model(x):
        return tb.cond((x[0] > 0).integer(), lambda: [x], lambda: [x[0]])[0]

    with pytest.raises(CompileError, match=r"joins float32\[2\] and float32\[\]"):
        build(model, (2,))
