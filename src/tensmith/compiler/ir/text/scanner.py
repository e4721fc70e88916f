"""A position in MLIR text, and the smallest things that can be read there."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tensmith.compiler.ir.attributes import Location
from tensmith.compiler.ir.diagnostics import Diagnostic

T = TypeVar("T")

MAX_NESTING = 64
"""Of regions, types and attributes together. Passes may therefore recurse on nesting."""

IDENTIFIER = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
STRING = r'"(?:[^"\\\n]++|\\.)*+"'

_TRIVIA = re.compile(r"(?:[ \t\r\n]+|//[^\n]*)*+")
_WORD_CHARACTER = re.compile(r"[\w$.]", re.ASCII)
_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,32}|[0-9]{1,40})(?![0-9])")
_STRING = re.compile(STRING)
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_NEXT_TOKEN = re.compile(r"[%@^#!]?[\w$.]{1,40}|.")


def to_int(digits: str) -> int:
    return int(digits, 16 if "x" in digits else 10)


class Scanner:
    """Always rests on the start of a token. `first_line` numbers a piece of a larger file."""

    def __init__(self, text: str, filename: str, first_line: int = 1) -> None:
        self.text = text
        self.filename = filename
        self.first_line = first_line
        self._line_starts = [0, *(newline.end() for newline in re.finditer("\n", text))]
        self.depth = 0
        self.deepest = 0
        self.position = 0
        self.move_to(0)

    def move_to(self, position: int) -> None:
        self.position = _TRIVIA.match(self.text, position).end()  # type: ignore[union-attr]

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def at(self, token: str) -> bool:
        """Whether `token` comes next; a word must not be just the start of a longer one."""
        if not self.text.startswith(token, self.position):
            return False
        end = self.position + len(token)
        return not (token[-1].isalnum() and _WORD_CHARACTER.match(self.text, end))

    def accept(self, token: str) -> bool:
        found = self.at(token)
        if found:
            self.move_to(self.position + len(token))
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.move_to(found.end())
        return found

    def take(self, pattern: re.Pattern[str], description: str) -> re.Match[str]:
        found = self.match(pattern)
        if found is None:
            raise self.expected(description)
        return found

    def identifier(self) -> str:
        return self.take(IDENTIFIER, "a name")[0]

    def integer(self) -> int:
        token = self.take(_INTEGER, "an integer")
        value = to_int(token[0])
        if not -(2**63) <= value < 2**63:
            raise self.error("the integer does not fit in 64 bits", token.start())
        return value

    def string(self) -> str:
        token = self.take(_STRING, "a string that ends on its line")

        def unescape(escape: re.Match[bytes]) -> bytes:
            if len(escape[1]) == 1 and escape[1] not in _ESCAPES:
                raise self.error("the string has an unknown escape", token.start())
            return _ESCAPES.get(escape[1]) or bytes.fromhex(escape[1].decode())

        raw = token[0][1:-1].encode(errors="replace")
        return _ESCAPE.sub(unescape, raw).decode(errors="replace")

    def name(self) -> str:
        """An identifier, or any text in quotes."""
        return self.string() if self.at('"') else self.identifier()

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        self.expect(opening)
        items = [] if self.at(closing) else self.separated(item)
        if not self.accept(closing):
            raise self.expected(f"',' or '{closing}'")
        return items

    @contextmanager
    def nested(self, levels: int = 1) -> Iterator[None]:
        self.depth += levels
        self.deepest = max(self.deepest, self.depth)
        if self.depth > MAX_NESTING:
            raise self.error(f"the nesting is deeper than the limit of {MAX_NESTING} levels")
        yield
        self.depth -= levels

    def location(self, position: int) -> Location:
        line = bisect_right(self._line_starts, position) - 1
        column = position - self._line_starts[line] + 1
        return Location(None, self.filename, self.first_line + line, column)

    def error(self, message: str, position: int | None = None) -> Diagnostic:
        return Diagnostic(message, self.location(self.position if position is None else position))

    def expected(self, description: str) -> Diagnostic:
        token = _NEXT_TOKEN.match(self.text, self.position)
        if token is None:
            return self.error(f"expected {description}, but the text ends", len(self.text.rstrip()))
        return self.error(f"expected {description}, but found {token[0]!r}")
