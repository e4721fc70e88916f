"""The CPU features that compiled code may need, in LLVM's spellings.

The compiler cuts its targets down to these, and the CPU driver can detect each of them, so
whatever the code may use is checked before it is loaded.
"""

X86_64_V1 = ("cmov", "cx8", "fxsr", "mmx", "sse", "sse2")
X86_64_V2 = (*X86_64_V1, "cx16", "sahf", "popcnt", "crc32", "sse3", "ssse3", "sse4.1", "sse4.2")
X86_64_V3 = (*X86_64_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
X86_64_V4 = (*X86_64_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
AMX = ("amx-tile", "amx-bf16", "amx-int8")

X86_64 = (
    *X86_64_V4,
    *("adx", "gfni", "prfchw", "sse4a", "fma4", "xop", "tbm"),
    *("avxvnni", "avxvnniint8", "avxvnniint16", "avxifma", "avxneconvert"),
    *("avx512vnni", "avx512bf16", "avx512fp16", "avx512ifma", "avx512vbmi", "avx512vbmi2"),
    *("avx512bitalg", "avx512vpopcntdq"),
    *AMX,
)

AARCH64 = (
    *("fp-armv8", "neon", "crc", "lse", "rdm", "rcpc", "jsconv", "complxnum"),
    *("fullfp16", "fp16fml", "dotprod", "i8mm", "bf16", "sha3", "sve", "sve2"),
)

KNOWN = {"x86_64": X86_64, "aarch64": AARCH64}
"""The features of each architecture, by the name that it has in a platform."""
