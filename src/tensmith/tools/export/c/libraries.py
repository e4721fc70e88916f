"""Compiles and links the two libraries of an export, for any platform, with Zig."""

import os
import re
import zlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from tensmith.formats.atomic import atomic_write
from tensmith.formats.cache_folder import cache_folder, trim
from tensmith.hal.drivers.dylib import build
from tensmith.hal.drivers.dylib.build import Platform

_MOST_CACHED_BYTES = 20 * 10**6
_ARCHIVE_FORMATS = {"linux": "gnu", "macos": "darwin", "windows": "coff"}


def runtime_sources() -> list[Path]:
    return [file for file in build.source_files() if not file.name.startswith("python")]


def shared_name(name: str, platform: Platform) -> str:
    return f"{'' if platform.system == 'windows' else 'lib'}{name}{platform.library_suffix}"


def write_libraries(source: Path, name: str, platform: Platform, folder: Path) -> None:
    """Works in the folder of `source`.

    The runtime's objects stay apart from the model's, so that a program with several models takes
    them from the first library alone.
    """
    scratch = source.parent
    objects = [*_compile([source], platform, scratch), *_runtime_objects(platform, scratch)]
    _archive(folder / f"lib{name}.a", objects, platform, scratch)
    shared = folder / shared_name(name, platform)
    flags = _shared_flags(name, shared, platform, scratch)
    build.run(
        *build.c_compiler(platform), "-shared", "-s", *objects, *flags, "-o", shared, folder=scratch
    )


def _runtime_objects(platform: Platform, folder: Path) -> list[str]:
    """Puts them in `folder`. They are compiled once for each platform, if there can be a cache."""
    zig, objects = build.zig(), [build.object_name(source) for source in runtime_sources()]
    tools = repr([metadata.version("ziglang"), platform.zig_target, *_flags(platform)])
    key = f"{platform}-{build.checksum()}-{zlib.crc32(tools.encode()):08x}"
    cached, fresh = cache_folder() / "runtimes" / f"{key}.a", folder / "runtime.a"
    with suppress(OSError, build.BuildError):
        build.run(zig, "ar", "x", cached, *objects, folder=folder)
        os.utime(cached)
        return objects
    _compile(runtime_sources(), platform, folder)
    _archive(fresh, objects, platform, folder)
    with suppress(OSError):
        cached.parent.mkdir(0o700, parents=True, exist_ok=True)
        with atomic_write(cached) as file:
            file.write(fresh.read_bytes())
        trim(cached.parent, "*.a", _MOST_CACHED_BYTES)
    return objects


def _flags(platform: Platform) -> list[str]:
    """On Windows, a list says what the DLL exports, so both libraries have the same objects."""
    public = "" if platform.system == "windows" else '__attribute__((visibility("default")))'
    return [*build.FLAGS, "-ffunction-sections", "-DTSM_EXPORT=", f"-DTSM_API={public}"]


def _compile(sources: list[Path], platform: Platform, folder: Path) -> list[str]:
    compiler = [*build.c_compiler(platform), *_flags(platform), *build.include_flags()]
    # Zig's own cache would keep the weights for ever, and would not notice new ones.
    return build.compile_each(compiler, sources, folder, ZIG_LOCAL_CACHE_DIR=str(folder / "cache"))


def _archive(archive: Path, objects: list[str], platform: Platform, folder: Path) -> None:
    kind = f"--format={_ARCHIVE_FORMATS[platform.system]}"
    build.run(build.zig(), "ar", kind, "rcsD", archive, *objects, folder=folder)


def _shared_flags(name: str, library: Path, platform: Platform, scratch: Path) -> list[str]:
    if platform.system == "linux":
        # It is never unloaded, because each thread frees its scratch memory as it ends.
        return ["-pthread", f"-Wl,-soname,{library.name}", "-Wl,-z,nodelete", "-Wl,--no-undefined"]
    if platform.system == "macos":
        return ["-install_name", f"@rpath/{library.name}"]
    headers = "".join(header.read_text() for header in build.source_files("*.h"))
    public = re.findall(r"(?m)^TSM_API [^(]*\b(\w+)\(", headers)
    exports = ["EXPORTS", f"{name}_load", f"{name}_program", *public]
    (scratch / "exports.def").write_text("\n".join(exports))
    return ["exports.def", "-Xlinker", "--out-implib", "-Xlinker", str(library.with_suffix(".lib"))]
