"""Detects this CPU's features, under the names in `tensmith.formats.cpu_features`."""

import ctypes
from functools import cache

from tensmith.formats import cpu_features
from tensmith.hal.drivers.dylib.build import ARCHITECTURE, SYSTEM
from tensmith.hal.drivers.dylib.native import core

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0000
_OSXSAVE_BIT = 27
_AVX_STATE, _AVX512_STATE, _AMX_STATE = 0x06, 0xE6, 0x6_0000
_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA = 158, 0x1023, 18

# The bit of each feature, by CPUID leaf, subleaf and register.
_CPUID_BITS = {
    (1, 0, _EDX): {"cx8": 8, "cmov": 15, "mmx": 23, "fxsr": 24, "sse": 25, "sse2": 26},
    (1, 0, _ECX): {
        "sse3": 0,
        "ssse3": 9,
        "fma": 12,
        "cx16": 13,
        "sse4.1": 19,
        "sse4.2": 20,
        "crc32": 20,
        "movbe": 22,
        "popcnt": 23,
        "xsave": 26,
        "avx": 28,
        "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3,
        "avx2": 5,
        "bmi2": 8,
        "avx512f": 16,
        "avx512dq": 17,
        "adx": 19,
        "avx512ifma": 21,
        "avx512cd": 28,
        "avx512bw": 30,
        "avx512vl": 31,
    },
    (7, 0, _ECX): {
        "avx512vbmi": 1,
        "avx512vbmi2": 6,
        "gfni": 8,
        "avx512vnni": 11,
        "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX): {"amx-bf16": 22, "avx512fp16": 23, "amx-tile": 24, "amx-int8": 25},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10},
    (_EXTENDED + 1, 0, _ECX): {
        "sahf": 0,
        "lzcnt": 5,
        "sse4a": 6,
        "prfchw": 8,
        "xop": 11,
        "fma4": 16,
        "tbm": 21,
    },
}

# The bit of each feature in Linux's auxiliary vector, by entry: AT_HWCAP and AT_HWCAP2.
_HWCAP_BITS = {
    16: {
        "fp-armv8": 0,
        "neon": 1,
        "crc": 7,
        "lse": 8,
        "fullfp16": 9,
        "rdm": 12,
        "jsconv": 13,
        "complxnum": 14,
        "rcpc": 15,
        "sha3": 17,
        "dotprod": 20,
        "sve": 22,
        "fp16fml": 23,
    },
    26: {"sve2": 1, "i8mm": 13, "bf16": 14},
}

# Every Apple CPU has all the features but SVE and these two.
_APPLE_OPTIONAL = {"i8mm": b"hw.optional.arm.FEAT_I8MM", "bf16": b"hw.optional.arm.FEAT_BF16"}

# The arguments of IsProcessorFeaturePresent.
_WINDOWS_QUERIES = {"crc": 31, "lse": 34, "dotprod": 43, "jsconv": 44, "rcpc": 45}


@cache
def host_features() -> tuple[str, ...]:
    """The features that this CPU has and that the operating system lets programs use."""
    present = _x86_features() if ARCHITECTURE == "x86_64" else _arm_features()
    return tuple(name for name in cpu_features.KNOWN.get(ARCHITECTURE, ()) if name in present)


def x86_brand() -> str:
    leaves = (bytes(_cpuid(_EXTENDED + leaf)) for leaf in (2, 3, 4))
    return b"".join(leaves).partition(b"\0")[0].decode(errors="replace").strip()


def _cpuid(leaf: int, subleaf: int = 0) -> ctypes.Array[ctypes.c_uint32]:
    """The four registers, or zeros if the CPU has no such leaf."""
    registers = (ctypes.c_uint32 * 4)()
    if leaf in (0, _EXTENDED) or leaf <= _cpuid(leaf & _EXTENDED)[_EAX]:
        core.tsm_cpuid(ctypes.c_uint32(leaf), ctypes.c_uint32(subleaf), registers)
    return registers


def _names_of_set_bits(word: int, bits: dict[str, int]) -> set[str]:
    return {name for name, bit in bits.items() if word >> bit & 1}


def _x86_features() -> set[str]:
    present: set[str] = set()
    for (leaf, subleaf, register), bits in _CPUID_BITS.items():
        present |= _names_of_set_bits(_cpuid(leaf, subleaf)[register], bits)
    saved = core.tsm_saved_state() if _cpuid(1)[_ECX] >> _OSXSAVE_BIT & 1 else 0
    if "amx-tile" in present and not (saved & _AMX_STATE == _AMX_STATE and _may_use_amx()):
        present -= set(cpu_features.AMX)
    if saved & _AVX_STATE != _AVX_STATE:
        return {name for name in present if not name.startswith(("avx", "fma", "f16c", "x"))}
    # macOS saves the AVX-512 registers only once a thread has used them.
    if saved & _AVX512_STATE != _AVX512_STATE and SYSTEM != "macos":
        return {name for name in present if not name.startswith("avx512")}
    return present


def _may_use_amx() -> bool:
    """Linux wants a process to ask first."""
    request = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA))
    return SYSTEM != "linux" or ctypes.CDLL(None).syscall(*request) == 0


def _arm_features() -> set[str]:
    if SYSTEM == "macos":
        absent = {name for name, key in _APPLE_OPTIONAL.items() if not _sysctl(key)}
        return set(cpu_features.AARCH64) - {"sve", "sve2"} - absent
    if SYSTEM == "windows":
        has = ctypes.CDLL("kernel32").IsProcessorFeaturePresent
        return {"fp-armv8", "neon", *(name for name, key in _WINDOWS_QUERIES.items() if has(key))}
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return set().union(*(_names_of_set_bits(getauxval(key), b) for key, b in _HWCAP_BITS.items()))


def _sysctl(name: bytes) -> int:
    value = ctypes.c_int64()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    ctypes.CDLL(None).sysctlbyname(
        name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return value.value
