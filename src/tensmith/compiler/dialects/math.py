"""Mathematical functions, on scalars and elementwise on vectors."""

from tensmith.compiler.dialects import arith
from tensmith.compiler.ir import Operand, Value, require_equal, types


class FmaOp(arith.ElementwiseOp, name="math.fma"):
    a = Operand()
    b = Operand()
    c = Operand()
    syntax = "$a, $b, $c {fastmath$fastmath} attr-dict : type($a)"

    def __init__(self, a: Value, b: Value, c: Value) -> None:
        super().__init__([a, b, c], [a.type])


class AbsFOp(arith.UnaryOp, name="math.absf"): ...


class AbsIOp(arith.UnaryOp, name="math.absi"):
    takes = arith.INTEGERS


class CeilOp(arith.UnaryOp, name="math.ceil"): ...


class FloorOp(arith.UnaryOp, name="math.floor"): ...


class RoundOp(arith.UnaryOp, name="math.round"): ...


class RoundEvenOp(arith.UnaryOp, name="math.roundeven"): ...


class TruncOp(arith.UnaryOp, name="math.trunc"): ...


class SqrtOp(arith.UnaryOp, name="math.sqrt"): ...


class RsqrtOp(arith.UnaryOp, name="math.rsqrt"): ...


class CbrtOp(arith.UnaryOp, name="math.cbrt"): ...


class ExpOp(arith.UnaryOp, name="math.exp"): ...


class Exp2Op(arith.UnaryOp, name="math.exp2"): ...


class ExpM1Op(arith.UnaryOp, name="math.expm1"): ...


class LogOp(arith.UnaryOp, name="math.log"): ...


class Log2Op(arith.UnaryOp, name="math.log2"): ...


class Log10Op(arith.UnaryOp, name="math.log10"): ...


class Log1pOp(arith.UnaryOp, name="math.log1p"): ...


class SinOp(arith.UnaryOp, name="math.sin"): ...


class CosOp(arith.UnaryOp, name="math.cos"): ...


class TanOp(arith.UnaryOp, name="math.tan"): ...


class AsinOp(arith.UnaryOp, name="math.asin"): ...


class AcosOp(arith.UnaryOp, name="math.acos"): ...


class AtanOp(arith.UnaryOp, name="math.atan"): ...


class SinhOp(arith.UnaryOp, name="math.sinh"): ...


class CoshOp(arith.UnaryOp, name="math.cosh"): ...


class TanhOp(arith.UnaryOp, name="math.tanh"): ...


class AsinhOp(arith.UnaryOp, name="math.asinh"): ...


class AcoshOp(arith.UnaryOp, name="math.acosh"): ...


class AtanhOp(arith.UnaryOp, name="math.atanh"): ...


class ErfOp(arith.UnaryOp, name="math.erf"): ...


class ErfcOp(arith.UnaryOp, name="math.erfc"): ...


class CtPopOp(arith.UnaryOp, name="math.ctpop"):
    takes = arith.INTEGERS


class CtlzOp(arith.UnaryOp, name="math.ctlz"):
    takes = arith.INTEGERS


class CttzOp(arith.UnaryOp, name="math.cttz"):
    takes = arith.INTEGERS


class PowFOp(arith.FloatBinaryOp, name="math.powf"): ...


class Atan2Op(arith.FloatBinaryOp, name="math.atan2"): ...


class CopySignOp(arith.FloatBinaryOp, name="math.copysign"): ...


class IPowIOp(arith.BinaryOp, name="math.ipowi"):
    takes = arith.INTEGERS


class FPowIOp(arith.BinaryOp, name="math.fpowi"):
    syntax = "$lhs, $rhs {fastmath$fastmath} attr-dict : type($lhs), type($rhs)"

    def verify(self) -> None:
        arith.FLOATS.require("the base", self.lhs.type)
        arith.INTEGERS.require("the exponent", self.rhs.type)
        exponent = types.like(self.lhs.type, types.element_of(self.rhs.type))
        require_equal("the exponent's type", self.rhs.type, exponent)
