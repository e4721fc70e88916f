import math

import numpy as np
import pytest
from support.onnx_models import parse

import tensmith
from tensmith.tools.calibration.samples import Sample, errors_of, with_margin


@pytest.fixture(scope="module")
def identity():
    source = parse("(float[n] x) => (float[n] y) { y = Identity(x) }")
    return tensmith.load(tensmith.compile(source), threads=1).functions["main"]


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3, 5], [3, 4], 0.2),
        ([3, 5, -np.inf, np.nan], [3, 4, -np.inf, np.nan], 0.2),
        ([3, 4, 0], [3, 4, np.inf], math.inf),
        ([3, np.nan], [3, 4], math.inf),
        ([3], [3, 3], math.inf),
        ([1e-9], [0], math.inf),
        ([0], [0], 0),
        ([], [], 0),
    ],
)
def test_errors(identity, actual, expected, error):
    sample = Sample([np.float32(actual)], [np.float32(expected)])
    assert errors_of(identity, sample) == [pytest.approx(error)]


def test_the_margin_grows_with_spread_and_shrinks_with_samples():
    even, spread = np.ones((32, 1)), np.linspace(0.2, 1, 32)[:, None]
    assert 1 < with_margin(even) < with_margin(spread)
    assert with_margin(even) < with_margin(even[:4]) < with_margin(even[:1])
