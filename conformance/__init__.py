"""Long runs against outside corpora and oracles. `python -m conformance` prints one table.

A runner is a module of this package with `run(corpora: Path | None) -> Iterator[Suite]`.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from tensmith.hal import get_driver


@dataclass
class Suite:
    """One row of the table. `failed` and `known` give a reason for each case."""

    name: str
    passed: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    known: dict[str, str] = field(default_factory=dict)  # failures that are expected
    skipped: int = 0
    note: str = ""


class Absent(Exception):
    """A runner lacks its corpus or its oracle, which is no failure."""


def corpus(corpora: Path | None, name: str) -> Path:
    if corpora is None or not (corpora / name).is_dir():
        raise Absent(f"no folder {name} in $TENSMITH_CORPORA")
    return corpora / name


def devices() -> list[str]:
    """The families that this machine can run, and Vulkan if TENSMITH_REQUIRE_TOOLS is 1."""
    os.environ.setdefault("TENSMITH_VULKAN_VALIDATION", "1")
    is_required = os.environ.get("TENSMITH_REQUIRE_TOOLS") == "1"
    has_vulkan = is_required or bool(get_driver("vulkan").list_devices())
    return ["cpu", *["vulkan"] * has_vulkan, *["cuda"] * bool(get_driver("cuda").list_devices())]
