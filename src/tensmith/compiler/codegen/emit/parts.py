"""Products of f32 on matrix units that take bf16. An f32 is the sum of three bf16 *parts*."""

PAIRS_OF_PARTS = ((2, 0), (1, 0), (1, 1), (0, 1), (0, 2), (0, 0))
"""The products that count, the largest last. From each to the next, one operand mostly stays."""

GAIN = 2.0**23
"""No part of an f32 that is scaled by this is subnormal, and so none loses bits.

A sum that is not finite may come of that, or of splitting an infinity. It is then taken in f32.
"""
