import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.programs import embedder, embedder_onnx

import tensmith
from tensmith.cli.common import ceilings
from tensmith.cli.main import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ceilings, "_STREAMED_BYTES", 1 << 24)
    monkeypatch.setattr(ceilings, "_MULTIPLY_WORKGROUPS_PER_THREAD", 2)


def profile(options):
    arguments = ["profile", "model.tsm", "--runs", "1", *options.split()]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_json_trace_and_table():
    source = embedder_onnx()
    source.graph.node[1].name = "project\x1b[2J"
    tensmith.compile(source, shapes={"ids": (4, 32), "scale": (4, 32)}).save("model.tsm")
    report = json.loads(profile("--json --trace trace.json"))
    assert min(report["ceilings"].values()) > 0
    [matmul] = [row for row in report["dispatches"] if "project\x1b[2J" in row["layers"]]
    assert matmul["gflops"] * matmul["ms"] * 1e6 == pytest.approx(2 * 128 * 8 * 16, rel=0.5)

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["dur"] / 1e3 for event in events] == pytest.approx(
        [row["ms"] for row in report["dispatches"]]
    )
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)

    table = profile("--by kernel")
    assert r"project\x1b[2J" in table
    assert f"{len(events)} dispatches in" in table


def test_it_works_without_the_compiler(monkeypatch):
    embedder().save("model.tsm")
    monkeypatch.setitem(sys.modules, ceilings.__name__, None)
    table = profile("--top 1")
    assert "more, with" in table
    assert "ceilings" not in table
