"""f16 and bf16, which are only stored: each op computes in f32, and its result is rounded."""

from tensmith.compiler.codegen.emit.math.floats import is_nan, to_bits, with_sign
from tensmith.compiler.codegen.emit.math.tables import Rewrites
from tensmith.compiler.dialects import arith, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Operation, Value, types

_NARROW = (types.f16, types.bf16)
_REBIAS = 127 - 15  # between the exponents of f32 and f16
_F16_DROPPED = 13  # the bits of an f32's mantissa that an f16 lacks


def _is_narrow(value: Value) -> bool:
    return types.element_of(value.type) in _NARROW


def _widen(op: Operation, builder: Builder) -> Scalar | None:
    if not any(map(_is_narrow, (*op.operands, op.result))):
        return None
    operands = [Scalar(builder, v).to(types.f32).value if _is_narrow(v) else v for v in op.operands]
    type = op.result.type
    wide = types.like(type, types.f32) if _is_narrow(op.result) else type
    result = Scalar(builder, builder.emit(op.create(operands, [wide], op.attributes)))
    return result.to(types.element_of(type))


def _extend(op: arith.ExtFOp, builder: Builder) -> Scalar | None:
    if not _is_narrow(op.operand):
        return None
    x = Scalar(builder, op.operand)
    if types.element_of(op.result.type) == types.f64:
        return x.to(types.f32).to(types.f64)
    bits = x.bitcast(types.i16, unsigned=True).to(types.i32)
    shifted = (bits << 16).bitcast(types.f32)
    return shifted if x.element == types.bf16 else with_sign(_f16_magnitude(bits & 0x7FFF), shifted)


def _f16_magnitude(bits: Scalar) -> Scalar:
    moved = bits << _F16_DROPPED
    normal = moved + (bits >= 0x7C00).select(bits.like(2 * _REBIAS << 23), _REBIAS << 23)
    return (bits < 0x400).select(bits.to(types.f32) * 2.0**-24, normal.bitcast(types.f32))


def _truncate(op: arith.TruncFOp, builder: Builder) -> Scalar | None:
    if not _is_narrow(op.result):
        return None
    x, element = Scalar(builder, op.operand), types.element_of(op.result.type)
    if x.element == types.f64:
        return _round_to_odd(x).to(element)
    if element == types.bf16:
        bits = is_nan(x).select(0x7FC0, _round_off(to_bits(x), 16))
    else:
        bits = _f16_bits(abs(x)) | ((to_bits(x) >> 16) & 0x8000)
    return bits.to(types.i16).bitcast(element)


def _f16_bits(a: Scalar) -> Scalar:
    normal = _round_off(to_bits(a) - (_REBIAS << 23), _F16_DROPPED).minimum(0x7C00)
    subnormal = to_bits(a + 0.5) - to_bits(a.like(0.5))  # the sum's last bit is worth 2 ** -24
    return is_nan(a).select(0x7E00, (a < 2.0**-14).select(subnormal, normal))


def _round_off(bits: Scalar, count: int) -> Scalar:
    """Drops the low bits, rounding to nearest and ties to even."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _round_to_odd(x: Scalar) -> Scalar:
    """An f32 that is odd unless it is exact, so that rounding it again rounds only once."""
    nearest = x.to(types.f32)
    back = nearest.to(types.f64)
    towards_zero = to_bits(nearest) - (abs(back) > abs(x)).to(types.i32)
    return (towards_zero | back.differs(x).to(types.i32)).bitcast(types.f32)


_ONLY_MOVE = (arith.SelectOp, arith.BitcastOp, arith.ExtFOp, arith.TruncFOp)
WIDENINGS: Rewrites = {
    kind: _widen
    for kind in Operation.registry.values()
    if issubclass(kind, arith.ElementwiseOp | vector.ReductionOp) and kind not in _ONLY_MOVE
}
EXPANSIONS: Rewrites = {
    arith.ExtFOp: _extend,
    arith.TruncFOp: _truncate,
}
