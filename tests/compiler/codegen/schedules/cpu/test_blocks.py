"""Matmuls whose kernels round their left operand to bytes, block by block."""

import numpy as np
import pytest
from support.compiled import compile_verified
from support.instructions import named, using
from support.models import assert_matches, build, normal

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.dialects.quantized import BlockFormat
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.precision import codes
from tensmith.compiler.targets.instructions import INSTRUCTIONS

DEPTH, COLUMNS = 128, 293


def in_blocks(x, size):
    blocks = x.reshape(*x.shape[:-1], -1, size)
    scales = abs(blocks).max(-1, keepdims=True) * np.float32(1 / 127)
    return (np.rint(blocks * (1 / scales)) * scales).reshape(x.shape)


def quantized(bits, dtype, group, *batch):
    """Makes weights with every code, and with offsets if those are unsigned."""
    random, low = np.random.default_rng(bits), -(1 << bits - 1) * (dtype == np.int8)
    whole = random.integers(low, low + (1 << bits), (*batch, DEPTH, COLUMNS)).astype(dtype)
    data = codes.packed(whole, BlockFormat(bits, axis=len(batch))).view(dtype)
    scales = normal(*batch, DEPTH // group, COLUMNS) / np.float32(1 << bits)
    offsets = None if low else tb.constant(whole[..., ::group, :])
    parts = tb.constant(data), tb.constant(scales), offsets
    return tb.dequantize(*parts, scales.dtype, axis=-2, group=group, packed=(bits, DEPTH))


def check(model, block, inputs, dims=None, target="cpu"):
    module = build(model, inputs[-1], dims=dims)
    compiled = tensmith.load(compile_verified(module, target, precision="int8"))
    for x in inputs:
        assert_matches(compiled(x), interpreter.run(module, "main", [in_blocks(x, block)]))
    return compiled


@pytest.mark.parametrize(
    ("bits", "dtype", "group"), [(4, np.int8, 32), (5, np.uint8, 64), (6, np.uint8, 128)]
)
def test_each_format(bits, dtype, group):
    check(lambda x: x @ quantized(bits, dtype, group), min(group, 64), [normal(2, DEPTH)])


@pytest.mark.parametrize("mnemonic", ["vpdpbusd", "pmaddw", "pmadd", "sdot"])
@pytest.mark.parametrize(("bits", "dtype"), [(4, np.uint8), (8, np.int8), (8, np.uint8)])
def test_each_instruction(mnemonic, bits, dtype, monkeypatch):
    with using(named(mnemonic), monkeypatch) as target:
        check(lambda x: x @ quantized(bits, dtype, 32), 32, [normal(1, DEPTH)], target=target)


@pytest.mark.parametrize(
    ("instruction", "bits"), [("avx2.pmadd", n) for n in (3, 4, 5, 6, 7, 8)] + [("sse2.pmadd", 4)]
)
def test_the_largest_products_overflow_no_sum_of_16_bits(instruction, bits, monkeypatch):
    whole = np.tile(np.uint8([(1 << bits) - 1, 0]), (DEPTH, 128))
    parts = codes.packed(whole, BlockFormat(bits)).view(np.uint8), normal(DEPTH // 64, 256)

    def model(x):
        data, scales = map(tb.constant, parts)
        format = {"axis": 0, "group": 64, "packed": (bits, DEPTH)}
        return x @ tb.dequantize(data, scales, None, scales.dtype, **format)

    x = np.float32([[1], [-1]]).repeat(DEPTH, 1)
    [found] = (each for each in INSTRUCTIONS if instruction in each.intrinsic)
    with using(found, monkeypatch) as target:
        check(model, 64, [x], target=target)


def test_any_number_of_rows_and_only_those_with_nan_are_lost():
    inputs = [normal(rows, DEPTH) for rows in (1, 3, 8, 45)]
    model = check(lambda x: tb.relu(x @ quantized(4, np.uint8, 64)), 64, inputs, {45: "rows"})
    x = inputs[2].copy()
    x[1, 5], x[2], x[3] = np.nan, 0, x[3] * np.float32(1e30)
    y = model(x)
    assert np.isnan(y[1]).all() and not y[2].any()
    assert_matches(y[3:4] / np.float32(1e30), [model(inputs[2][3:4])])
    np.testing.assert_array_equal(y[4:], model(inputs[2])[4:])


def test_a_stack_of_matrices():
    check(lambda x: x @ quantized(4, np.uint8, 32, 3), 32, [normal(3, 2, DEPTH)])
