"""Which ops can take complex tensors, and how. A complex tensor is imported as two real ones."""

from tensmith.compiler.dialects import check
from tensmith.compiler.frontends.stablehlo.registry import COMPLEX_RULES, key_of
from tensmith.compiler.frontends.stablehlo.values import is_complex
from tensmith.compiler.ir import Operation

_HLO = """add subtract negate select reshape dynamic_reshape broadcast broadcast_in_dim
    dynamic_broadcast_in_dim transpose reverse concatenate pad dynamic_pad slice real_dynamic_slice
    dynamic_slice dynamic_update_slice gather dynamic_gather torch_index_select get_dimension_size
    unary_einsum reduce reduce_window scatter"""
_LINEAR = {
    *(f"stablehlo.{name}" for name in _HLO.split()),
    *("tensor.cast", "sdy.sharding_constraint", "sdy.reshard", "@Sharding", "@LayoutConstraint"),
    *("util.optimization_barrier", "util.unfoldable_constant"),
}
_PASSING = "if case while tuple get_tuple_element optimization_barrier"
_HAND_ON = {f"stablehlo.{name}" for name in _PASSING.split()}


def has_complex(op: Operation) -> bool:
    return any(is_complex(value.type) for value in (*op.operands, *op.results))


def acts_on_each_part(op: Operation) -> bool:
    """Whether it only moves, adds or checks elements, and so does any code that it has."""
    if key_of(op) not in _LINEAR and not isinstance(op, check.ExpectOp):
        return False
    inner = list(op.walk())[1:]
    return not inner or (
        not op.captures() and all(n.terminator or acts_on_each_part(n) for n in inner)
    )


def is_product(op: Operation) -> bool:
    """Whether it is a reduction that only multiplies, as in the `norm` of `jnp.fft`."""
    if op.name != "stablehlo.reduce":
        return False
    body = op.regions[0].blocks[0]
    first, end = body.ops[0], body.terminator
    is_alone = first.name == "stablehlo.multiply" and end.operands == first.results
    return is_alone and set(first.operands) == set(body.arguments)


def takes_complex(op: Operation) -> bool:
    if op.name == "stablehlo.reduce":
        return is_product(op) or acts_on_each_part(op)
    return key_of(op) in COMPLEX_RULES or key_of(op) in _HAND_ON or acts_on_each_part(op)
