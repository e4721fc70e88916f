"""Errors that point at a place in the user's source."""

from collections.abc import Iterable

from tensmith.compiler.ir.attributes import UNKNOWN, Location
from tensmith.errors import CompileError

_EXCERPT_WIDTH = 160
_LISTED_PLACES = 3


class Diagnostic(CompileError):
    """Whoever holds the source text may `quote` it, to show the line with a caret."""

    def __init__(self, message: str, location: Location = UNKNOWN) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.excerpt = ""

    def quote(self, text: str, filename: str, first_line: int = 1) -> None:
        number = self.location.line - first_line
        lines = text.split("\n")
        if self.location.file != filename or not 0 <= number < len(lines):
            return
        column = min(max(self.location.column - 1, 0), len(lines[number]))
        start = max(0, column - _EXCERPT_WIDTH // 2) if len(lines[number]) > _EXCERPT_WIDTH else 0
        shown = lines[number][start : start + _EXCERPT_WIDTH]
        visible = "".join(c if c.isprintable() else " " for c in shown)
        self.excerpt = f"\n{visible}\n{' ' * (column - start)}^"

    def describe(self, label: str = "") -> str:
        at = self.location
        place = f"{at.file}:{at.line}:{at.column}: " if at.file else ""
        layer = f" (in layer '{at.layer}')" if at.layer else ""
        return f"{place}{label}{self.message}{layer}{self.excerpt}"

    def __str__(self) -> str:
        return self.describe()


class InvalidOp(Exception):
    """Raised by `Operation.verify`; the verifier adds the op's name and place."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidOp(message)


def require_equal(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise InvalidOp(f"expects {what} to be {_show(expected)}, but found {_show(found)}")


def list_faults(faults: Iterable[tuple[str, str]]) -> str:
    """From pairs of a fault and a place, one indented line for each fault with its first places."""
    places: dict[str, dict[str, None]] = {}
    for fault, place in faults:
        places.setdefault(fault, {})[place] = None
    return "\n".join(f"  {fault}: {_first_few(list(where))}" for fault, where in places.items())


def _first_few(places: list[str]) -> str:
    more = len(places) - _LISTED_PLACES
    return ", ".join(places[:_LISTED_PLACES]) + (f" and {more} more" if more > 0 else "")


def _show(value: object) -> str:
    return f"({', '.join(map(str, value))})" if isinstance(value, list | tuple) else str(value)
