"""One-Shot Bufferize against MLIR's, on LLVM's tests and on generated programs.

$TENSMITH_BUFFERIZE_PROGRAMS says how many programs to generate.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from conformance import Suite, corpus
from conformance.bufferize import checks, oracle
from conformance.bufferize.programs import generate
from tensmith.compiler import mlir
from tensmith.compiler.bufferize import OneShotBufferize
from tensmith.errors import Error


def run(corpora: Path | None) -> Iterator[Suite]:
    count = int(os.environ.get("TENSMITH_BUFFERIZE_PROGRAMS", "300"))
    yield _values(count)
    yield _costs("generated", [generate(seed).text for seed in range(count)])
    cases = _accepted_cases(corpus(corpora, "bufferize"))
    for heuristic in checks.FIXED_HEURISTICS:
        found = checks.differences(list(cases.values()), heuristic)
        failed = {name: why for name, why in zip(cases, found, strict=True) if why}
        yield Suite(f"bufferize: decisions, {heuristic}", len(cases) - len(failed), failed)
    yield _output_verifies(cases)
    yield _costs("corpus", list(cases.values()))


def _accepted_cases(folder: Path) -> dict[str, str]:
    """The cases that the oracle analyses, less those that need the transform dialect."""
    cases = {
        f"{path.name}:{line}": case
        for path in sorted(folder.glob("*.mlir"))
        for line, case in mlir.split_cases(mlir.read_text(path))
        if "transform." not in case
    }
    flag = oracle.bufferize_flag(**checks.PERMISSIVE, test_analysis_only=True)
    answers = oracle.run(list(cases.values()), flag)
    return {name: cases[name] for name, answer in zip(cases, answers, strict=True) if answer}


def _output_verifies(cases: dict[str, str]) -> Suite:
    suite = Suite("bufferize: the oracle verifies our output")
    outputs = {}
    for name, case in cases.items():
        try:
            module = checks.transformed(checks.parse(case), OneShotBufferize(**checks.PERMISSIVE))
            outputs[name] = checks.generic(module)
        except Error as error:
            suite.failed[name] = str(error)
    for name, answer in zip(outputs, oracle.run(list(outputs.values())), strict=True):
        if answer is None:
            suite.failed[name] = "the oracle refuses what we print"
    suite.passed = len(cases) - len(suite.failed)
    return suite


def _values(count: int) -> Suite:
    suite = Suite("bufferize: generated programs keep their values")
    for seed in range(count):
        try:
            checks.check_values(seed)
            suite.passed += 1
        except (AssertionError, Error) as error:
            suite.failed[f"program {seed}"] = str(error)
    return suite


def _costs(kind: str, cases: list[str]) -> Suite:
    ours, theirs, taken = checks.total_costs(cases)
    suite = Suite(f"bufferize: cost of {kind} programs", skipped=len(cases) - taken)
    sums = list(zip(("allocations", "copies"), ours, theirs, strict=True))
    suite.note = ", ".join(f"{our} {what} (oracle {their})" for what, our, their in sums)
    suite.failed = {what: "more than the oracle's" for what, our, their in sums if our > their}
    suite.passed = len(sums) - len(suite.failed)
    return suite
