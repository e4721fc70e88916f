"""Ops that are shorthand compute the right thing once expanded."""

import itertools

import numpy as np
import pytest
from support.mlir import parse

from tensmith.compiler import interpreter, mlir
from tensmith.compiler.dialects.cf import SwitchOp
from tensmith.compiler.dialects.composite import CompositeOp
from tensmith.compiler.ir import Builder


def expanded(text):
    module = parse(text)
    for op in [*module.find(CompositeOp), *module.find(SwitchOp)]:
        op.replace_with(op.expand(Builder.before(op)))
    mlir.verify(module)
    return lambda *arguments: [r.item() for r in interpreter.run(module, "f", list(arguments))]


@pytest.mark.parametrize("width", [8, 32, 64])
def test_extended_arithmetic_agrees_with_pythons_integers(width):
    t, dtype, modulus = f"i{width}", np.dtype(f"int{width}"), 1 << width
    run = expanded(f"""
        func.func @f(%a: {t}, %b: {t}) -> ({t}, {t}, {t}, i1) {{
          %s:2 = arith.mulsi_extended %a, %b : {t}
          %u:2 = arith.mului_extended %a, %b : {t}
          %c:2 = arith.addui_extended %a, %b : {t}, i1
          return %s#0, %s#1, %u#1, %c#1 : {t}, {t}, {t}, i1
        }}""")
    values = 0, 1, -1, -modulus // 2, modulus // 2 - 1, modulus // 3, -modulus // 7
    for a, b in itertools.product(values, repeat=2):
        x, y = a % modulus, b % modulus
        expected = a * b, (a * b) >> width, (x * y) >> width, (x + y) >> width
        found = run(dtype.type(a), dtype.type(b))
        assert [n % modulus for n in found] == [n % modulus for n in expected], (a, b)


@pytest.mark.parametrize("x", [0.0, 1e-40, -0.5, 3.0, -np.inf, np.nan])
def test_classes_of_floats(x):
    run = expanded("""
        func.func @f(%x: f32, %low: f32, %high: f32) -> (i1, i1, i1, i1, f32) {
          %0 = math.isnan %x : f32
          %1 = math.isinf %x : f32
          %2 = math.isfinite %x : f32
          %3 = math.isnormal %x : f32
          %4 = math.clampf %x to [%low, %high] : f32
          return %0, %1, %2, %3, %4 : i1, i1, i1, i1, f32
        }""")
    x = np.float32(x)
    expected = [np.isnan(x), np.isinf(x), np.isfinite(x), x in (-0.5, 3.0), np.clip(x, -1, 1)]
    np.testing.assert_array_equal(run(x, np.float32(-1), np.float32(1)), expected)


def test_a_switch_takes_the_matching_case_or_the_default():
    run = expanded("""
        func.func @f(%n: i32, %a: i8, %b: i8, %c: i8) -> i8 {
          cf.switch %n : i32, [default: ^end(%a : i8), -1: ^end(%b : i8), 7: ^end(%c : i8)]
        ^end(%r: i8):
          return %r : i8
        }""")
    assert [run(np.int32(n), *np.int8([10, 20, 30]))[0] for n in (0, -1, 7)] == [10, 20, 30]
