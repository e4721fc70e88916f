"""Exports for the web, under Node and in Chromium.

`run` takes a sample of ONNX's node cases, and the scenarios of control flow and state.
`python -m conformance.web` takes all node cases.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from onnx.backend.test.runner import Runner

import tensmith
from conformance import Absent, Suite, onnx_nodes
from conformance.exported import sample, scenarios
from conformance.web import engines
from conformance.web.remote import Remote
from conformance.web.twins import Twin

SAMPLE_EVERY = 50
TARGETS = "cpu:wasm32", "cpu:wasm32-relaxed"
_LISTED = re.compile(f"test_({'|'.join(onnx_nodes.REFUSED | onnx_nodes.DIFFERENT)})")


def run(corpora: Path | None) -> Iterator[Suite]:
    absent = [name for name in engines.PROGRAMS if not engines.find(name)]
    if absent and os.environ.get("TENSMITH_REQUIRE_TOOLS") != "1":
        raise Absent(f"{absent[0]} is not installed")
    yield from nodes(sample(SAMPLE_EVERY))
    yield from played([*scenarios.control_flow(), *scenarios.state(), scenarios.layers()])


def nodes(numbers: Sequence[int]) -> Iterator[Suite]:
    """Those that are not known to pass in Python are skipped."""
    numbers = [n for n in numbers if not _LISTED.fullmatch(onnx_nodes.cases()[n].name)]
    with tempfile.TemporaryDirectory() as name:
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(_export_node, root=Path(name)), numbers, chunksize=4))
        cases = (onnx_nodes.cases()[number] for number in numbers)
        checks = {case.name: partial(_check_node, case) for case in cases}
        for suite in _in_each_engine("ONNX nodes", Path(name), checks, threads=1):
            suite.skipped = len(onnx_nodes.cases()) - len(numbers)
            yield suite


def played(chosen: Sequence[scenarios.Scenario]) -> Iterator[Suite]:
    with tempfile.TemporaryDirectory() as name:
        for each in chosen:
            tensmith.export(each.compile(targets=TARGETS), Path(name, each.name), to="web")
        checks = {each.name: partial(_play, each, each.compile(targets="cpu")) for each in chosen}
        yield from _in_each_engine("control flow and state", Path(name), checks, threads=2)


def _export_node(number: int, root: Path) -> None:
    case = onnx_nodes.cases()[number]
    tensmith.export(case.model, root / case.name, to="web")


def _check_node(case: onnx_nodes.TestCase, model: Remote) -> None:
    for inputs, outputs in case.data_sets:
        expected = [*map(onnx_nodes.as_array, outputs)]
        results = model(*map(onnx_nodes.as_array, inputs))
        Runner.assert_similar_outputs(expected, results, case.rtol, case.atol)


def _play(scenario: scenarios.Scenario, program: tensmith.Program, model: Remote) -> None:
    scenario.act(Twin(tensmith.load(program, threads=1), model))


def _in_each_engine(
    title: str, root: Path, checks: dict[str, Callable[[Remote], None]], threads: int
) -> Iterator[Suite]:
    """Each check has the name of its export's folder."""
    for name in engines.PROGRAMS:
        suite = Suite(f"{title} in {name}")
        with engines.start(name, root) as engine:
            for folder, check in checks.items():
                try:
                    with closing(
                        Remote.load(engine, root / folder / "model.js", threads=threads)
                    ) as model:
                        check(model)
                    suite.passed += 1
                except Exception as error:
                    suite.failed[folder] = f"{type(error).__name__}: {str(error)[:300]}"
        yield suite
