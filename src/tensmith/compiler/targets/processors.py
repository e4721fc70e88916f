"""The processors that a target can name, as LLVM spells them.

Each lists the features that kernels gain from, and no others: any CPU that has those runs its code.
"""

from dataclasses import dataclass

from tensmith.formats.cpu_features import AMX, X86_64_V1, X86_64_V2, X86_64_V3, X86_64_V4


@dataclass(frozen=True)
class Processor:
    architecture: str
    features: tuple[str, ...]
    l2_kib: int
    """For each core."""
    system: str | None = None
    """Its usual one, if it has one."""


def _x86(names: str, features: tuple[str, ...], l2_kib: int) -> dict[str, Processor]:
    return dict.fromkeys(names.split(), Processor("x86_64", features, l2_kib))


def _arm(names: str, extras: str, l2_kib: int, system: str | None = None) -> dict[str, Processor]:
    features = ("fp-armv8", "neon", *extras.split())
    return dict.fromkeys(names.split(), Processor("aarch64", features, l2_kib, system))


_VNNI = (*X86_64_V4, "avx512vnni")
_BF16 = (*_VNNI, "avx512bf16")

PROCESSORS = {
    **_x86("x86-64", X86_64_V1, 256),
    **_x86("x86-64-v2", X86_64_V2, 256),
    **_x86("x86-64-v3 haswell broadwell skylake", X86_64_V3, 256),
    **_x86("znver1 znver2 znver3", X86_64_V3, 512),
    **_x86("alderlake raptorlake meteorlake arrowlake lunarlake", (*X86_64_V3, "avxvnni"), 1024),
    **_x86("sierraforest", (*X86_64_V3, "avxvnni"), 1024),
    **_x86("x86-64-v4 skylake-avx512", X86_64_V4, 1024),
    **_x86("icelake-client", _VNNI, 512),
    **_x86("cascadelake icelake-server tigerlake", _VNNI, 1024),
    **_x86("cooperlake znver4 znver5", _BF16, 1024),
    **_x86("sapphirerapids emeraldrapids graniterapids", (*_BF16, *AMX), 2048),
    **_arm("aarch64 cortex-a53 cortex-a72", "", 512),
    **_arm("cortex-a55 cortex-a76 cortex-a78", "dotprod", 512),
    **_arm("neoverse-n1", "dotprod", 1024),
    **_arm("neoverse-n2 neoverse-v1 neoverse-v2 ampere1", "dotprod i8mm bf16", 1024),
    **_arm("apple-m1", "dotprod", 2048, "macos"),
    **_arm("apple-m2 apple-m3 apple-m4", "dotprod i8mm bf16", 2048, "macos"),
}

BASELINES = {"x86_64": "x86-64", "aarch64": "aarch64"}
"""For each architecture, the processor whose code runs on all others."""

PORTABLE = {
    "x86_64": ("cascadelake", "x86-64-v4", "x86-64-v3", "x86-64"),
    "aarch64": ("neoverse-v1", "neoverse-n1", "aarch64"),
}
"""A few that cover an architecture well."""
