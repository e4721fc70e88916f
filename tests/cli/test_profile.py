import html
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.onnx_models import normal, parse
from support.programs import embedder, embedder_onnx
from support.tools import require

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


NAME = '</title></td><script>alert(1)</script><img src=x> &amp; "quoted"'
# A page of the test's own, which measures the report as the browser has laid it out.
PROBE = """<iframe src="report.html" width="1200" height="900"></iframe><script>
onload = () => {
  const all = (selector) => [...frames[0].document.querySelectorAll(selector)];
  const boxes = (selector) => all(selector).map((each) => each.getBoundingClientRect());
  document.body.textContent = JSON.stringify({
    foreign: all("script, img, link, [src], [href]").length,
    layers: all("td.layers").map((cell) => cell.textContent),
    tooltips: all("svg title").map((title) => title.textContent),
    bars: boxes(".bar"), plots: boxes("svg"), roofs: boxes(".roof"),
    circles: boxes("#roofline circle"), buffers: boxes("#arena rect"),
  });
};
</script>"""


@pytest.fixture
def chain():
    """Three matmuls of 16 by 16, on a dynamic number of rows."""
    products = "[first] a = MatMul(x, w)  b = MatMul(a, w)  [third] y = MatMul(b, w)"
    source = parse(f"(float[n, 16] x) => (float[n, 16] y) {{ {products} }}", w=normal(16, 16))
    source.graph.node[1].name = NAME
    tensmith.compile(source).save("model.tsm")


@pytest.mark.parametrize("count", [5, 300])
def test_rates_follow_dynamic_shapes(chain, count):
    for row in json.loads(profile(f"--json --no-ceilings --shape x={count}x16"))["dispatches"]:
        assert row["gflops"] * row["ms"] * 1e6 == pytest.approx(2 * count * 16 * 16)
        assert row["gbps"] * row["ms"] * 1e6 == pytest.approx(4 * 16 * (2 * count + 16))


def test_the_page_in_a_browser(chain, tmp_path):
    profile("--shape x=4000x16 --html report.html")
    Path("probe.html").write_text(PROBE)
    command = [
        require("chromium", "chromium-browser", "google-chrome"),
        *("--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom"),
        (tmp_path / "probe.html").as_uri(),
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    page = json.loads(html.unescape(re.search("<body>(.*)</body>", printed.stdout)[1]))

    assert page["foreign"] == 0
    assert sorted(page["layers"]) == [NAME, "first", "third"]
    assert f"{NAME}: 256.0 kB" in page["tooltips"]
    widths = [bar["width"] for bar in page["bars"]]
    assert widths == sorted(widths, reverse=True) and widths[0] > 50
    roofline, arena = page["plots"]
    assert len(page["circles"]) == 3
    assert all(is_inside(mark, roofline) for mark in page["circles"] + page["roofs"])
    assert all(is_inside(mark, arena) for mark in page["buffers"])
    earlier, later = page["buffers"]  # Both are alive in the second matmul, one above the other.
    assert earlier["left"] < later["left"] < earlier["right"] < later["right"]
    assert abs(earlier["top"] - later["top"]) == pytest.approx(earlier["height"], abs=1)


def is_inside(inner, outer):
    across = outer["left"] <= inner["left"] < inner["right"] <= outer["right"]
    return across and outer["top"] <= inner["top"] < inner["bottom"] <= outer["bottom"]
