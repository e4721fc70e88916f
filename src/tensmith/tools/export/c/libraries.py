"""Compiles and links the two libraries of an export, for any platform, with Zig."""

import re
from pathlib import Path

from tensmith.hal.drivers.dylib import build
from tensmith.hal.drivers.dylib.build import Platform
from tensmith.tools.export.toolchain import Toolchain

_ARCHIVE_FORMATS = {"linux": "gnu", "macos": "darwin", "windows": "coff"}


def shared_name(name: str, platform: Platform) -> str:
    return f"{'' if platform.system == 'windows' else 'lib'}{name}{platform.library_suffix}"


def write_libraries(source: Path, name: str, platform: Platform, folder: Path) -> None:
    """Works in the folder of `source`.

    The runtime's objects stay apart from the model's, so that a program with several models takes
    them from the first library alone.
    """
    scratch, tools = source.parent, _toolchain(platform)
    objects = [*tools.compile([source], scratch), *tools.runtime_objects(scratch)]
    tools.archive(folder / f"lib{name}.a", objects, scratch)
    shared = folder / shared_name(name, platform)
    flags = _shared_flags(name, shared, platform, scratch)
    build.run(
        *build.c_compiler(platform),
        "-shared",
        "-O2",
        "-s",
        *objects,
        *flags,
        "-o",
        shared,
        folder=scratch,
    )


def _toolchain(platform: Platform) -> Toolchain:
    """On Windows, a list says what the DLL exports, so both libraries have the same objects."""
    public = "" if platform.system == "windows" else '__attribute__((visibility("default")))'
    flags = [*build.FLAGS, "-ffunction-sections", "-DTSM_EXPORT=", f"-DTSM_API={public}"]
    return Toolchain(platform.zig_target, flags, _ARCHIVE_FORMATS[platform.system])


def _shared_flags(name: str, library: Path, platform: Platform, scratch: Path) -> list[str]:
    if platform.system == "linux":
        # It is never unloaded, so that each thread can free its scratch memory as it ends.
        return ["-pthread", f"-Wl,-soname,{library.name}", "-Wl,-z,nodelete", "-Wl,--no-undefined"]
    if platform.system == "macos":
        return ["-install_name", f"@rpath/{library.name}"]
    headers = "".join(header.read_text() for header in build.source_files("*.h"))
    public = re.findall(r"(?m)^TSM_API [^(]*\b(\w+)\(", headers)
    exports = ["EXPORTS", f"{name}_load", f"{name}_program", *public]
    (scratch / "exports.def").write_text("\n".join(exports))
    return ["exports.def", "-Xlinker", "--out-implib", "-Xlinker", str(library.with_suffix(".lib"))]
