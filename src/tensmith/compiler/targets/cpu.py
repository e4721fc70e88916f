"""Descriptions of the CPUs that code is generated for."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from llvmlite import binding

from tensmith.errors import CompileError
from tensmith.formats import cpu_features

_KIB = 1024
_TRIPLES = {
    "linux-x86_64": "x86_64-unknown-linux-gnu",
    "linux-aarch64": "aarch64-unknown-linux-gnu",
    "macos-x86_64": "x86_64-apple-macosx11.0.0",
    "macos-aarch64": "arm64-apple-macosx11.0.0",
    "windows-x86_64": "x86_64-pc-windows-msvc",
    "windows-aarch64": "aarch64-pc-windows-msvc",
}
# A name's architecture, the CPU to tune for, and the features that the code may use.
_NAMED = {
    "cpu:x86-64": ("x86_64", "generic", cpu_features.X86_64_V1),
    "cpu:x86-64-v2": ("x86_64", "x86-64-v2", cpu_features.X86_64_V2),
    "cpu:x86-64-v3": ("x86_64", "x86-64-v3", cpu_features.X86_64_V3),
    "cpu:x86-64-v4": ("x86_64", "x86-64-v4", cpu_features.X86_64_V4),
    "cpu:aarch64": ("aarch64", "generic", ("fp-armv8", "neon")),
}
VULKAN = "vulkan"
TARGET_NAMES = ("cpu", *_NAMED, VULKAN)


@dataclass(frozen=True)
class CpuTarget:
    """What schedules and the back end know of a CPU.

    `features` alone decides which instructions may be used; `cpu` only tunes the choice among them.
    """

    name: str
    triple: str
    cpu: str
    features: tuple[str, ...]
    platform: str
    vector_bytes: int
    vector_registers: int
    has_masks: bool
    """Whether masked loads and stores are single instructions."""
    l1_bytes: int
    l2_bytes: int

    @property
    def system(self) -> str:
        return self.platform.partition("-")[0]

    @property
    def architecture(self) -> str:
        return self.platform.partition("-")[2]

    @property
    def has_fma(self) -> bool:
        return self.architecture == "aarch64" or "fma" in self.features


@cache
def parse_target(name: str) -> CpuTarget:
    """`cpu` is this machine. A named CPU runs this system if it can, and otherwise Linux."""
    if name == "cpu":
        return _host()
    if name not in _NAMED:
        raise CompileError(f"unknown target {name!r}; the choices are {', '.join(TARGET_NAMES)}")
    architecture, cpu, features = _NAMED[name]
    system = _host_system() if architecture == _host_architecture() else "linux"
    return _describe(name, f"{system}-{architecture}", cpu, features)


def _describe(name: str, platform: str, cpu: str, features: tuple[str, ...]) -> CpuTarget:
    if platform not in _TRIPLES:
        raise CompileError(
            f"cannot generate code for {platform}; the platforms are {', '.join(_TRIPLES)}"
        )
    if platform.endswith("aarch64"):
        vector_bytes, registers, l2_bytes = 16, 32, 512 * _KIB
    elif set(cpu_features.X86_64_V4) <= set(features):
        vector_bytes, registers, l2_bytes = 64, 32, 1024 * _KIB
    else:
        vector_bytes, registers, l2_bytes = 32 if "avx2" in features else 16, 16, 256 * _KIB
    return CpuTarget(
        name=name,
        triple=_TRIPLES[platform],
        cpu=cpu,
        features=features,
        platform=platform,
        vector_bytes=vector_bytes,
        vector_registers=registers,
        has_masks="avx" in features,
        l1_bytes=32 * _KIB,
        l2_bytes=l2_bytes,
    )


def _host() -> CpuTarget:
    architecture = _host_architecture()
    known = cpu_features.KNOWN.get(architecture, ())
    try:
        present = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot ask every system
        present = {}
    baseline = _NAMED["cpu:aarch64" if architecture == "aarch64" else "cpu:x86-64"][2]
    features = tuple(name for name in known if name in baseline or present.get(name))
    platform = f"{_host_system()}-{architecture}"
    target = _describe("cpu", platform, binding.get_host_cpu_name(), features)
    caches = _data_cache_sizes()
    return replace(
        target, l1_bytes=caches.get(1, target.l1_bytes), l2_bytes=caches.get(2, target.l2_bytes)
    )


def _host_system() -> str:
    return {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)


def _host_architecture() -> str:
    architecture: str = binding.get_process_triple().partition("-")[0]
    return "aarch64" if architecture == "arm64" else architecture


def _data_cache_sizes() -> dict[int, int]:
    """Bytes by level, where Linux tells them."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = (
                (folder / f).read_text().strip() for f in ("type", "level", "size")
            )
            if kind != "Instruction" and (kib := int(size.removesuffix("K"))):
                sizes[int(level)] = kib * _KIB
        except (OSError, ValueError):
            continue
    return sizes
