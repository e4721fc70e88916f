"""Builds the C core. The package's build hook runs this file too, so it imports no package."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from importlib.util import find_spec
from pathlib import Path

SOURCES = Path(__file__).with_name("core")
SYSTEM = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
_MACHINE = platform.machine().lower()
ARCHITECTURE = {"amd64": "x86_64", "arm64": "aarch64"}.get(_MACHINE, _MACHINE)
LIBRARY_SUFFIX = {"macos": ".dylib", "windows": ".dll"}.get(SYSTEM, ".so")

_STEM = f"core-{SYSTEM}-{ARCHITECTURE}"
_FLAGS = ("-std=c11", "-O2", "-g0", "-shared", "-fPIC", "-fvisibility=hidden")


class BuildError(Exception):
    """There is no C compiler, or it failed."""


def library_name() -> str:
    """The name holds a checksum of the sources, so a stale library is never found."""
    checksum = 0
    for source in sorted(SOURCES.glob("*.[ch]")):
        checksum = zlib.crc32(source.read_bytes(), checksum)
    return f"{_STEM}-{checksum:08x}{LIBRARY_SUFFIX}"


def c_compiler() -> list[str]:
    """The command that compiles C for any CPU of this platform: Zig's, or else the system's."""
    package = find_spec("ziglang")
    if package and package.origin:
        return [str(Path(package.origin).with_name("zig")), "cc", "-target", _zig_target()]
    if compiler := shutil.which("cc"):
        return [compiler]
    raise BuildError("there is no C compiler; `pip install ziglang` provides one")


def build(folder: Path) -> Path:
    """Puts the library in `folder`, atomically, so that several processes may do so at once."""
    library = folder / library_name()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        output = Path(scratch, library.name)
        sources = map(str, sorted(SOURCES.glob("*.c")))
        command = [*c_compiler(), *_FLAGS, *sources, *_link_flags(), "-o", str(output)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise BuildError(f"the C compiler failed:\n{result.stderr}")
        os.replace(output, library)
    return library


def remove_stale() -> None:
    """Removes the libraries beside the sources that were built from earlier ones."""
    for library in SOURCES.glob(f"{_STEM}-*{LIBRARY_SUFFIX}"):
        if library.name != library_name():
            library.unlink(missing_ok=True)


def _zig_target() -> str:
    if SYSTEM != "linux":
        return f"{ARCHITECTURE}-{SYSTEM}"
    is_musl = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
    return f"{ARCHITECTURE}-linux-{'musl' if is_musl else 'gnu.2.17'}"


def _link_flags() -> list[str]:
    """Python's own functions are found when the library is loaded."""
    if SYSTEM == "windows":
        return [f"-L{Path(sys.base_prefix, 'libs')}", "-lpython3"]
    if SYSTEM == "macos":
        return ["-undefined", "dynamic_lookup"]
    return ["-pthread"]
