"""Writing the files of an export, so that a failure leaves none of them."""

import errno
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tensmith.formats.atomic import AnyPath, refuse_overwriting

_SIGNATURE = "Exporting again replaces this file, unless it is edited: {:08x}"
_LAST_LINE = re.compile(rb"[^\n]*unless it is edited: ([0-9a-f]{8})[^\n]*\n\Z")
_LARGEST_SAMPLE = 1 << 20


class Outcome(NamedTuple):
    written: list[Path]
    kept: list[Path]
    """The samples that were there already, with someone's changes."""


def write_sample(path: Path, text: str, comment: str) -> None:
    """Writes a file that people will make their own. `comment` is a format, such as `/* {} */`."""
    data = text.encode()
    path.write_bytes(data + f"{comment.format(_SIGNATURE.format(zlib.crc32(data)))}\n".encode())


def check_folder(folder: Path) -> None:
    """It may be missing, but no file may be in its way."""
    if not (place := _nearest(folder)).is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(place))


def write_folder(folder: Path, fill: Callable[[Path], None], sources: Sequence[AnyPath]) -> Outcome:
    """`fill` gets an empty folder. Its files then move into `folder`, whose others stay."""
    with tempfile.TemporaryDirectory(prefix=".tensmith-", dir=_nearest(folder)) as scratch:
        stage = Path(scratch).absolute()
        fill(stage)
        files = sorted(file for file in stage.rglob("*") if file.is_file())
        moves = {folder / file.relative_to(stage): file for file in files}
        kept = [old for old, new in moves.items() if _would_lose_edits(old, new)]
        written = [target for target in moves if target not in kept]
        for target in written:
            refuse_overwriting(target, sources)
            check_folder(target.parent)
            if target.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
        for target in written:
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(moves[target], target)
    return Outcome(written, kept)


def _nearest(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.lexists(place))


def _would_lose_edits(old: Path, new: Path) -> bool:
    return old.is_file() and _is_unedited_sample(new) and not _is_unedited_sample(old)


def _is_unedited_sample(file: Path) -> bool:
    data = file.read_bytes() if file.stat().st_size <= _LARGEST_SAMPLE else b""
    start = data.rfind(b"\n", 0, -1) + 1
    line = _LAST_LINE.match(data, start)
    return line is not None and int(line[1], 16) == zlib.crc32(data[:start])
