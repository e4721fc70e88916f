import io
import sys
import threading
import time

import pytest
from support.onnx_models import parse

import tensmith
from tensmith.compiler import pipeline, progress

MODEL = parse("(float[n] x) => (float[n] y) { y = Relu(x) }")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def stderr_as(stream, monkeypatch, patience):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    return stream


def test_a_slow_compilation_shows_its_step_and_leaves_no_thread(monkeypatch):
    terminal, threads = stderr_as(Terminal(), monkeypatch, 0), set(threading.enumerate())
    give_up = time.monotonic() + 60

    def linger(module, report):
        while report.step.name == "generate-kernels" and "kernels" not in terminal.getvalue():
            assert time.monotonic() < give_up
            time.sleep(0.01)

    pipeline.compile_model(MODEL, observers=[linger])
    assert "compiling: kernels" in terminal.getvalue()
    for thread in set(threading.enumerate()) - threads:
        thread.join(60)
        assert not thread.is_alive()


@pytest.mark.parametrize(("stream", "patience"), [(Terminal, 600), (io.StringIO, 0)])
def test_a_quick_compilation_or_one_without_a_terminal_is_silent(stream, patience, monkeypatch):
    stderr = stderr_as(stream(), monkeypatch, patience)
    tensmith.compile(MODEL)
    assert not stderr.getvalue()


def test_an_outer_block_can_keep_it_quiet(monkeypatch):
    terminal = stderr_as(Terminal(), monkeypatch, 0)
    with progress.shown(quiet=True):
        tensmith.compile(MODEL)
    assert not terminal.getvalue()


def test_python_may_have_no_stderr(monkeypatch):
    stderr_as(None, monkeypatch, 0)
    assert tensmith.load(tensmith.compile(MODEL))([-1, 2]).tolist() == [0, 2]
