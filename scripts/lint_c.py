"""Checks the format of all the C, and compiles the runtime for each system with strict warnings."""

import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from tensmith.hal.drivers.dylib import build
from tensmith.tools.export.toolchain import Toolchain
from tensmith.tools.export.web import modules

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = "src", "tests", "conformance", "benchmarks", "examples"
# With the first, these take every branch of the preprocessor.
OTHER_PLATFORMS = "aarch64-linux-musl", "aarch64-macos", "x86_64-windows", "aarch64-windows"
WARNINGS = (
    "all extra pedantic error shadow conversion undef vla format=2 strict-prototypes "
    "implicit-fallthrough conditional-uninitialized unreachable-code "
    "no-unused-command-line-argument"
)


def compilations() -> Iterator[tuple[Toolchain, list[Path]]]:
    """Only the first platform compiles the files that are the same for all."""
    sources = build.source_files()
    varying = [file for file in sources if re.search(r"(?m)^#if", file.read_text())]
    yield Toolchain(build.PLATFORMS["x86_64-linux"].zig_target, build.FLAGS), sources
    for name in OTHER_PLATFORMS:
        yield Toolchain(build.PLATFORMS[name].zig_target, build.FLAGS), varying
    web = modules.TOOLCHAIN
    yield web, [file for folder in web.extra_folders for file in sorted(folder.glob("*.c"))]


@click.command(help=__doc__)
@click.option("--fix", is_flag=True, help="Only format the code.")
def main(fix: bool) -> None:
    files = sorted(file for folder in FOLDERS for file in (ROOT / folder).rglob("*.[ch]"))
    formatter = Path(sysconfig.get_path("scripts"), "clang-format")
    mode = ["-i"] if fix else ["--dry-run", "--Werror"]
    if subprocess.run([formatter, *mode, *files]).returncode:
        sys.exit("`make format` formats the C")
    for tools, sources in () if fix else compilations():
        flags = [
            *tools.flags,
            "-O0",
            "-fno-sanitize=all",
            *(f"-W{each}" for each in WARNINGS.split()),
        ]
        with tempfile.TemporaryDirectory() as folder:
            try:
                replace(tools, flags=flags).compile(sources, Path(folder))
            except build.BuildError as error:
                sys.exit(f"For {tools.target}, {error}")


if __name__ == "__main__":
    main()
