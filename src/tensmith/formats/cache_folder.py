"""Where files are kept for later processes."""

from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """Tensmith's part of the user's cache directory. It may not exist yet."""
    return user_cache_path("tensmith", appauthor=False, opinion=False)


def trim(folder: Path, pattern: str, most_bytes: int) -> None:
    """Removes the files that match and were used longest ago. A reader marks one by `os.utime`."""
    files = []
    for path in folder.glob(pattern):
        with suppress(OSError):  # Another process has removed it.
            files.append((path.stat(), path))
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        most_bytes -= status.st_size
        if most_bytes < 0:
            with suppress(OSError):
                path.unlink()
