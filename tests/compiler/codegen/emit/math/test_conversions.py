import ml_dtypes
import numpy as np
import pytest
from support.kernels import applying, elementwise
from support.ulps import special_values

from tensmith.compiler.dialects import math
from tensmith.compiler.ir import types

NARROW = [np.float16, ml_dtypes.bfloat16]
targets = pytest.mark.parametrize("target", ["cpu", "cpu:x86-64"])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def convert(x, dtype, **options):
    element, unsigned = types.element_for(np.dtype(dtype)), np.dtype(dtype).kind == "u"
    return elementwise(lambda x: x.to(element, unsigned), x, result=element, **options).view(dtype)


def assert_same(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


def every(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def around_ties(narrow, wide):
    """Each point half way between two narrow floats, and its neighbours."""
    exact = every(narrow).astype(wide)
    ties = exact[:-1] / 2 + exact[1:] / 2
    near = [np.nextafter(ties, wide(way)) for way in (-np.inf, np.inf)]
    return np.concatenate(
        [exact, ties, *near, special_values(wide), np.array([65520, 65519], wide)]
    )


@targets
@pytest.mark.parametrize("narrow", NARROW)
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_narrow_float_extends_exactly(narrow, wide, target):
    assert_same(convert(every(narrow), wide, target=target), every(narrow))


@targets
@pytest.mark.parametrize(
    ("narrow", "wide"), [*((narrow, np.float32) for narrow in NARROW), (np.float16, np.float64)]
)
def test_truncation_rounds_once_to_even(narrow, wide, target):
    x = around_ties(narrow, wide)
    assert_same(convert(x, narrow, target=target), x.astype(narrow))


@pytest.mark.parametrize("narrow", NARROW)
@pytest.mark.parametrize("lanes", [0, 16])
def test_each_narrow_op_rounds_its_result(narrow, lanes):
    x, y = every(narrow), np.random.default_rng(0).permutation(every(narrow))

    def formula(x, y):
        return (x < y).select(x * y + 0.75, abs(x / y).apply(math.SqrtOp))

    expected = np.where(x < y, x * y + narrow(0.75), np.sqrt(np.abs(x / y)))
    assert_same(elementwise(formula, x, y, lanes=lanes), expected)


@pytest.mark.parametrize("narrow", NARROW)
def test_narrow_functions_are_within_one_step(narrow):
    x = np.linspace(-8, 8, 999).astype(narrow)
    actual, expected = elementwise(applying(math.ExpOp), x), np.exp(x.astype("d")).astype(narrow)
    assert np.abs(actual.view(np.int16) - expected.view(np.int16)).max() <= 1


@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_float_to_integer_saturates(source, dtype):
    info = np.iinfo(dtype)
    ends = np.array([info.min, info.max], np.float64).astype(source)
    x = np.concatenate([special_values(source), ends, np.nextafter(ends, source(0))])
    expected = [0 if np.isnan(v) else int(min(max(v, info.min), info.max)) for v in x.tolist()]
    assert convert(x, dtype).tolist() == expected
