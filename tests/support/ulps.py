"""Test points for math functions, and errors in units of the last place."""

import numpy as np


def special_values(dtype):
    info = np.finfo(dtype)
    edges = [info.smallest_subnormal, info.smallest_normal, info.max, 1 + info.eps, 1 - info.epsneg]
    positive = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 8, 1000, np.inf, *edges], dtype)
    return np.concatenate([positive, -positive, [dtype(np.nan)]])


def sample(dtype, count, seed=0):
    """Any bit patterns, the ranges where functions bend, and points near 0, 1 and n pi / 2."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    size = count // 8
    patterns = rng.integers(0, 256, 2 * size * info.bits // 8, np.uint8).view(dtype)
    reach = 1.05 * -np.log(float(info.smallest_subnormal))
    small = rng.choice([-1, 1], size) * 2 ** rng.uniform(-info.nmant - 2, 0, size)
    turns = np.round(2 ** rng.uniform(0, info.nmant, size)) * (np.pi / 2)
    ranges = [rng.uniform(-limit, limit, size) for limit in (1, 6, reach)]
    drawn = np.concatenate([*ranges, small, 1 + small, turns]).astype(dtype)
    return rng.permutation(np.concatenate([patterns[~np.isnan(patterns)], drawn]))


def ulps(actual, exact):
    """How far each result is from a more precise one. A wrong NaN or zero's sign is infinite."""
    with np.errstate(all="ignore"):
        rounded, info = exact.astype(actual.dtype), np.finfo(actual.dtype)
        exponent = np.frexp(np.maximum(np.abs(exact), info.smallest_normal))[1]
        errors = np.ldexp(np.abs(actual - exact), info.nmant + 1 - exponent).astype(np.float64)
    errors[(actual == rounded) & np.isinf(rounded) | np.isnan(actual) & np.isnan(exact)] = 0
    errors[np.isnan(errors) | (exact == 0) & (np.signbit(actual) != np.signbit(exact))] = np.inf
    return errors
