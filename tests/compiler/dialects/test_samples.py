"""Every custom form, held to itself and to upstream's reading of it."""

import re
from pathlib import Path

import pytest
from support.mlir import assert_round_trips, iree_opt, parse

from tensmith.compiler import mlir
from tensmith.compiler.ir import Operation

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*.mlir"))
UPSTREAM = [path for path in SAMPLES if path.stem != "tsm"]


def modules(path):
    return [parse(case) for _, case in mlir.split_cases(path.read_text())]


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_both_forms_read_back(path):
    for module in modules(path):
        assert_round_trips(module)


@pytest.fixture(scope="module")
def upstream_text():
    return "\n// -----\n".join(path.read_text() for path in UPSTREAM)


@pytest.fixture(scope="module")
def upstream_reading(upstream_text):
    return read_upstream(upstream_text)


def read_upstream(text):
    """Less the attributes that only upstream's custom parser makes up."""
    generic = iree_opt(text, "--split-input-file", "--mlir-print-local-scope")
    return re.sub(r", tied_operands = \[.*?\]| \{operandSegmentSizes = array<.*?>\}", "", generic)


@pytest.mark.parametrize("generic", [False, True])
def test_upstream_reads_our_output_as_it_reads_the_source(upstream_reading, generic):
    ours = (mlir.to_text(module, generic) for path in UPSTREAM for module in modules(path))
    assert read_upstream("// -----\n".join(ours)) == upstream_reading


def test_upstreams_output_reads_as_the_source_does(upstream_reading):
    theirs = [mlir.to_text(parse(case)) for _, case in mlir.split_cases(upstream_reading)]
    assert theirs == [mlir.to_text(module) for path in UPSTREAM for module in modules(path)]


def test_the_samples_show_every_syntax_of_their_dialects():
    ops = [op for path in SAMPLES for module in modules(path) for op in module.walk()]
    shown, dialects = {None, *(op.syntax for op in ops)}, {op.name.split(".")[0] for op in ops}
    kinds = [kind for name, kind in Operation.registry.items() if name.split(".")[0] in dialects]
    assert [kind.name for kind in kinds if kind.syntax not in shown] == []
