"""Writing C. A model's names may be any text, and stay text here."""

import re
from pathlib import Path

_TEMPLATES = Path(__file__).with_name("templates")


def fill(template: str, /, **values: object) -> str:
    """The template's text, with a value in place of each `@key@`."""
    text = (_TEMPLATES / f"{template}.in").read_text()
    return re.sub(r"@(\w+)@", lambda key: str(values[key[1]]), text)


def literal(text: str) -> str:
    data = text.encode(errors="surrogatepass")
    plain = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % byte[0][0], data)
    return f'"{plain.decode()}"'


def commented(text: str) -> str:
    """What may stand on one line of a comment: nothing that ends it, and no trigraph."""
    return re.sub(r"[^ -~]|[*\\]|\?(?=\?)", lambda each: f"<U+{ord(each[0]):04X}>", text)
