"""The instructions that multiply narrow numbers, and add several products to each of their sums."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class MatrixInstruction:
    """`sums[n] += left[n, 0] * right[n, 0] + left[n, 1] * right[n, 1] + ...`, with nothing lost.

    Each operand is a vector in which the `depth` numbers of one lane lie side by side. `tsm.dot`
    is the same in plain vector code, and stands in where a target lacks the instruction.
    """

    intrinsic: str
    """LLVM's name for it."""
    features: tuple[str, ...]
    lanes: int
    depth: int
    left: type[np.generic]
    right: type[np.generic]
    accumulates: bool = True
    """Whether it takes the sums so far, as its first operand."""


_I8, _U8, _I16 = np.int8, np.uint8, np.int16
_VNNI = [
    (("avx512vnni",), 16),
    *((("avx512vnni", "avx512vl"), lanes) for lanes in (8, 4)),
    *((("avxvnni",), lanes) for lanes in (8, 4)),
]

# The better of two that fit comes first. x86's pmaddubsw is missing, since it saturates.
INSTRUCTIONS = (
    *(MatrixInstruction(f"x86.avx512.vpdpbusd.{32 * n}", f, n, 4, _U8, _I8) for f, n in _VNNI),
    *(MatrixInstruction(f"x86.avx512.vpdpwssd.{32 * n}", f, n, 2, _I16, _I16) for f, n in _VNNI),
    MatrixInstruction("x86.avx512.pmaddw.d.512", ("avx512bw",), 16, 2, _I16, _I16, False),
    MatrixInstruction("x86.avx2.pmadd.wd", ("avx2",), 8, 2, _I16, _I16, False),
    MatrixInstruction("x86.sse2.pmadd.wd", ("sse2",), 4, 2, _I16, _I16, False),
    MatrixInstruction("aarch64.neon.sdot", ("dotprod",), 4, 4, _I8, _I8),
    MatrixInstruction("aarch64.neon.udot", ("dotprod",), 4, 4, _U8, _U8),
    MatrixInstruction("aarch64.neon.usdot", ("i8mm",), 4, 4, _U8, _I8),
)
