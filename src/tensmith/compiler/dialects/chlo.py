"""CHLO: the ops that frameworks emit beside StableHLO's, such as special functions."""

from tensmith.compiler.dialects.stablehlo.base import HloOp, Sizes, define, direction, ordering
from tensmith.compiler.dialects.stablehlo.elementwise import ConstantOp as StableConstantOp
from tensmith.compiler.ir import Attribute, Property
from tensmith.compiler.ir.kinds import TENSOR


class ConstantOp(StableConstantOp, name="chlo.constant"): ...


class ConstantLikeOp(HloOp, name="chlo.constant_like"):
    value = Property[Attribute]()


class UnaryOp(HloOp):
    arity = 1
    result_kinds = (TENSOR,)
    syntax = "$inputs attr-dict : type($inputs) -> results"


class BinaryOp(UnaryOp):
    arity = 2


define(
    "chlo",
    UnaryOp,
    """acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv erfc is_inf
    is_neg_inf is_pos_inf lgamma sinh square tan""",
)
define("chlo", BinaryOp, "mulhi next_after polygamma zeta")


class BroadcastingOp(HloOp):
    """The op of the same name, on operands that broadcast as NumPy's do."""

    broadcast_dimensions = Sizes(required=False)
    result_kinds = (TENSOR,)
    syntax = "$inputs attr-dict : signature"


define(
    "chlo",
    BroadcastingOp,
    " ".join(
        f"broadcast_{name}"
        for name in """add and atan2 complex divide maximum minimum multiply next_after or polygamma
        power remainder select shift_left shift_right_arithmetic shift_right_logical subtract xor
        zeta""".split()  # noqa: SIM905
    ),
)


class BroadcastCompareOp(BroadcastingOp, name="chlo.broadcast_compare"):
    comparison_direction = direction("chlo")
    compare_type = ordering("chlo")


class RaggedDotOp(HloOp, name="chlo.ragged_dot"): ...


class TopKOp(HloOp, name="chlo.top_k"):
    k = Property[int]()
    syntax = "($inputs, k = $k) attr-dict : type($inputs) -> result-list"
