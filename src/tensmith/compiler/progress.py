"""Shows a terminal what a compilation is doing. Where nothing is shown, reports cost nothing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Lock, Timer

Progress = Callable[[str, int, int], None]
"""Is told what is under way, how many of its steps are done, and how many it has."""

_PATIENCE = 1.0  # seconds; a quicker compilation passes in silence


@dataclass
class _Status:
    task: str = "compiling"
    step: str = ""

    def __str__(self) -> str:
        return f"{self.task}: {self.step}" if self.step else self.task


_status: ContextVar[_Status] = ContextVar("status")
_terminal = Lock()  # Of threads that compile at once, only the first is shown.


def announce(task: str, done: int = 0, total: int = 1) -> None:
    """Names a task that may take several compilations."""
    status = _status.get(_Status())
    status.task, status.step = _counted(task, done, total), ""


def report(step: str, done: int = 0, total: int = 1) -> None:
    """Names the step of a compilation that is under way."""
    _status.get(_Status()).step = _counted(step, done, total)


@contextmanager
def shown(*, at_once: bool = False, quiet: bool = False) -> Iterator[None]:
    """Shows the reports of this block, and then clears them. An outer block's choices win."""
    if _status.get(None):
        yield
        return
    with ExitStack() as cleanup:
        status = _Status()
        cleanup.callback(_status.reset, _status.set(status))
        if not quiet and has_terminal() and _terminal.acquire(blocking=False):
            cleanup.callback(_terminal.release)
            display = cleanup.enter_context(ExitStack())
            if at_once:
                _display(status, display)
            else:
                timer = Timer(_PATIENCE, _display, (status, display))
                timer.start()
                cleanup.callback(timer.join)
                cleanup.callback(timer.cancel)
        yield


def has_terminal() -> bool:
    """Python may have no stderr, or a program's own stand-in for one."""
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False


def _counted(text: str, done: int, total: int) -> str:
    return f"{text} {done}/{total}" if total > 1 else text


def _display(status: _Status, cleanup: ExitStack) -> None:
    from rich import console, progress  # Only terminals pay for this import.

    line = progress.Progress(
        progress.SpinnerColumn("line"),
        progress.TimeElapsedColumn(),
        progress.TextColumn("tensmith: {task.fields[status]}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=5,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    line.add_task("", total=None, status=status)
    cleanup.enter_context(line)
