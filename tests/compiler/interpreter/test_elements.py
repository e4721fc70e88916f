import math
import operator

import numpy as np
import pytest
from support.mlir import parse

import tensmith
from tensmith.compiler import interpreter


def scalar(line, types, result, *arguments):
    """Runs `line` on arguments named %a, %b and %c."""
    parameters = ", ".join(f"%{name}: {type}" for name, type in zip("abc", types, strict=False))
    text = f"func.func @f({parameters}) -> {result} {{ %r = {line}\n return %r : {result} }}"
    return interpreter.run(parse(text), "f", arguments)[0]


def binary(name, type, a, b):
    return scalar(f"{name} %a, %b : {type}", [type, type], type, a, b)


def truncated(a, b):
    return int(a / b)


SIGNED = {
    "addi": operator.add,
    "muli": operator.mul,
    "divsi": truncated,
    "remsi": lambda a, b: a - b * truncated(a, b),
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: math.ceil(a / b),
    "maxsi": max,
}
UNSIGNED = {
    "divui": operator.floordiv,
    "remui": operator.mod,
    "ceildivui": lambda a, b: math.ceil(a / b),
    "minui": min,
}


@pytest.mark.parametrize("width", [4, 8, 32])
@pytest.mark.parametrize("name", [*SIGNED, *UNSIGNED])
def test_integers_wrap_as_pythons_do_modulo_the_width(name, width):
    half = 2 ** (width - 1)
    pairs = [(a, b) for a in (-half, -7, 0, 5, half - 1) for b in (-half, -4, 1, 3, half - 1)]
    if name in SIGNED:
        exact = [SIGNED[name](a, b) for a, b in pairs]
    else:
        exact = [UNSIGNED[name](a % (2 * half), b % (2 * half)) for a, b in pairs]
    columns = np.array(pairs, f"int{max(width, 8)}").T
    result = binary(f"arith.{name}", f"tensor<25xi{width}>", *columns)
    assert result.tolist() == [(n + half) % (2 * half) - half for n in exact]


@pytest.mark.parametrize(("a", "b", "why"), [(1, 0, "by zero"), (-128, -1, "by -1")])
def test_division_traps(a, b, why):
    with pytest.raises(tensmith.RunError, match=why):
        binary("arith.divsi", "i8", a, b)


@pytest.mark.parametrize(
    ("name", "a", "b", "expected"),
    [
        ("arith.maximumf", math.nan, 1, math.nan),
        ("arith.maxnumf", math.nan, 1, 1.0),
        ("arith.maximumf", -0.0, 0.0, 0.0),
        ("arith.minimumf", 0.0, -0.0, -0.0),
        ("arith.remf", -7, 4, -3.0),
        ("math.powf", -2, 2, 4.0),
    ],
)
@pytest.mark.parametrize("type", ["bf16", "f32"])
def test_float_corners(name, a, b, expected, type):
    assert repr(float(binary(name, type, a, b))) == repr(expected)


@pytest.mark.parametrize(
    ("predicate", "expected"), [("one", False), ("une", True), ("ord", False), ("uno", True)]
)
def test_comparing_with_nan(predicate, expected):
    assert scalar(f"arith.cmpf {predicate}, %a, %a : f32", ["f32"], "i1", math.nan) == expected


@pytest.mark.parametrize(
    ("name", "source", "result", "argument", "expected"),
    [
        ("extsi", "i1", "i32", True, -1),
        ("extui", "i1", "i32", True, 1),
        ("trunci", "i32", "i1", 2, False),
        ("uitofp", "i8", "f32", -1, 255),
        ("fptosi", "f32", "i8", -2.9, -2),
        ("fptosi", "f32", "i64", 1e30, 2**63 - 1),
        ("fptoui", "f32", "i8", -5, 0),
        ("fptosi", "f32", "i32", math.nan, 0),
    ],
)
def test_casts(name, source, result, argument, expected):
    line = f"arith.{name} %a : {source} to {result}"
    assert scalar(line, [source], result, argument) == expected


@pytest.mark.parametrize(
    ("name", "argument", "expected"),
    [("ctlz", 0, 16), ("ctlz", 5, 13), ("cttz", 0, 16), ("cttz", 24, 3), ("ctpop", -1, 16)],
)
def test_counting_bits(name, argument, expected):
    assert scalar(f"math.{name} %a : i16", ["i16"], "i16", argument) == expected
