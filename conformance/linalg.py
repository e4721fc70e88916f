"""IREE's end-to-end linalg tests, compiled and run as `tensmith check` does."""

import re
from collections.abc import Iterator
from pathlib import Path

from conformance import Suite, corpus, devices
from tensmith.tools.checking import run_file

_NARROW_TYPE = re.compile(r"the type (f[468]E\w+|i[2-7])\b")
_LOOP_LIMIT = "loops for longer than this device allows"


def run(corpora: Path | None) -> Iterator[Suite]:
    paths = sorted(corpus(corpora, "linalg").glob("*.mlir"))
    return (_suite(paths, device) for device in devices())


def _suite(paths: list[Path], device: str) -> Suite:
    suite = Suite(f"linalg on {device}", note="test functions")
    for path in paths:
        for outcome in run_file(path, device):
            case, report = f"{path.name}: {outcome.name}", "\n".join(outcome.failures)
            if narrow := _NARROW_TYPE.search(report):
                suite.known[case] = f"{narrow[1]} is not supported"
            elif _LOOP_LIMIT in report:
                suite.known[case] = "lavapipe ends a thread's loops after 65,535 trips"
            elif outcome.failures or not outcome.dispatches:
                suite.failed[case] = report or "no kernel ran"
            else:
                suite.passed += 1
    return suite
