"""What the LLVM back end knows of a machine."""

from dataclasses import dataclass

from ml_dtypes import bfloat16

from tensmith.compiler.targets.instructions import INSTRUCTIONS, MatrixInstruction


@dataclass(frozen=True)
class LlvmTarget:
    """`features` alone decides which instructions may be used; `cpu` only tunes the choice."""

    triple: str
    """Which also settles the size of a pointer."""
    baseline: str
    """The processor that has no features but those of its architecture."""
    cpu: str
    features: tuple[str, ...]
    vector_bytes: int
    has_fma: bool
    has_rounding: bool
    """Whether it rounds floats to integers in every direction."""
    has_f16_conversion: bool
    has_nan_maximum: bool
    """Whether one instruction gives the maximum of two floats, and NaN if either is."""

    @property
    def blurs_extrema(self) -> bool:
        """Whether LLVM makes the greater of two floats an op that may or may not keep a NaN."""
        return "relaxed-simd" in self.features

    @property
    def instructions(self) -> list[MatrixInstruction]:
        return [each for each in INSTRUCTIONS if set(each.features) <= set(self.features)]

    @property
    def multiplies_bf16(self) -> bool:
        """Such a target also has an instruction that rounds to bf16."""
        return any(each.left == bfloat16 for each in self.instructions)
