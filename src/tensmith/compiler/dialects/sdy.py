"""The sharding annotations that JAX leaves in a program. On one device they mean nothing."""

from tensmith.compiler.dialects.stablehlo.base import HloOp
from tensmith.compiler.ir import Choice, Property


class MeshOp(HloOp, name="sdy.mesh"):
    sym_name = Property[str]()
    mesh = Choice("sdy.mesh")
    syntax = "symbol($sym_name) = $mesh attr-dict"


class ShardingConstraintOp(HloOp, name="sdy.sharding_constraint"):
    sharding = Choice("sdy.sharding")
    syntax = "$inputs $sharding attr-dict : custom(types)"


class ReshardOp(ShardingConstraintOp, name="sdy.reshard"): ...
