"""Builds the C core. The package's build hook runs this file too, so it imports no package."""

import os
import platform
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).with_name("core")
FOLDERS = (SOURCES, SOURCES.parents[3] / "runtime" / "core")
"""Every folder that holds a part of the core."""
SYSTEM = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
_MACHINE = platform.machine().lower()
ARCHITECTURE = {"amd64": "x86_64", "arm64": "aarch64"}.get(_MACHINE, _MACHINE)
FLAGS = ("-std=c11", "-O2", "-g0", "-fPIC", "-fvisibility=hidden")


class BuildError(Exception):
    """There is no C compiler, or it failed."""


class Platform(NamedTuple):
    """What C is built for."""

    architecture: str
    system: str
    is_musl: bool = False

    def __str__(self) -> str:
        return f"{self.architecture}-{self.system}{'-musl' * self.is_musl}"

    @property
    def zig_target(self) -> str:
        """It names the oldest version of the system that the code is to run on."""
        linux = "-musl" if self.is_musl else "-gnu.2.17"
        version = {"linux": linux, "macos": ".11.0", "windows": "-gnu"}.get(self.system, "")
        return f"{self.architecture}-{self.system}{version}"

    @property
    def library_suffix(self) -> str:
        return {"macos": ".dylib", "windows": ".dll"}.get(self.system, ".so")


PLATFORMS = {
    str(each): each
    for architecture in ("x86_64", "aarch64")
    for each in (
        Platform(architecture, "linux"),
        Platform(architecture, "linux", is_musl=True),
        Platform(architecture, "macos"),
        Platform(architecture, "windows"),
    )
}


def this_platform() -> Platform:
    import sysconfig  # Like `subprocess`, it would slow the start of every model.

    is_musl = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
    return Platform(ARCHITECTURE, SYSTEM, is_musl)


_HERE = Platform(ARCHITECTURE, SYSTEM)  # for names, which do not depend on the C library
LIBRARY_SUFFIX = _HERE.library_suffix


def source_files(pattern: str = "*.c") -> list[Path]:
    return [file for folder in FOLDERS for file in sorted(folder.glob(pattern))]


def include_flags() -> list[str]:
    return [f"-I{folder}" for folder in FOLDERS]


def checksum() -> str:
    total = 0
    for source in source_files("*.[ch]"):
        total = zlib.crc32(source.read_bytes(), total)
    return f"{total:08x}"


def library_name(target: Platform = _HERE) -> str:
    """The name holds a checksum of the sources, so a stale library is never found."""
    return f"{_stem(target)}-{checksum()}{target.library_suffix}"


def zig() -> str:
    """Running the binary itself saves starting another Python."""
    package = find_spec("ziglang")
    if not package or not package.origin:
        raise BuildError("there is no C compiler; `pip install ziglang` provides one")
    return str(Path(package.origin).with_name("zig"))


def c_compiler(target: Platform | None = None) -> list[str]:
    """The command that compiles C for any CPU of a platform: Zig's, or else the system's."""
    is_native = target in (None, this_platform())
    if is_native and not find_spec("ziglang") and (compiler := shutil.which("cc")):
        return [compiler]
    return [zig(), "cc", "-target", (target or this_platform()).zig_target]


def run(*command: str | Path, folder: Path | None = None, **variables: str) -> None:
    import subprocess

    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, errors="replace"
    )
    if done.returncode:
        raise BuildError(f"the C compiler failed:\n{done.stderr}")


def compile_each(
    compiler: Sequence[str], sources: Sequence[Path], folder: Path, **variables: str
) -> list[str]:
    """Puts an object for each source in `folder`, and returns their names."""
    from concurrent.futures import ThreadPoolExecutor  # Loading a model should not pay for it.

    def compile(source: Path) -> str:
        run(*compiler, "-c", source, "-o", object_name(source), folder=folder, **variables)
        return object_name(source)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile, sources))


def object_name(source: Path) -> str:
    return f"{source.stem}.o"


def build(folder: Path, target: Platform | None = None) -> Path:
    """Puts the library in `folder`, atomically, so that several processes may do so at once."""
    target = target or this_platform()
    library = folder / library_name(target)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        output = Path(scratch, library.name)
        inputs = [*include_flags(), *map(str, source_files()), *_link_flags(target, Path(scratch))]
        run(*c_compiler(target), *FLAGS, "-shared", *inputs, "-o", output)
        os.replace(output, library)
    return library


def remove_stale() -> None:
    """Removes the libraries beside the sources that were built from earlier ones."""
    for library in SOURCES.glob(f"{_stem(_HERE)}-*{LIBRARY_SUFFIX}"):
        if library.name != library_name():
            library.unlink(missing_ok=True)


def _stem(target: Platform) -> str:
    return f"core-{target.system}-{target.architecture}"


def _link_flags(target: Platform, scratch: Path) -> list[str]:
    """Python's own functions are found when the library is loaded."""
    if target.system == "windows":
        return [str(_python_imports(target, scratch))]
    if target.system == "macos":
        return ["-undefined", "dynamic_lookup"]
    return ["-pthread"]


def _python_imports(target: Platform, folder: Path) -> Path:
    """Windows wants to be told which DLL has them. This list needs no Python for Windows."""
    [header] = source_files("python_abi.h")
    names = re.findall(r"(?m)^\w[^(\n]*\b(_?Py\w+)\(", header.read_text())
    definitions, library = folder / "python3.def", folder / "python3.lib"
    definitions.write_text("\n".join(["LIBRARY python3.dll", "EXPORTS", *names]))
    machine = {"x86_64": "i386:x86-64", "aarch64": "arm64"}[target.architecture]
    run(zig(), "dlltool", "-m", machine, "-d", definitions, "-l", library)
    return library
