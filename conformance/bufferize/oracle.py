"""MLIR's own bufferization, by way of `iree-opt`."""

import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence

from conformance import Absent
from tensmith.compiler.mlir import SPLIT_MARKER

_DECISIONS = re.compile(r"__inplace_operands_attr__ = \[([^\]]*)\]")
_BATCH = 50  # Few enough that a crash, which loses its whole batch, costs little.


def find() -> str | None:
    return shutil.which("iree-opt", path=sysconfig.get_path("scripts")) or shutil.which("iree-opt")


def run(cases: Sequence[str], *flags: str) -> list[str | None]:
    """What the oracle makes of each case, in generic form; None for a case that it refuses."""
    tool = find()
    if tool is None:
        raise Absent("iree-opt is not installed")
    batches = (cases[start : start + _BATCH] for start in range(0, len(cases), _BATCH))
    return [output for batch in batches for output in _run_batch(tool, batch, flags)]


def _run_batch(tool: str, cases: Sequence[str], flags: Sequence[str]) -> list[str | None]:
    common = ["--split-input-file", "--allow-unregistered-dialect", "--mlir-print-op-generic"]
    done = subprocess.run(
        [tool, *common, "--mlir-disable-threading", *flags],
        input=f"\n{SPLIT_MARKER}\n".join(cases),
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"},
    )
    outputs = done.stdout.split(SPLIT_MARKER)
    if len(outputs) == len(cases) and done.returncode in (0, 1):
        return [output if output.strip() else None for output in outputs]
    if len(cases) == 1:
        return [None]
    half = len(cases) // 2  # it crashed on one of them
    return _run_batch(tool, cases[:half], flags) + _run_batch(tool, cases[half:], flags)


def bufferize_flag(**options: object) -> str:
    """The flag that means what these keywords mean to `OneShotBufferize`."""
    spelled = (
        f"{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in options.items()
    )
    return f"--one-shot-bufferize={' '.join(spelled)}"


def decisions(text: str) -> list[str]:
    return [found.replace('"', "") for found in _DECISIONS.findall(text)]


def costs(text: str) -> tuple[int, int]:
    """The numbers of allocations and of copies in a program in generic form."""
    return text.count('"memref.alloc"'), text.count('"memref.copy"')
