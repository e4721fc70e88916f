"""Links object files into a shared library that depends on nothing."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.cpu_names import this_cpu
from tensmith.errors import CompileError

_LIST, _LIBRARY = "objects.txt", "kernels.bin"
_OBJECTS = f"@{_LIST}"  # A command line may be too short for their names.
_ELF = ["-shared", "--no-undefined", "-z", "noexecstack", "-o", _LIBRARY, _OBJECTS]
_COFF = ["/dll", "/noentry", "/nodefaultlib", "/brepro", f"/out:{_LIBRARY}", _OBJECTS]
_MACH_O = ["-shared", "-o", _LIBRARY, _OBJECTS]
_WASM = ["--relocatable", "-o", _LIBRARY, _OBJECTS]  # An export links it with the runtime.


def link(objects: Sequence[bytes], target: CpuTarget) -> bytes:
    command = _zig_command(target) or _system_command(target)
    try:
        with tempfile.TemporaryDirectory(prefix="tensmith-") as folder:
            names = [f"{number}.o" for number in range(len(objects))]
            for name, code in zip(names, objects, strict=True):
                Path(folder, name).write_bytes(code)
            Path(folder, _LIST).write_text("\n".join(names))
            done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
            if done.returncode:
                cause = done.stderr.strip() or f"the linker ended with status {done.returncode}"
                raise CompileError(f"cannot link the kernels for {target.platform}: {cause}")
            return Path(folder, _LIBRARY).read_bytes()
    except OSError as error:
        raise CompileError(f"cannot link the kernels for {target.platform}: {error}") from None


def _zig_command(target: CpuTarget) -> list[str] | None:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        return None
    # Running the binary itself saves starting another Python.
    zig = str(Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig"))
    return {
        # An export copies the constants, the code and what lies between, so they share a segment.
        "linux": [zig, "ld.lld", "--threads=1", "--no-rosegment", *_ELF],
        "windows": [zig, "lld-link", *_COFF],
        "macos": [zig, "cc", "-target", f"{target.architecture}-macos", *_MACH_O],
        "web": [zig, "wasm-ld", "--threads=1", *_WASM],
    }[target.system]


def _system_command(target: CpuTarget) -> list[str]:
    is_native = target.platform == this_cpu().platform
    names, arguments = {
        "linux": (["ld.lld", "ld" if is_native else f"{target.architecture}-linux-gnu-ld"], _ELF),
        "windows": (["lld-link", "link"], _COFF),
        "macos": (["cc"], _MACH_O),
        "web": (["wasm-ld"], _WASM),
    }[target.system]
    linker = next(filter(None, map(shutil.which, names)), None)
    if linker is None:
        raise CompileError(
            f"found no linker for {target.platform}: run `pip install ziglang`, "
            f"or put {' or '.join(names)} on the PATH"
        )
    return [linker, *arguments]
