"""What the lanes of a vector share: a constant, a branch or a loop."""

from collections.abc import Callable, Sequence

from tensmith.compiler.dialects import arith, scf, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Value, VectorType


def splat_number(x: Scalar) -> float | None:
    """The number in every lane, if that is a constant."""
    value = x.value.op.source if isinstance(x.value.op, vector.BroadcastOp) else x.value
    elements = arith.constant_elements(value)
    if elements is not None and elements.is_splat:
        return float(elements.array.item(0))
    return arith.constant_number(value)


def replace_where(
    condition: Scalar, rare: Callable[[], Sequence[Scalar]], usual: Sequence[Scalar]
) -> list[Scalar]:
    """Selects lane by lane, but runs the code of `rare` only if some lane needs it."""
    builder = condition.builder
    branch = builder.insert(scf.IfOp(_in_any_lane(condition), [x.value.type for x in usual]))
    with builder.inside(branch.body):
        chosen = (condition.select(a, b) for a, b in zip(rare(), usual, strict=True))
        builder.insert(scf.YieldOp([x.value for x in chosen]))
    assert branch.else_body is not None
    branch.else_body.insert(scf.YieldOp([x.value for x in usual]))
    return _scalars(builder, branch.results)


def repeat_while(
    condition: Callable[..., Scalar], step: Callable[..., Sequence[Scalar]], *state: Scalar
) -> list[Scalar]:
    """Steps each lane of `state` for as long as the condition holds of it."""
    builder = state[0].builder
    values = [x.value for x in state]
    loop = builder.insert(scf.WhileOp(values, [value.type for value in values]))
    with builder.inside(loop.before) as arguments:
        active = condition(*_scalars(builder, arguments))
        builder.insert(scf.ConditionOp(_in_any_lane(active), arguments))
    with builder.inside(loop.after) as arguments:
        old = _scalars(builder, arguments)
        active = condition(*old)
        new = [active.select(a, b).value for a, b in zip(step(*old), old, strict=True)]
        builder.insert(scf.YieldOp(new))
    return _scalars(builder, loop.results)


def _in_any_lane(condition: Scalar) -> Value:
    if isinstance(condition.value.type, VectorType):
        return condition.builder.emit(vector.ReductionOp("or", condition.value))
    return condition.value


def _scalars(builder: Builder, values: Sequence[Value]) -> list[Scalar]:
    return [Scalar(builder, value) for value in values]
