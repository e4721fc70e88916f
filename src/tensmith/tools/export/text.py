"""Writing source files. A model's names may be any text, and stay text here."""

import re
from collections.abc import Sequence
from pathlib import Path


def fill(format: str, template: str, /, **values: object) -> str:
    """The text of a format's template, with a value in place of each `@key@`."""
    text = (Path(__file__).with_name(format) / "templates" / f"{template}.in").read_text()
    return re.sub(r"@(\w+)@", lambda key: str(values[key[1]]), text)


class Definitions:
    """Lines of C."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add_array(self, type: str, label: str, rows: Sequence[str]) -> str:
        """Returns what points to it. C has no empty arrays."""
        if rows:
            self.lines += [f"static const {type} {label}[] = {{", *(f"  {r}," for r in rows), "};"]
        return label if rows else "NULL"


def literal(text: str) -> str:
    """A string in C."""
    data = text.encode(errors="surrogatepass")
    plain = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % byte[0][0], data)
    return f'"{plain.decode()}"'


def commented(text: str) -> str:
    """What may stand on one line of a comment: nothing that ends it, and no trigraph."""
    return re.sub(r"[^ -~]|[*\\]|\?(?=\?)", lambda each: f"<U+{ord(each[0]):04X}>", text)
