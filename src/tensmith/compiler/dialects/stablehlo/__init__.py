"""StableHLO, as JAX and the StableHLO tools print it.

These ops are only ever imported, so `frontends.stablehlo` checks their shapes as it computes them.
"""
