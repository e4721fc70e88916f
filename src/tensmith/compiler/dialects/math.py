"""Mathematical functions, on scalars and elementwise on vectors."""

from tensmith.compiler.dialects.arith import (
    FLOATS,
    INTEGERS,
    BinaryOp,
    ElementwiseOp,
    FloatBinaryOp,
    UnaryOp,
)
from tensmith.compiler.ir import Operand, Value, require_equal, types


class FmaOp(ElementwiseOp, name="math.fma"):
    a = Operand()
    b = Operand()
    c = Operand()
    syntax = "$a, $b, $c {fastmath$fastmath} attr-dict : type($a)"

    def __init__(self, a: Value, b: Value, c: Value) -> None:
        super().__init__([a, b, c], [a.type])


class AbsFOp(UnaryOp, name="math.absf"): ...


class AbsIOp(UnaryOp, name="math.absi"):
    takes = INTEGERS


class CeilOp(UnaryOp, name="math.ceil"): ...


class FloorOp(UnaryOp, name="math.floor"): ...


class RoundOp(UnaryOp, name="math.round"): ...


class RoundEvenOp(UnaryOp, name="math.roundeven"): ...


class TruncOp(UnaryOp, name="math.trunc"): ...


class SqrtOp(UnaryOp, name="math.sqrt"): ...


class RsqrtOp(UnaryOp, name="math.rsqrt"): ...


class CbrtOp(UnaryOp, name="math.cbrt"): ...


class ExpOp(UnaryOp, name="math.exp"): ...


class Exp2Op(UnaryOp, name="math.exp2"): ...


class ExpM1Op(UnaryOp, name="math.expm1"): ...


class LogOp(UnaryOp, name="math.log"): ...


class Log2Op(UnaryOp, name="math.log2"): ...


class Log10Op(UnaryOp, name="math.log10"): ...


class Log1pOp(UnaryOp, name="math.log1p"): ...


class SinOp(UnaryOp, name="math.sin"): ...


class CosOp(UnaryOp, name="math.cos"): ...


class TanOp(UnaryOp, name="math.tan"): ...


class AsinOp(UnaryOp, name="math.asin"): ...


class AcosOp(UnaryOp, name="math.acos"): ...


class AtanOp(UnaryOp, name="math.atan"): ...


class SinhOp(UnaryOp, name="math.sinh"): ...


class CoshOp(UnaryOp, name="math.cosh"): ...


class TanhOp(UnaryOp, name="math.tanh"): ...


class AsinhOp(UnaryOp, name="math.asinh"): ...


class AcoshOp(UnaryOp, name="math.acosh"): ...


class AtanhOp(UnaryOp, name="math.atanh"): ...


class ErfOp(UnaryOp, name="math.erf"): ...


class ErfcOp(UnaryOp, name="math.erfc"): ...


class CtPopOp(UnaryOp, name="math.ctpop"):
    takes = INTEGERS


class CtlzOp(UnaryOp, name="math.ctlz"):
    takes = INTEGERS


class CttzOp(UnaryOp, name="math.cttz"):
    takes = INTEGERS


class PowFOp(FloatBinaryOp, name="math.powf"): ...


class Atan2Op(FloatBinaryOp, name="math.atan2"): ...


class CopySignOp(FloatBinaryOp, name="math.copysign"): ...


class IPowIOp(BinaryOp, name="math.ipowi"):
    takes = INTEGERS


class FPowIOp(BinaryOp, name="math.fpowi"):
    syntax = "$lhs, $rhs {fastmath$fastmath} attr-dict : type($lhs), type($rhs)"

    def verify(self) -> None:
        FLOATS.require("the base", self.lhs.type)
        INTEGERS.require("the exponent", self.rhs.type)
        exponent = types.like(self.lhs.type, types.element_of(self.rhs.type))
        require_equal("the exponent's type", self.rhs.type, exponent)
