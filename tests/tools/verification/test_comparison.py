import ml_dtypes
import numpy as np
import pytest

from tensmith.tools.verification.comparison import compare

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("dtype", "actual", "expected", "matches"),
    [
        (np.float32, [NAN, INF, -INF, 0], [NAN, INF, -INF, -0.0], True),
        (np.float32, [], [], True),
        (np.float32, 2, 2, True),
        (np.float32, [1e-7, 1, 2], [0, 1, 2], True),
        (np.float32, [NAN, 1], [0, 1], False),
        (np.float32, [0, 1], [NAN, 1], False),
        (np.float32, [3e38, 1], [INF, 1], False),
        (np.float32, [1e-9, 3e-9], [1e-9, 2e-9], False),
        (np.float32, [-1e9, -1e9, -1e9, 1.1], [-1e9, -1e9, -1e9, 1], False),
        (np.float32, [[1]], [1], False),
        (np.float32, [1.01], [1], False),
        (ml_dtypes.bfloat16, [1.01], [1], True),
        (ml_dtypes.bfloat16, [1.5], [1], False),
        (np.int64, [2**60 + 1], [2**60], False),
        (np.bool_, [True], [False], False),
    ],
)
def test_what_matches(dtype, actual, expected, matches):
    assert (not compare(np.array(actual, dtype), np.array(expected, dtype)).fault) == matches


def test_the_worst_element_is_quoted():
    actual, expected = np.float32([[0, 2.5], [2, 3]]), np.float32([[0, 2], [2, 2]])
    fault = "differs in 2 of 4 values; at [1, 1] it is 3.0, expected 2.0"
    assert compare(actual, expected) == (1, 0.25, fault)
    assert not compare(actual, expected, tolerance=0.25).fault
