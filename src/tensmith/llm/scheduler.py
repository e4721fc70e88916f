"""Writes all answers that are under way, on one thread, which runs only while there are any.

In each round, one prompt is read a chunk further, and then one step adds a token to every answer.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tensmith.errors import RunError
from tensmith.llm.answers import Answer
from tensmith.llm.rows import Row, Rows


@dataclass(eq=False)
class _Task:
    answer: Answer
    row: Row
    unread: list[int] = field(default_factory=list)
    """Empty until the row has been prepared."""
    is_suspect: bool = False
    """A step of it has failed, and it has written no token since."""


class Scheduler:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._tasks: list[_Task] = []
        self._lock = threading.Lock()  # for the three below
        self._waiting: deque[Answer] = deque()
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def submit(self, answer: Answer) -> None:
        with self._lock:
            if self._is_closed:
                raise RunError("the model is closed")
            if self._thread and not self._thread.is_alive():
                self._leave_to_parent()
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="tensmith.llm", daemon=True)
                thread.start()
                self._thread = thread
            self._waiting.append(answer)

    def close(self) -> None:
        """Fails the answers that are left, once the step that is under way has ended."""
        self._is_closed = True  # without the lock, which a collecting thread may hold
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join()

    def _leave_to_parent(self) -> None:
        """No thread survives a fork, which may have come between a step and its notes."""
        for task in self._tasks:
            task.row.tokens.clear()
        for answer in [*self._waiting, *(task.answer for task in self._tasks)]:
            answer.wake = lambda: None  # Its event loop is the parent's.
            answer.fail(RunError("this answer was under way when the process forked"))
        self._thread = None

    def _run(self) -> None:
        while self._admit():
            reading = [task for task in self._tasks if self._steps_alone(task)]
            if reading:
                self._tasks.remove(reading[0])  # Prompts take turns.
                self._tasks.append(reading[0])
                self._step(reading[:1])
            if writing := [task for task in self._tasks if task not in reading]:
                self._step(writing)

    def _admit(self) -> bool:
        """Frees rows and hands them out. Returns whether there is work."""
        with self._lock:
            for answer in [*self._waiting, *(task.answer for task in self._tasks)]:
                if self._is_closed and not answer.is_over:
                    answer.fail(RunError("the model is closed"))
                elif not answer.is_wanted and not answer.is_over:
                    answer.finish("cancelled")
            self._rows.free += [task.row for task in self._tasks if task.answer.is_over]
            self._tasks = [task for task in self._tasks if not task.answer.is_over]
            self._waiting = deque(answer for answer in self._waiting if not answer.is_over)
            while self._waiting and self._rows.free:
                answer = self._waiting.popleft()
                self._tasks.append(_Task(answer, self._rows.take(answer.prompt)))
            if not self._tasks:
                self._thread = None
            return bool(self._tasks)

    def _step(self, tasks: Sequence[_Task]) -> None:
        try:
            for task in tasks:
                self._prepare(task)
            chunks = [*map(self._chunk, tasks)]
            scores = self._rows.read([task.row for task in tasks], chunks)
        except Exception as error:
            self._recover(tasks, error)
            return
        for task, logits in zip(tasks, scores, strict=True):
            del task.unread[: self._rows.chunk]
            if not task.unread:
                try:
                    task.answer.extend(logits)
                except BaseException as error:  # A panic in the tokenizer is no `Exception`.
                    task.answer.fail(error)
                task.unread, task.is_suspect = task.answer.tokens[-1:], False

    def _steps_alone(self, task: _Task) -> bool:
        return task.is_suspect or len(self._chunk(task)) != 1

    def _chunk(self, task: _Task) -> list[int]:
        return task.unread[: self._rows.chunk]

    def _prepare(self, task: _Task) -> None:
        if not task.unread:
            answer, text = task.answer, [*task.answer.prompt, *task.answer.tokens]
            self._rows.prepare(task.row, text, answer.source, answer.must_repeat)
            answer.cached_tokens = len(task.row.tokens)
            task.unread = text[len(task.row.tokens) :]

    def _recover(self, tasks: Sequence[_Task], error: Exception) -> None:
        """After a shared step, each reads its text again alone, so that only the cause fails."""
        for task in tasks:
            task.unread, task.is_suspect = [], True
            with suppress(Exception):  # The row is cleared again before it is used.
                self._rows.clear(task.row)
        if len(tasks) == 1:
            tasks[0].answer.fail(error)
