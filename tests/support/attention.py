"""Checks of attention that hold on every device, against NumPy."""

import numpy as np
from support.compiled import compile_verified
from support.models import assert_matches, build, normal

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.frontends import builder as tb

LOWEST = float(np.finfo(np.float32).min)


def check(model, arrays, expected, device, tolerance=2e-5):
    module = build(model, *arrays)
    assert_matches(interpreter.run(module, "main", arrays), [expected], tolerance)
    with tensmith.load(compile_verified(module, device), device=device) as loaded:
        assert_matches(loaded(*arrays), [expected], tolerance)


def softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


def with_two_masks(query, key, value, keep, bias):
    """As exporters spell it, with the guard that zeroes a row of NaN."""
    weights = tb.softmax(tb.where(keep, query @ tb.matrix_transpose(key), -1e9) + bias, -1)
    return tb.where(tb.isnan(weights), 0, weights) @ value


def poisoned_masks(queries, keep_shape):
    """Each head has one bad number, in a key or a value that one of the masks is over."""
    query, key, value = normal(5, queries, 8), normal(5, 9, 8) / 2, normal(5, 9, 12)
    keep, bias = normal(*keep_shape) > -0.5, np.zeros((queries, 9), np.float32)
    bias[:, 5] = LOWEST
    key[0, 3], key[1, 5], key[2, 5, 0], value[3, 5, 2] = np.nan, np.nan, np.inf, np.nan
    key[4, 0], value[4, 1, 7] = np.nan, np.inf
    if keep.shape[1] > 1:
        keep[:, 3], keep[:, 0] = False, True
    return query, key, value, keep, bias


def check_spelled_out(arrays, device):
    query, key, value, keep, bias = arrays
    with np.errstate(invalid="ignore"):
        weights = softmax(np.where(keep, query @ key.swapaxes(1, 2), np.float32(-1e9)) + bias)
        check(with_two_masks, arrays, np.nan_to_num(weights) @ value, device)


def check_unused_slots(queries, device, dtype=np.float32):
    lengths = np.int64([0, 1, 70, 256, 290, 300])
    shapes = (6, queries, 8), (6, 300, 8), (6, 300, 12)
    query, key, value = (normal(*shape, dtype=dtype) for shape in shapes)
    expected = []
    for q, k, v, length in zip(query, key, value, lengths, strict=True):
        expected.append(softmax(q @ k[:length].T * 0.3) @ v[:length])
        k[length:], v[length:] = np.nan, np.inf

    def model(query, key, value, lengths):
        return tb.attention(query, key, value, None, 0.3, lengths=lengths)

    check(model, (query, key, value, lengths), np.stack(expected), device)


def check_many_keys(queries, keys, device):
    """All weights but one are equal, and so are all values, so each addition rounds one way."""
    query, key = np.ones((queries, 4), np.float32), np.zeros((keys, 4), np.float32)
    key[0], row = 0.3, np.float32([0.1, 0.3, 0.7, 1.1])
    arrays = query, key, np.tile(row, (keys, 1))
    check(lambda *xs: tb.attention(*xs, None, 1.0), arrays, query * row, device, tolerance=5e-6)
