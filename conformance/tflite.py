"""TFLite files, which must be about as close to LiteRT's reference kernels as XNNPACK is."""

from collections.abc import Iterator
from pathlib import Path

import tensmith
from benchmarks.tflite import errors
from conformance import Suite, corpus

_CALLS = 20
_SLACK = 1.5
_FLOAT_ERROR = 1e-5


def run(corpora: Path | None) -> Iterator[Suite]:
    suite = Suite("tflite")
    for path in sorted(corpus(corpora, "tflite").glob("*.tflite")):
        if problem := _check(path):
            suite.failed[path.name] = problem
        else:
            suite.passed += 1
    yield suite


def _check(path: Path) -> str | None:
    try:
        program = tensmith.compile(path)
    except tensmith.CompileError as error:
        return str(error)
    for batch in 1, 3:
        ours, theirs = errors(tensmith.load(program), path.read_bytes(), _CALLS, batch)
        if not ours <= _SLACK * theirs + _FLOAT_ERROR:
            return f"at a batch of {batch} its error is {ours:.1e}, and XNNPACK's {theirs:.1e}"
    return None
