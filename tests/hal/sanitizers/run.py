"""Runs the C core under the sanitizers. Needs GCC, as $CC or `cc`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tensmith.hal.drivers.dylib import build

HERE = Path(__file__).parent
CC = os.environ.get("CC", "cc")
FLAGS = ("-std=c11", "-O1", "-g", "-pthread", "-fno-sanitize-recover=all", *build.include_flags())
ADDRESS = "address,undefined"

# Runs pytest with the driver on the library that the first argument names.
PYTEST = """
import sys, pytest
from tensmith.hal.drivers.dylib import build
build.library_name = lambda: sys.argv[1]
from tensmith.hal.drivers.dylib import native
assert native.core._name == sys.argv[1]
sys.exit(pytest.main(sys.argv[2:]))
"""


def run(*command, **variables):
    if subprocess.run(command, env=os.environ | variables).returncode:
        sys.exit(f"failed: {command[0]}")


def stress(sanitizers, folder):
    print(f"stress.c under -fsanitize={sanitizers}", flush=True)
    sources = [each for each in build.SOURCES.glob("*.c") if not each.name.startswith("python")]
    # The pool's one fence orders atomics alone, so ThreadSanitizer need not understand it.
    flags = (*FLAGS, f"-fsanitize={sanitizers}", "-Wno-tsan")
    run(CC, *flags, *sources, HERE / "stress.c", "-o", folder / "stress")
    run(folder / "stress")


def conformance(folder):
    """This reaches the part of the core that talks to Python."""
    print(f"the conformance suite and the runtime's tests under -fsanitize={ADDRESS}", flush=True)
    library, sources = folder / "core.so", build.source_files()
    run(CC, *FLAGS, f"-fsanitize={ADDRESS}", "-shared", "-fPIC", *sources, "-o", library)
    runtime = subprocess.check_output([CC, "-print-file-name=libasan.so"], text=True).strip()
    suites = (HERE.with_name("conformance"), HERE.parents[1] / "runtime")
    # The sanitizer has a heap of its own, and holds on to what is freed.
    chosen = "(dylib or runtime) and not (memory_is_flat or memory_follows or torch or vulkan)"
    tests = ("-q", "--capture=sys", "-k", chosen, *suites)
    variables = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    run(sys.executable, "-c", PYTEST, library, *tests, **variables)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        stress("thread", Path(name))
        stress(ADDRESS, Path(name))
        conformance(Path(name))
