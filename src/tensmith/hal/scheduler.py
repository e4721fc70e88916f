"""Runs a queue's submissions once their waits are reached, on a thread that lives only as long."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.hal.command_buffer import CommandBuffer
from tensmith.hal.errors import ClosedError, HalError
from tensmith.hal.fork import call_after_fork
from tensmith.hal.queue import BindingTable, Queue
from tensmith.hal.semaphore import Timepoint
from tensmith.hal.timeline import Timeline, reached


@dataclass(frozen=True, eq=False)
class Submission:
    waits: Sequence[Timepoint]
    signals: Sequence[Timepoint]
    work: Callable[[], None]

    def is_ready(self) -> bool:
        """Whether waiting is over, one way or the other."""
        try:
            return all(reached(self.waits))
        except BaseException:
            return True


class Scheduler:
    """Thread-safe: the timeline's lock guards every field."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._waiting: list[Submission] = []
        self._running: set[Submission] = set()
        self._has_thread = False
        self._closed = False
        self._unreported: BaseException | None = None
        call_after_fork(self)

    def submit(self, submission: Submission, inline: bool) -> None:
        self._timeline.check([*submission.waits, *submission.signals])
        with self._timeline.changed:
            if self._closed:
                self._finish(submission, ClosedError("the device is closed"))
                return
            if not (inline and submission.is_ready()):
                self._enqueue(submission)
                return
            self._running.add(submission)
        self._run(submission)

    def wait_idle(self, deadline: float | None) -> None:
        with self._timeline.changed:
            self._timeline.wait_until(self._is_idle, deadline, "the queue")
            error, self._unreported = self._unreported, None
        if error is not None:
            raise error

    def close(self) -> None:
        """Fails the submissions that wait, and waits for those that run."""
        with self._timeline.changed:
            self._closed = True
            self._abandon(ClosedError("the device was closed before the work ran"))
            self._timeline.wait_until(self._is_idle, None, "the queue")

    def after_fork(self) -> None:
        self._timeline.after_fork()  # Its own turn may not have come yet.
        self._waiting += self._running
        self._running.clear()
        self._has_thread = False
        self._abandon(HalError("the work was submitted before a fork, and stays with the parent"))

    def _is_idle(self) -> bool:
        return not self._waiting and not self._running

    def _abandon(self, error: HalError) -> None:
        while self._waiting:
            self._finish(self._waiting.pop(), error)

    def _enqueue(self, submission: Submission) -> None:
        if not self._has_thread:
            threading.Thread(target=self._serve, name="tensmith-queue", daemon=True).start()
            self._has_thread = True
        self._waiting.append(submission)
        self._timeline.changed.notify_all()

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._timeline.changed:
            while not (ready := next(filter(Submission.is_ready, self._waiting), None)):
                if not self._waiting:
                    self._has_thread = False
                    return False
                self._timeline.changed.wait()
            self._waiting.remove(ready)
            self._running.add(ready)
        self._run(ready)
        return True

    def _run(self, submission: Submission) -> None:
        try:
            reached(submission.waits)
            submission.work()
        except BaseException as error:
            self._finish(submission, error)
            if isinstance(error, KeyboardInterrupt) and _on_main_thread():
                raise
        else:
            self._finish(submission, None)

    def _finish(self, submission: Submission, error: BaseException | None) -> None:
        with self._timeline.changed:
            for semaphore, value in submission.signals:
                try:
                    if error is None:
                        semaphore.signal(value)
                    else:
                        semaphore.fail(error)
                except BaseException as refusal:  # It has failed, or is past the value already.
                    semaphore.fail(refusal)
            if not submission.signals and self._unreported is None:
                self._unreported = error
            self._running.discard(submission)
            self._timeline.changed.notify_all()


class ScheduledQueue(Queue):
    """Builds `submit` on a driver's `execute`, which must refuse work once `_closed` is set."""

    def __init__(self, timeline: Timeline) -> None:
        self._scheduler = Scheduler(timeline)
        self._closed = False

    def submit(
        self,
        waits: Sequence[Timepoint],
        signals: Sequence[Timepoint],
        commands: CommandBuffer | None = None,
        table: BindingTable = (),
        parameters: Sequence[int] = (),
        *,
        inline: bool = False,
    ) -> None:
        arguments = tuple(table), tuple(parameters)

        def work() -> None:
            if commands is not None:
                self.execute(commands, *arguments)

        if commands is not None:
            self._checked(commands)
        self._scheduler.submit(Submission(tuple(waits), tuple(signals), work), inline)

    def wait_idle(self, deadline: float | None = None) -> None:
        self._scheduler.wait_idle(deadline)

    def close(self) -> None:
        self._scheduler.close()
        self._closed = True

    @abstractmethod
    def _checked(self, commands: CommandBuffer) -> CommandBuffer:
        """`commands`, if this queue can run them."""


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
