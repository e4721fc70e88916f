"""StableHLO's and IREE's test files, compiled and run as `tensmith check` does.

`python -m conformance.stablehlo [DEVICE]` prints the results for each op, and the reason for
each failure.
"""

import os
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conformance import Absent, Suite, corpus
from tensmith.errors import CompileError
from tensmith.tools.checking import Outcome, run_file

_FOLDERS = ("testdata", "ops", "interpret")
_OPERAND_TYPES = re.compile(r"_(u?int\d|b?float\d|bool|$).*")
_FAILURES = Path(__file__).with_name("stablehlo_failures.toml")


class Expected(NamedTuple):
    """A failure that is excused while its report matches `error`."""

    why: str
    error: str
    is_out_of_scope: bool = False
    is_rounding: bool = False
    """Then the case may pass too, since devices round differently."""


def run(corpora: Path | None) -> Iterator[Suite]:
    for folder in _FOLDERS:
        suite = Suite(f"stablehlo/{folder}", note="test functions")
        for path in _files(corpora, folder):
            _record(path, [suite])
        yield suite


@cache
def _expected() -> dict[str, dict[str, Expected]]:
    """By file, such as "ops/philox", and then by the name of an outcome."""
    found: dict[str, dict[str, Expected]] = defaultdict(dict)
    for group in tomllib.loads(_FAILURES.read_text())["expected"]:
        for file, cases in group.pop("cases").items():
            for case in cases.split():
                name = f"the case at line {case}" if case.isdecimal() else case
                found[file][name] = Expected(**group)
    return dict(found)


def _files(corpora: Path | None, folder: str) -> list[Path]:
    """With those that have listed failures, so that a missing one is reported."""
    root = corpus(corpora, f"stablehlo/{folder}")
    listed = (root.parent / f"{file}.mlir" for file in _expected() if file.startswith(f"{folder}/"))
    return sorted({*root.glob("*.mlir"), *listed})


def _outcomes(path: Path, device: str) -> list[Outcome]:
    try:
        return list(run_file(path, device)) if path.exists() else []
    except CompileError as error:
        return [Outcome("*", failures=[str(error)])]


def _record(path: Path, suites: Sequence[Suite], device: str = "cpu") -> None:
    outcomes = _outcomes(path, device)
    for suite in suites:
        judge(suite, path.name, outcomes, _expected().get(f"{path.parent.name}/{path.stem}", {}))


def judge(suite: Suite, file: str, outcomes: list[Outcome], listed: dict[str, Expected]) -> None:
    """Adds one file's outcomes to the suite. Several of them may have the same name."""
    for name in sorted(listed.keys() - {outcome.name for outcome in outcomes}):
        suite.failed[f"{file}: {name}"] = "is listed as failing, but there is no such case"
    for n, outcome in enumerate(outcomes):
        case, report = f"{file}: {outcome.name}", "\n".join(outcome.failures)
        if case in suite.known or case in suite.failed:
            case += f" ({n})"
        expected = listed.get(outcome.name)
        if not report and (not expected or expected.is_rounding):
            suite.passed += 1
        elif not expected or not re.search(expected.error, report):
            suite.failed[case] = report or "is listed as failing, but passes"
        elif expected.is_out_of_scope:
            suite.skipped += 1
        else:
            suite.known[case] = expected.why


def _row(suite: Suite) -> str:
    total = suite.passed + len(suite.known) + len(suite.failed)
    return f"{suite.name:44} {suite.passed:4} of {total:4}, {suite.skipped} out of scope"


def main(device: str = "cpu") -> int:
    corpora = os.environ.get("TENSMITH_CORPORA")
    totals = [Suite(folder) for folder in _FOLDERS]
    for total in totals:
        by_op: dict[str, list[Path]] = defaultdict(list)
        for path in _files(Path(corpora) if corpora else None, total.name):
            by_op[_OPERAND_TYPES.sub("", path.stem)].append(path)
        for op, paths in by_op.items():
            suite = Suite(f"{total.name}/{op}")
            for path in paths:
                _record(path, [suite, total], device)
            print(_row(suite), flush=True)
            for label, cases in (("known", suite.known), ("FAILED", suite.failed)):
                print(
                    *(f"  {label} {case}: {why}\n" for case, why in cases.items()), sep="", end=""
                )
    print("", *map(_row, totals), sep="\n")
    return int(any(total.failed for total in totals))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:2]))
    except Absent as absent:
        print(f"skipped: {absent}")
