"""Real networks against PyTorch, directly and through their ONNX exports.

It downloads 1.2 GB of weights, so it runs only with TENSMITH_PRETRAINED set: to 1 for all cases,
or to some of their names with commas between.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensmith
from conformance import Absent, Suite

TOLERANCE = 1e-4


def run(corpora: Path | None) -> Iterator[Suite]:
    chosen = os.environ.get("TENSMITH_PRETRAINED")
    if not chosen:
        raise Absent("set TENSMITH_PRETRAINED=1 to download the models")
    from conformance._networks import CASES

    suites = {False: Suite("pretrained, directly"), True: Suite("pretrained, through ONNX")}
    worst = dict.fromkeys(suites, 0.0)
    for name in CASES if chosen == "1" else chosen.split(","):
        case = CASES[name]()
        for through_onnx, suite in suites.items():
            try:
                with tempfile.TemporaryDirectory() as folder:
                    model = case.compile(Path(folder) if through_onnx else None)
                    error, their_error = case.errors(model)
            except tensmith.Error as failure:
                suite.failed[name] = str(failure)
                continue
            print(f"{suite.name}: {name}: {error:.1e}", flush=True)
            worst[through_onnx] = max(worst[through_onnx], error)
            suite.note = f"largest error {worst[through_onnx]:.1e}"
            if error <= max(TOLERANCE, their_error):
                suite.passed += 1
            else:
                suite.failed[name] = f"differs from PyTorch by {error:.1e}"
    yield from suites.values()
