"""A matmul through every record of a matrix instruction."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.compiled import compile_verified
from support.instructions import named, using
from support.models import assert_matches, build, normal, run_until, weights

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.targets.instructions import INSTRUCTIONS


def operands(instruction, *shapes):
    """Numbers that the instruction takes as they are. Pairs of i16 are made of bytes."""
    if instruction.left == bfloat16:
        return [normal(*shape).astype(bfloat16).astype(np.float32) for shape in shapes]
    kinds = [
        np.int8 if kind == np.int16 else kind for kind in (instruction.left, instruction.right)
    ]
    rng = np.random.default_rng(0)
    extremes = (rng.choice([0, 3, 90, 127, 128, 255], shape) for shape in shapes)
    return [x.astype(kind) for x, kind in zip(extremes, kinds, strict=True)]


def check_matmul(instruction, target, rows, depth, columns, dims=None):
    x, w = operands(instruction, (max(rows), depth), (depth, columns))
    wide = np.dtype(np.float32 if x.dtype.kind == "f" else np.int32)
    module = build(lambda x: tb.matmul(x, tb.constant(w), wide), x, dims=dims)
    model = tensmith.load(compile_verified(module, target, precision="bf16"))
    for count in rows:
        expected = x[:count].astype(np.float64) @ w
        np.testing.assert_allclose(model(x[:count]), expected, rtol=0, atol=1e-6 * depth)


@pytest.mark.parametrize(
    "instruction",
    [each for each in INSTRUCTIONS if "wasm" not in each.intrinsic],  # which needs an engine
    ids=lambda each: f"{each.intrinsic}-{each.features[0]}",
)
def test_each_instruction(instruction, monkeypatch):
    """An odd number of words keeps an instruction for two rows from standing in."""
    rows, depth = (
        (17, 64) if instruction.rows > 1 else (3, 18 if instruction.left == bfloat16 else 12)
    )
    with using(instruction, monkeypatch) as target:
        check_matmul(instruction, target, [rows], depth, 29)


def test_squares_for_any_number_of_rows_and_in_several_spans(monkeypatch):
    with using(instruction := named("bfmmla"), monkeypatch) as target:
        check_matmul(instruction, target, [1, 2, 11], 20_000, 9, dims={11: "n"})


def test_squares_in_a_convolution(monkeypatch):
    def model(x):
        return tb.relu(tb.conv(x, weights(10, 8, 3, 3), [tb.Slide(3, 2, 1, 1, 1)] * 2))

    x = normal(1, 8, 9, 13)
    with using(named("bfmmla"), monkeypatch) as target:
        rounded = run_until(build(model, x), "widen-activations", targets=target, precision="bf16")
        compiled = tensmith.load(compile_verified(build(model, x), target, precision="bf16"))
        assert_matches(compiled(x), interpreter.run(rounded, "main", [x]))
