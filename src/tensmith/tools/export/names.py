"""The name of an export, which its files and its symbols start with."""

import os
import re
from pathlib import Path

from tensmith.errors import CompileError

_DEFAULT = "model"
_LONGEST = 64
# A header of such a name would hide Tensmith's own, or one that the C library's headers include.
_TAKEN = re.compile(
    r"tensmith|tsm(_.*)?|std(lib|io|int|def|bool|arg|atomic|align|noreturn)|alloca|assert|atomic"
    r"|complex|ctype|endian|errno|fcntl|features|fenv|float|inttypes|limits|locale|malloc|math"
    r"|memory|process|pthread|sched|setjmp|signal|strings?|threads|time|unistd|wchar|windows",
    re.IGNORECASE,
)


def name_of(source: object) -> str:
    """As much of the name of the source's file as an identifier can hold."""
    stem = Path(source).stem if isinstance(source, str | os.PathLike) else ""
    name = re.sub(r"\W+", "_", stem, flags=re.ASCII).strip("_") or _DEFAULT
    if name[0].isdigit() or _TAKEN.fullmatch(name):
        name = f"{_DEFAULT}_{name}"
    return name[:_LONGEST]


def checked(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise CompileError(
            f"the name {name!r} is no identifier: use a letter, and then letters, digits or _"
        )
    if len(name) > _LONGEST:
        raise CompileError(f"the name has {len(name)} characters, and may have {_LONGEST}")
    if _TAKEN.fullmatch(name):
        raise CompileError(f"the name {name!r} is taken by Tensmith or by the C library")
    return name
