"""Compiles an export's C with Zig. The runtime is compiled once, and then comes from a cache."""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tensmith.formats.atomic import atomic_write
from tensmith.formats.cache_folder import cache_folder, trim
from tensmith.hal.drivers.dylib import build

_MOST_CACHED_BYTES = 20 * 10**6


def runtime_sources() -> list[Path]:
    return [file for file in build.source_files() if not file.name.startswith("python")]


@dataclass(frozen=True)
class Toolchain:
    """Each method puts its files in `folder`, and objects go by their names there."""

    target: str
    """As Zig names it."""
    flags: Sequence[str]
    archive_format: str = "gnu"
    extra_folders: Sequence[Path] = ()
    """Of C that this target adds to the runtime."""

    def compile(self, sources: Sequence[Path], folder: Path) -> list[str]:
        includes = [*build.include_flags(), *(f"-I{each}" for each in self.extra_folders)]
        compiler = [build.zig(), "cc", "-target", self.target, *self.flags, *includes]
        # Zig's own cache would keep the weights for ever, and would not notice new ones.
        cache = str(folder / "cache")
        return build.compile_each(compiler, sources, folder, ZIG_LOCAL_CACHE_DIR=cache)

    def archive(self, archive: Path, objects: Sequence[str], folder: Path) -> None:
        kind = f"--format={self.archive_format}"
        build.run(build.zig(), "ar", kind, "rcsD", archive, *objects, folder=folder)

    def runtime_objects(self, folder: Path) -> list[str]:
        sources = [*runtime_sources(), *self._extra_files("*.c")]
        objects = [build.object_name(source) for source in sources]
        cached, fresh = cache_folder() / "runtimes" / f"{self._key()}.a", folder / "runtime.a"
        with suppress(OSError, build.BuildError):
            build.run(build.zig(), "ar", "x", cached, *objects, folder=folder)
            os.utime(cached)
            return objects
        self.archive(fresh, self.compile(sources, folder), folder)
        with suppress(OSError):
            cached.parent.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(cached) as file:
                file.write(fresh.read_bytes())
            trim(cached.parent, "*.a", _MOST_CACHED_BYTES)
        return objects

    def _extra_files(self, pattern: str) -> list[Path]:
        return [file for each in self.extra_folders for file in sorted(each.glob(pattern))]

    def _key(self) -> str:
        extras = [file.read_bytes() for file in self._extra_files("*.[ch]")]
        tools = repr([metadata.version("ziglang"), *self.flags, *extras])
        return f"{self.target}-{build.checksum()}-{zlib.crc32(tools.encode()):08x}"
