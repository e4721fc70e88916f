"""The errors of the HAL."""

from typing import Any

from tensmith.errors import Error


class HalError(Error):
    """The base of every error that a driver raises."""


class UsageError(HalError):
    """A call breaks a rule of the API: a bad range, alignment, layout or state."""


class NotFoundError(HalError):
    """There is no driver, device, format or symbol of that name."""


class InvalidExecutableError(HalError):
    """An executable's bytes are damaged or incomplete."""


class IncompatibleError(HalError):
    """An executable is sound, but needs a platform or features that this device lacks."""


class OutOfMemoryError(HalError):
    """The device has too little memory."""


class DeadlineError(HalError, TimeoutError):
    """A wait ran out of time. The work itself goes on."""


class ClosedError(HalError):
    """The device was closed."""


class KernelError(HalError):
    """A kernel stored a failure id, `status`, in its submission's status word."""

    def __init__(self, status: int, commands_begun: int | None = None) -> None:
        super().__init__(status)
        self.status = status
        self.commands_begun = commands_begun
        """How many dispatches and transfers had started, or a checkpoint's count of dispatches."""

    def __str__(self) -> str:
        return f"a kernel reported failure {self.status}"


def is_within(value: Any, low: int, high: int) -> bool:
    """Whether an argument is an integer, Python's or NumPy's, from `low` to `high`."""
    return hasattr(value, "__index__") and low <= int(value) <= high
