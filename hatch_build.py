"""The build hook, which compiles the CPU driver's core."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

DRIVER = "tensmith/hal/drivers/dylib"


class CoreHook(BuildHookInterface):  # type: ignore[type-arg]  # They vary with the version.
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        core = runpy.run_path(str(Path(self.root, "src", DRIVER, "build.py")))
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":
            core["build"](core["SOURCES"])
            return
        library = core["build"](Path(self._folder.name))
        build_data["force_include"][str(library)] = f"{DRIVER}/core/{library.name}"
        build_data["pure_python"] = False
        # The core keeps to CPython's stable ABI, so one wheel serves every version.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"cp311-abi3-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
