"""IREE's tests of the HAL passes, held to their own CHECK lines by LLVM's FileCheck."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from conformance import Absent, Suite, corpus

_RUN = re.compile(r"// RUN: iree-opt (.*?) *%s *\| *FileCheck %s(.*)")


def run(corpora: Path | None) -> Iterator[Suite]:
    suite, files = Suite("hal passes"), sorted(corpus(corpora, "hal").glob("*.mlir"))
    filecheck = _find_filecheck()
    for file in files:
        if problem := _check(file, filecheck):
            suite.failed[file.name] = problem
        else:
            suite.passed += 1
    yield suite


def _find_filecheck() -> str:
    """LLVM's own: the `filecheck` package misjudges these files."""
    installed = sorted(Path("/usr/lib").glob("llvm-*/bin/FileCheck"))
    if found := shutil.which("FileCheck") or next(map(str, installed), None):
        return found
    raise Absent("no FileCheck; Debian has it in llvm-14-tools")


def _check(file: Path, filecheck: str) -> str | None:
    """What went wrong, if anything."""
    runs = _RUN.findall(file.read_text())
    for flags, check_flags in runs:
        opt = [sys.executable, "-m", "tensmith", "opt", str(file), *shlex.split(flags)]
        done = subprocess.run(opt, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            judge = [filecheck, str(file), *shlex.split(check_flags)]
            done = subprocess.run(
                judge, input=done.stdout, capture_output=True, text=True, check=False
            )
        if done.returncode:
            return done.stderr.partition("\n")[0]
    return None if runs else "has no RUN line that pipes iree-opt to FileCheck"
