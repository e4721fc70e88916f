"""StableHLO's and IREE's test files, compiled and run as `tensmith check` does.

`python -m conformance.stablehlo [DEVICE]` prints the results for each op, and the reason for
each failure.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from conformance import Absent, Suite, corpus
from tensmith.errors import CompileError
from tensmith.tools.checking import Outcome, run_file

_FOLDERS = ("testdata", "ops", "interpret")
_OUT_OF_SCOPE = re.compile(
    r"complex|quantised|the type (f[46]E\w+|[su]?i[24])\b|communicates"
    r"|'interpreter\.\w+' is unknown|no public function without arguments"
)
_REFUSED = re.compile(r"ops that are not supported:\n\s*(.+?):")
_OPERAND_TYPES = re.compile(r"_(u?int\d|b?float\d|bool|$).*")
# The cases that compile and then fail.
_KNOWN = {
    "conv_general_dilated_float32_2_3_9_float32_12_1_3.mlir: main": (
        "its sums cancel, so another order of the terms is more than 3 ULP away"
    ),
    "cosh_float32_20_20_chlo.mlir: main": "an expected value is itself 4 ULP from the true one",
    "shape_assertion.mlir: tensor": "its assertion is false, and IREE drops assertions",
}


def run(corpora: Path | None) -> Iterator[Suite]:
    for folder in _FOLDERS:
        suite = Suite(f"stablehlo/{folder}", note="test functions")
        for path in _files(corpora, folder):
            _record(path, [suite])
        yield suite


def _files(corpora: Path | None, folder: str) -> list[Path]:
    return sorted(corpus(corpora, f"stablehlo/{folder}").glob("*.mlir"))


def _outcomes(path: Path, device: str) -> list[Outcome]:
    try:
        return list(run_file(path, device))
    except CompileError as error:
        return [Outcome("the file", failures=[str(error)])]


def _record(path: Path, suites: Sequence[Suite], device: str = "cpu") -> None:
    for n, outcome in enumerate(_outcomes(path, device)):
        case, report = f"{path.name}: {outcome.name}", "\n".join(outcome.failures)
        refusal, reason = _REFUSED.search(report), _KNOWN.get(case)
        for suite in suites:
            key = f"{case} ({n})" if case in suite.known or case in suite.failed else case
            if _OUT_OF_SCOPE.search(report.replace(str(path), "")):
                suite.skipped += 1
            elif refusal or (report and reason):
                suite.known[key] = f"refused: {refusal[1]}" if refusal else str(reason)
            elif report:
                suite.failed[key] = report
            else:
                suite.passed += 1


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
