"""Runs the examples of the manual as they are printed. docs/contributing.md has the convention."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.onnx_models import normal, parse
from support.tools import require

from tensmith.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MARK = re.compile(r"file=\S+|output|excerpt|needs=(gpu|network|minutes|checkout)")
CLASSIFIER = """(float[1, 3, 224, 224] x) => (float[1, 3] y) {
    pooled = ReduceMean<keepdims = 0>(x, axes)
    y = MatMul(pooled, w)
}"""


class Block(NamedTuple):
    language: str
    mark: str
    text: str


def blocks_of(page):
    return [Block(m[1], m[2].strip(), m[3]) for m in FENCE.finditer(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    onnx.save(parse(CLASSIFIER, axes=np.int64([2, 3]), w=normal(3, 3)), "model.onnx")
    Path("examples").symlink_to(ROOT / "examples")
    printed = ""
    for language, mark, text in blocks_of(page):
        assert not mark or MARK.fullmatch(mark)
        if mark.startswith("file="):
            Path(mark.removeprefix("file=")).write_text(text)
        elif mark == "output":
            assert text in printed
        elif not mark and language in RUNNERS:
            printed = RUNNERS[language](text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_command_and_option_is_described():
    manual = "".join(page.read_text() for page in PAGES)
    for name in main.commands:
        assert f"`{name}`" in (ROOT / "docs/cli.md").read_text()
        options = [each.opts for each in main.get_command(None, name).params]
        flags = [spellings for spellings in options if spellings[0].startswith("-")]
        assert [each for each in flags if not any(flag in manual for flag in each)] == []


def prose_of(page):
    return re.sub(r"(?<!\[)`[^`\n]*\]\([^`\n]*`", "", FENCE.sub("", page.read_text()))


def run_python(text):
    """A comment after a `print` is what it prints."""
    printed = run_process(sys.executable, "-c", text)
    for promise in re.findall(r"^ *print\(.*\)  # (.*)", text, re.MULTILINE):
        assert promise in printed.splitlines()
    return printed


def run_shell(text):
    """Plain calls of `tensmith` stay in this process, which saves a second of imports each."""
    text = re.sub(r"(?m)^pip install .*\n", "", text)
    assert not re.search(r"(?m)^make ", text), "it installs packages: mark the block with needs="
    for tool in re.findall(r"(?m)^(cc|cmake|node) ", text):
        require(tool)
    lines = text.replace("\\\n", "").splitlines()
    if not all(re.fullmatch(r"tensmith [^|<>$&;*]*", line) for line in lines):
        tensmith = f'tensmith() {{ {shlex.quote(sys.executable)} -m tensmith "$@"; }}\n'
        return run_process("bash", "-euo", "pipefail", "-c", tensmith + text)
    printed = ""
    for line in lines:
        words = shlex.split(line, comments=True)[1:]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
        printed += result.stdout
    return printed


def run_process(*command):
    done = subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=300
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"
    return done.stdout


RUNNERS = {"python": run_python, "sh": run_shell}
