"""The `expected-error` comments that `opt --verify-diagnostics` holds a case to."""

import re
from collections.abc import Iterator

from tensmith.compiler.ir import Diagnostic, Location

_EXPECTATION = re.compile(r"expected-error\s*(?:@([+-][0-9]{1,9}|above|below))?\s*\{\{(.*)\}\}")


def compare(text: str, start: Location, raised: Diagnostic | None) -> Iterator[Diagnostic]:
    """The errors that were raised but not expected, or expected but not raised."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if expectation := _EXPECTATION.search(line):
            target = start.line + _target(lines, number, expectation[1])
            if raised and raised.location.line == target and expectation[2] in raised.message:
                raised = None
            else:
                place = Location(None, start.file, start.line + number, expectation.start() + 1)
                yield Diagnostic(f'expected error "{expectation[2]}" was not produced', place)
    if raised:
        yield Diagnostic(f"unexpected error: {raised.message}", raised.location)


def _target(lines: list[str], number: int, designator: str | None) -> int:
    if designator not in ("above", "below"):
        return number + int(designator or 0)
    others = range(number, len(lines)) if designator == "below" else range(number, -1, -1)
    return next((n for n in others if "expected-" not in lines[n]), number)
