"""The host's integer arithmetic, against the interpreter, on the values at the edges."""

import itertools

import numpy as np
import pytest
from support.mlir import parse, transform
from support.passes import HOST_PASSES

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.dialects import arith
from tensmith.compiler.host.serialize import serialize

BINARY = ["addi", "subi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui"]
DIVISIONS = ["divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui"]
SHIFTS = ["shli", "shrsi", "shrui"]
DTYPES = {"i1": np.bool_, "i8": np.int8, "i32": np.int32, "i64": np.int64}


def edges(type):
    if type == "i1":
        return [False, True]
    limits = np.iinfo(DTYPES[type])
    return [limits.min, -9, -1, 0, 4, limits.max]


def assert_agrees(type, computations, right=None):
    """Each computation is the text of an op on `%a` and `%b`, and its result's type."""
    lines = "\n".join(f"%r{n} = {op}" for n, (op, _) in enumerate(computations))
    names = ", ".join(f"%r{n}" for n in range(len(computations)))
    results = ", ".join(result for _, result in computations)
    text = f"""func.func @main(%a: {type}, %b: {type}) -> ({results}) {{
      {lines}
      return {names} : {results}
    }}"""
    reference = parse(text)
    with tensmith.load(serialize(transform(text, *HOST_PASSES)), threads=1) as model:
        for pair in itertools.product(edges(type), right or edges(type)):
            inputs = [np.asarray(number, DTYPES[type]) for number in pair]
            try:
                expected = interpreter.run(reference, "main", inputs)
            except tensmith.RunError:
                with pytest.raises(tensmith.RunError, match="integer division"):
                    model(*inputs)
            else:
                np.testing.assert_equal(np.atleast_1d(model(*inputs)), expected, str(pair))


@pytest.mark.parametrize("type", DTYPES)
def test_arithmetic_and_comparisons(type):
    ops = [(f"arith.{name} %a, %b : {type}", type) for name in BINARY]
    ops += [(f"arith.cmpi {name}, %a, %b : {type}", "i1") for name in arith.CmpIOp.PREDICATES]
    assert_agrees(type, [*ops, (f"math.absi %a : {type}", type)])


@pytest.mark.parametrize("type", ["i8", "i64"])
@pytest.mark.parametrize("name", DIVISIONS)
def test_divisions(name, type):
    assert_agrees(type, [(f"arith.{name} %a, %b : {type}", type)])


@pytest.mark.parametrize("type", ["i8", "i64"])
def test_shifts(type):
    assert_agrees(type, [(f"arith.{name} %a, %b : {type}", type) for name in SHIFTS], [0, 1, 7])


@pytest.mark.parametrize("type", DTYPES)
def test_casts(type):
    position = list(DTYPES).index(type)
    narrower, wider = list(DTYPES)[:position], list(DTYPES)[position + 1 :]
    casts = [("trunci", to) for to in narrower]
    casts += [(name, to) for to in wider for name in ("extsi", "extui")]
    casts += [("index_cast", "index"), ("index_castui", "index")]
    assert_agrees(type, [(f"arith.{name} %a : {type} to {to}", to) for name, to in casts], [0])


def test_floats_pass_through_as_their_bits():
    text = """func.func @main(%flag: i1, %x: f64) -> (f64, f16, i32) {
      %zero = arith.constant -0.0 : f64
      %half = arith.constant -0.5 : f16
      %two = arith.constant -2.0 : f32
      %chosen = arith.select %flag, %x, %zero : f64
      %bits = arith.bitcast %two : f32 to i32
      return %chosen, %half, %bits : f64, f16, i32
    }"""
    with tensmith.load(serialize(transform(text, *HOST_PASSES)), threads=1) as model:
        assert model(True, -1.25) == (-1.25, -0.5, np.float32(-2).view(np.int32))
        assert np.signbit(model(False, 1.0)[0])


def test_float_arithmetic_is_refused():
    text = """func.func @main(%x: f32) -> f32 {
      %y = arith.addf %x, %x : f32 loc("sum")
      return %y : f32
    }"""
    with pytest.raises(tensmith.CompileError, match=r"sum: arith\.addf cannot run on the host"):
        serialize(transform(text, *HOST_PASSES))
