"""The build hook of both packages, which compiles the C core.

It builds for the platform that `TENSMITH_PLATFORM` names, or else for this one.
"""

import os
import runpy
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
PACKAGE = ROOT / "src" / "tensmith"
DRIVER = "hal/drivers/dylib"
TAGS = {
    "x86_64-linux": "manylinux_2_17_x86_64",
    "aarch64-linux": "manylinux_2_17_aarch64",
    "x86_64-linux-musl": "musllinux_1_2_x86_64",
    "aarch64-linux-musl": "musllinux_1_2_aarch64",
    "x86_64-macos": "macosx_11_0_x86_64",
    "aarch64-macos": "macosx_11_0_arm64",
    "x86_64-windows": "win_amd64",
    "aarch64-windows": "win_arm64",
}


class CoreHook(BuildHookInterface):  # type: ignore[type-arg]  # They vary with the version.
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        core = runpy.run_path(str(PACKAGE / DRIVER / "build.py"))
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":
            core["build"](core["SOURCES"])
            return
        chosen = os.environ.get("TENSMITH_PLATFORM")
        platform = core["PLATFORMS"][chosen] if chosen else core["this_platform"]()
        library = core["build"](Path(self._folder.name), platform)
        files = {library: f"{DRIVER}/core/{library.name}"}
        if folder := self.config.get("runtime-folder"):
            files |= {file: file.relative_to(PACKAGE).as_posix() for file in runtime_files()}
            files[ROOT / "LICENSE"] = "LICENSE"
        for file, name in files.items():
            build_data["force_include"][str(file)] = f"{folder or PACKAGE.name}/{name}"
        build_data["pure_python"] = False
        # The core keeps to CPython's stable ABI, so one wheel serves every version.
        native = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"cp311-abi3-{TAGS.get(str(platform), native)}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()


def runtime_files() -> Iterator[Path]:
    """All but the compiler, and what running from a checkout leaves behind."""
    for file in sorted(PACKAGE.rglob("*")):
        is_built = file.suffix in (".pyc", ".so", ".dylib", ".dll")
        if file.is_file() and not is_built and not file.is_relative_to(PACKAGE / "compiler"):
            yield file
