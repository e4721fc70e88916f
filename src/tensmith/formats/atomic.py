"""Writing a file so that readers see the old one or the new one, and never a part."""

import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from shutil import SameFileError
from typing import BinaryIO, TypeAlias

if sys.platform != "win32":
    import fcntl

AnyPath: TypeAlias = str | os.PathLike[str]

_TEMPORARY = re.compile(r"\.tensmith-[0-9a-f]{12}\.tmp")
_OPEN_FILES = "/proc/self/fd"
_LOCKING_SECONDS = 60


def is_same_file(a: AnyPath, b: AnyPath) -> bool:
    """Whether both lead to one file, which need not exist yet. Pipes and devices never count."""
    if os.path.exists(a) and not os.path.isfile(a):
        return False
    a, b = os.path.realpath(a), os.path.realpath(b)
    return os.path.samefile(a, b) if os.path.exists(a) and os.path.exists(b) else a == b


def refuse_overwriting(output: AnyPath, sources: Iterable[AnyPath]) -> None:
    """Raises a `SameFileError`, which is an `OSError`, if `output` is one of a model's files."""
    for source in sources:
        if os.path.exists(source) and is_same_file(output, source):
            raise SameFileError(
                f"writing {os.fspath(output)} would overwrite {os.fspath(source)}, "
                "which the model was read from"
            )


@contextmanager
def atomic_write(path: AnyPath) -> Iterator[BinaryIO]:
    """A new file that replaces `path` if the block ends well. An `OSError` names `path`."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as device:  # A pipe or a device must not be replaced.
                yield device
        else:
            with _replacement(os.path.realpath(path)) as file:
                yield file
    except OSError as error:
        if error.errno is not None:
            error.filename = os.fspath(path)
            del error.filename2
        raise


@contextmanager
def _replacement(target: str) -> Iterator[BinaryIO]:
    """Where it can, the file has no name until it is whole, so a killed writer leaves nothing."""
    folder = os.path.dirname(target)
    _remove_abandoned(folder)
    temporary = os.path.join(folder, f".tensmith-{os.urandom(6).hex()}.tmp")
    nameless = _open_nameless(folder)
    try:
        with nameless or open(temporary, "xb") as file:
            with suppress(OSError):
                _lock(file)
            with suppress(FileNotFoundError):
                mode = stat.S_IMODE(os.stat(target).st_mode)
                os.chmod(file.fileno() if nameless else temporary, mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                _give_name(file, temporary)
            if sys.platform == "win32":  # It renames no file that is open.
                file.close()
            os.replace(temporary, target)
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def _open_nameless(folder: str) -> BinaryIO | None:
    if sys.platform == "linux" and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):  # Not every file system has them.
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _give_name(file: BinaryIO, path: str) -> None:
    # Python follows the source's link only if it is given a folder's descriptor.
    folder = os.open(_OPEN_FILES, os.O_RDONLY)
    try:
        os.link(str(file.fileno()), path, src_dir_fd=folder)
    finally:
        os.close(folder)


def _lock(file: BinaryIO) -> None:
    """Shows that the writer lives. Windows needs no lock, since it removes no file that is open."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned(folder: str) -> None:
    """Removes what killed writers left. An empty file may be one that is about to be locked."""
    with suppress(OSError):
        for name in filter(_TEMPORARY.fullmatch, os.listdir(folder)):
            path = os.path.join(folder, name)
            with suppress(OSError):
                status = os.lstat(path)
                is_new = not status.st_size and status.st_mtime > time.time() - _LOCKING_SECONDS
                if stat.S_ISREG(status.st_mode) and not is_new:
                    with open(path, "r+b") as file:
                        _lock(file)
                    os.unlink(path)
