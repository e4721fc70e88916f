import os
import subprocess
import sys
import time
from functools import partial

import pytest
from support.onnx_models import normal, parse
from support.sharing import die_away_from, interrupt, shared

import tensmith
from tensmith.compiler import workers
from tensmith.compiler.codegen import kernels
from tensmith.compiler.workers import run_tasks


@pytest.fixture
def mark(tmp_path, monkeypatch):
    """The file in which a worker leaves its process id."""
    monkeypatch.setattr(workers, "_SECONDS_WORTH_A_WORKER", 1e-12)
    return tmp_path / "mark"


def test_quick_tasks_start_no_process(monkeypatch):
    started, counts = [], []
    monkeypatch.setattr(subprocess, "Popen", lambda *command, **_: started.append(command))
    assert run_tasks([partial(pow, n, 2) for n in range(3)], 8, counts.append) == [0, 1, 4]
    assert (started, counts) == ([], [1, 2, 3])


def test_a_program_is_the_same_whoever_made_its_kernels(mark, monkeypatch):
    model = parse(
        """(float[n, 8] x, int64[3] i) => (float[3, 8] y) {
            a = Softmax(x)  b = MatMul(a, w)  c = LogSoftmax(b)  d = MatMul(c, w)  e = Softmax(d)
            y = Gather(e, i)
        }""",
        w=normal(8, 8),
    )
    folder, makers = mark.parent, []

    def with_a_worker(tasks, *_):
        results = run_tasks(shared(tasks, mark), 2)
        makers.append(int(mark.read_text()))
        return results

    tensmith.compile(model).save(folder / "alone.tsm")
    monkeypatch.setattr(kernels, "run_tasks", with_a_worker)
    tensmith.compile(model).save(folder / "shared.tsm")
    assert makers and os.getpid() not in makers
    assert (folder / "alone.tsm").read_bytes() == (folder / "shared.tsm").read_bytes()


def test_results_come_from_workers_too_and_in_order(mark):
    first, second, third = run_tasks(shared([os.getpid] * 3, mark), 2)
    assert first == second == os.getpid() != third == int(mark.read_text())


def test_a_worker_that_stands_by_is_used_however_quick_the_tasks_look(tmp_path):
    with workers.one_standing_by("os", 2):
        assert set(run_tasks(shared([os.getpid] * 3, tmp_path / "mark"), 1)) != {os.getpid()}


def test_what_a_dead_worker_took_is_done_here(mark):
    tasks = shared([partial(die_away_from, os.getpid())] * 5, mark)
    assert run_tasks(tasks, 2) == ["at home"] * 5


def test_the_first_error_is_raised_wherever_it_was_met(mark):
    tasks = shared([partial(int, text) for text in ("0", "1", "two", "3", "four")], mark)
    with pytest.raises(ValueError, match="two"):
        run_tasks(tasks, 2)


@pytest.mark.skipif(sys.platform == "win32", reason="signal 0 asks after a process only on POSIX")
def test_an_interrupt_leaves_no_worker(mark):
    with pytest.raises(KeyboardInterrupt):
        run_tasks(shared([os.getpid, interrupt, partial(time.sleep, 600)], mark), 2)
    with pytest.raises(ProcessLookupError):
        os.kill(int(mark.read_text()), 0)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGPIPE")
def test_a_worker_that_is_never_needed_does_not_kill_a_program_that_heeds_sigpipe():
    program = """if True:
        import functools, signal
        from tensmith.compiler import workers
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with workers.one_standing_by("os", 2):
            print(workers.run_tasks([functools.partial(len, bytes(10**6))], 1))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1000000]\n"


@pytest.mark.parametrize(
    ("executable", "is_frozen", "expected"),
    [
        ("python3.13t", False, 1),
        ("Python.exe", False, 1),
        ("python-ocr", False, 0),
        ("python", True, 0),
    ],
)
def test_only_an_interpreter_is_started(executable, is_frozen, expected, monkeypatch):
    monkeypatch.setattr(sys, "executable", executable)
    if is_frozen:
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert workers._most_workers(2) == expected
