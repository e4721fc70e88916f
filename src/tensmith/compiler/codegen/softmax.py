"""The steps of an online softmax."""

import math

from tensmith.compiler.dialects.math import ExpOp
from tensmith.compiler.dialects.scalar import Scalar


def higher(score: Scalar, highest: Scalar) -> Scalar:
    """Passes over a NaN, which is one instruction; the NaN shows in the total of the weights."""
    return (score > highest).select(score, highest)


def weight(score: Scalar, highest: Scalar) -> Scalar:
    """While every score so far is -inf, every weight is 0."""
    return (score - highest.equals(-math.inf).select(0, highest)).apply(ExpOp)
