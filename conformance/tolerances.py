"""A tolerance for each element, so that large outputs hide no error in small ones."""

import numpy as np

_LEAST_NEIGHBOURS = 8  # fewer may all be small by chance


def scales(expected: np.ndarray) -> np.ndarray:
    """What each element's rounding error is in proportion to.

    That is its own size, unless it is a sum that cancelled: then it is the size of the terms, for
    which the typical size of its neighbours stands. Those are the elements in its row, its column
    or another line through it, whichever are the smallest. No scale exceeds the largest element.
    """
    sizes = np.abs(np.ma.masked_equal(np.ma.masked_invalid(np.atleast_1d(expected)), 0))
    if not sizes.count():
        return np.zeros(np.shape(expected))
    typical = np.full(sizes.shape, np.inf)
    for axis in range(sizes.ndim):
        is_long = sizes.count(axis, keepdims=True) >= _LEAST_NEIGHBOURS
        medians = np.ma.filled(np.ma.median(sizes, axis, keepdims=True), np.inf)
        typical = np.minimum(typical, np.where(is_long, medians, np.inf))
    typical[np.isinf(typical)] = np.ma.median(sizes)
    return np.minimum(sizes.filled(0) + typical, sizes.max()).reshape(np.shape(expected))


def assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    """Each element may be off by `tolerance` times its scale. NaN and infinity must be the same."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    scale = scales(expected)
    wrong = ~np.isclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} differ by more than {tolerance} of their scale: "
        f"{actual[wrong][:4]} for {expected[wrong][:4]}, at scales of {scale[wrong][:4]}"
    )
