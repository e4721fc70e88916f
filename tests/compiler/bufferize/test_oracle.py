"""Our decisions against MLIR's, and our results against the tensor programs'."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.tools import missing

from conformance.bufferize import checks, oracle
from conformance.bufferize.programs import generate
from tensmith.compiler import interpreter, mlir
from tensmith.compiler.bufferize import EliminateEmptyTensors, OneShotBufferize
from tensmith.compiler.dialects import tensor
from tensmith.compiler.dialects.builtin import symbol_table
from tensmith.compiler.ir import ShapedType, types

BUFFERIZE = OneShotBufferize(**checks.PERMISSIVE)


def read_cases(name):
    text = (Path(__file__).parent / "cases" / f"{name}.mlir").read_text()
    return [case for _, case in mlir.split_cases(text)]


CALLS, EMPTIES, OPS, TRAPS = map(read_cases, ("calls", "empty_tensors", "ops", "traps"))
RUNNABLE = [case for case in CALLS + EMPTIES + OPS + TRAPS if "@main" in case]


@pytest.fixture
def needs_oracle():
    if oracle.find() is None:
        missing("iree-opt")


def title(case):
    return re.findall(r"^// (.*)", case, re.MULTILINE)[-1][:50]


def arguments(module, flag):
    main = symbol_table(module)["main"]
    arrays = []
    for n, type in enumerate(main.function_type.inputs):
        if isinstance(type, ShapedType):
            values = np.arange(type.size).reshape(type.shape) + 10 * n
            array = values.astype(types.dtype_of(type.element))
            array.flags.writeable = main.argument_attributes(n).get("bufferization.writable", True)
        else:
            array = np.array(flag if type == types.i1 else 2 if type == types.index else 77)
        arrays.append(array)
    return arrays


@pytest.mark.parametrize("case", RUNNABLE, ids=title)
def test_cases_keep_their_values(case):
    module = checks.parse(case)
    for passes in (*checks.variants(0), *list(checks.variants(1))[-2:]):
        bufferized = checks.transformed(module, *passes)
        assert "tensor<" not in re.sub(r"dense<.*", "", checks.generic(bufferized))
        for flag in (False, True):
            expected = interpreter.run(module, "main", arguments(module, flag))
            actual = interpreter.run(bufferized, "main", arguments(module, flag))
            np.testing.assert_equal(actual, expected, str(passes))


@pytest.mark.parametrize("seed", range(40))
def test_generated_programs_keep_their_values(seed):
    checks.check_values(seed)


@pytest.mark.parametrize("heuristic", checks.FIXED_HEURISTICS)
def test_decisions_are_the_oracles(heuristic, needs_oracle):
    cases = CALLS + EMPTIES + OPS
    found = dict(zip(map(title, cases), checks.differences(cases, heuristic), strict=True))
    assert {name: difference for name, difference in found.items() if difference} == {}


def test_the_oracle_verifies_our_output(needs_oracle):
    cases = [*CALLS, *EMPTIES, *OPS, *TRAPS, *(generate(seed).text for seed in range(40))]
    outputs = [checks.generic(checks.transformed(checks.parse(c), BUFFERIZE)) for c in cases]
    answers = zip(cases, oracle.run(outputs), strict=True)
    assert [case for case, answer in answers if answer is None] == []


def test_we_allocate_and_copy_no_more_than_the_oracle(needs_oracle):
    ours, theirs, taken = checks.total_costs([generate(seed).text for seed in range(100)])
    assert taken > 75
    assert ours[0] <= theirs[0]
    assert ours[1] <= theirs[1]


@pytest.mark.parametrize("case", EMPTIES, ids=title)
def test_empty_tensors_are_eliminated(case):
    module = checks.transformed(checks.parse(case), EliminateEmptyTensors())
    assert len(module.find(tensor.EmptyOp)) == int(re.search(r"LEFT: (\d)", case)[1])
    if "// Not " not in case:
        assert oracle.costs(checks.generic(checks.transformed(module, BUFFERIZE)))[1] == 0


def test_elimination_saves_at_least_what_the_oracles_does(needs_oracle):
    flags = "--eliminate-empty-tensors", oracle.bufferize_flag(**checks.PERMISSIVE)
    for case, answer in zip(EMPTIES, oracle.run(EMPTIES, *flags), strict=True):
        ours = checks.transformed(checks.parse(case), EliminateEmptyTensors(), BUFFERIZE)
        assert np.less_equal(oracle.costs(checks.generic(ours)), oracle.costs(answer)).all(), case
