"""The instructions that multiply narrow numbers, and add several products to each of their sums."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from ml_dtypes import bfloat16


@dataclass(frozen=True)
class MatrixInstruction:
    """`sums[row, lane] += left[row, step] * right[step, lane]`, for `depth` steps.

    Sums have 32 bits, and nothing saturates. In memory, the steps that fill 32 bits of `right` lie
    side by side for each lane. `tsm.dot` is one such word's work in plain vector code, and stands
    in where a target lacks the instruction.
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
    rows: int = 1
    """With two, `left` is a vector of both rows, and `right` has all steps of a lane together."""
    pairing: str = ""
    """An intrinsic that makes its 16-bit operands from unsigned and signed bytes, as the sums of
    two products each. Those saturate unless the unsigned bytes are below 128."""

    @property
    def has_registers(self) -> bool:
        """Whether it works on registers of its own, each of which holds a matrix."""
        return self.rows > 2

    @property
    def steps_in_a_word(self) -> int:
        return 4 // np.dtype(self.left).itemsize


_I8, _U8, _I16 = np.int8, np.uint8, np.int16
_BF16: type[np.generic] = np.dtype(bfloat16).type
_SIGNS: dict[str, type[np.generic]] = {"s": _I8, "u": _U8}


def _avx512(
    name: str, feature: str, depth: int, left: type[np.generic], right: type[np.generic]
) -> list[MatrixInstruction]:
    """In each of its three widths."""
    needs = {16: (feature,), 8: (feature, "avx512vl"), 4: (feature, "avx512vl")}
    return [
        MatrixInstruction(f"x86.{name}.{32 * n}", needs[n], n, depth, left, right) for n in needs
    ]


# The better of two that fit comes first. WebAssembly's relaxed dot product is missing, since it is
# exact only for 7 bits.
INSTRUCTIONS = (
    MatrixInstruction("x86.tdpbf16ps", ("amx-tile", "amx-bf16"), 16, 32, _BF16, _BF16, rows=16),
    *(
        MatrixInstruction(f"x86.tdpb{a}{b}d", ("amx-tile", "amx-int8"), 16, 64, x, y, rows=16)
        for (a, x), (b, y) in product(_SIGNS.items(), repeat=2)
    ),
    *_avx512("avx512bf16.dpbf16ps", "avx512bf16", 2, _BF16, _BF16),
    *_avx512("avx512.vpdpbusd", "avx512vnni", 4, _U8, _I8),
    *_avx512("avx512.vpdpwssd", "avx512vnni", 2, _I16, _I16),
    MatrixInstruction("x86.avx512.vpdpbusd.256", ("avxvnni",), 8, 4, _U8, _I8),
    MatrixInstruction("x86.avx512.vpdpbusd.128", ("avxvnni",), 4, 4, _U8, _I8),
    MatrixInstruction("x86.avx512.vpdpwssd.256", ("avxvnni",), 8, 2, _I16, _I16),
    MatrixInstruction("x86.avx512.vpdpwssd.128", ("avxvnni",), 4, 2, _I16, _I16),
    MatrixInstruction(
        "x86.avx512.pmaddw.d.512",
        ("avx512bw",),
        16,
        2,
        _I16,
        _I16,
        False,
        pairing="x86.avx512.pmaddubs.w.512",
    ),
    MatrixInstruction(
        "x86.avx2.pmadd.wd", ("avx2",), 8, 2, _I16, _I16, False, pairing="x86.avx2.pmadd.ub.sw"
    ),
    MatrixInstruction("x86.sse2.pmadd.wd", ("sse2",), 4, 2, _I16, _I16, False),
    MatrixInstruction("aarch64.neon.bfmmla", ("bf16",), 2, 4, _BF16, _BF16, rows=2),
    MatrixInstruction("aarch64.neon.smmla", ("i8mm",), 2, 8, _I8, _I8, rows=2),
    MatrixInstruction("aarch64.neon.ummla", ("i8mm",), 2, 8, _U8, _U8, rows=2),
    MatrixInstruction("aarch64.neon.usmmla", ("i8mm",), 2, 8, _U8, _I8, rows=2),
    MatrixInstruction("aarch64.neon.bfdot", ("bf16",), 4, 2, _BF16, _BF16),
    MatrixInstruction("aarch64.neon.sdot", ("dotprod",), 4, 4, _I8, _I8),
    MatrixInstruction("aarch64.neon.udot", ("dotprod",), 4, 4, _U8, _U8),
    MatrixInstruction("aarch64.neon.usdot", ("i8mm",), 4, 4, _U8, _I8),
    MatrixInstruction("wasm.dot", ("simd128",), 4, 2, _I16, _I16, False),
)
