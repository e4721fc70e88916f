"""A test file's expectations, as assertions that the compiled program makes itself."""

from tensmith.compiler import ir
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, cf, check, linalg, tensor
from tensmith.compiler.dialects.idioms import as_value, filled, sizes_of, widened
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()


@RULES.on(check.ExpectOp)
def expectation(op: check.ExpectOp, builder: ir.Builder, shapes: Shapes) -> list[ir.Value]:
    def require(condition: ir.Value) -> None:
        builder.insert(cf.AssertOp(condition, f"{op.name} does not hold"))

    if not isinstance(op.actual.type, ir.TensorType):
        require(_holds(op, Scalar(builder, op.actual)).value)
        return []
    operands = op.operands
    if "value" in op.properties:
        operands.append(builder.emit(arith.ConstantOp(op.attributes["value"])))
    for sizes in zip(sizes_of(builder, operands[0]), sizes_of(builder, operands[-1]), strict=True):
        a, b = (Scalar(builder, as_value(builder, size)) for size in sizes)
        require(a.equals(b).value)

    def body(*elements: ir.Value) -> ir.Value:
        *compared, so_far = (Scalar(builder, element) for element in elements)
        return (so_far & _holds(op, *compared)).value

    rank = op.actual.type.rank
    maps = [*[ir.AffineMap.identity(rank)] * len(operands), ir.AffineMap(rank, ())]
    start = filled(builder, arith.constant(builder, 1, ir.types.i1), ())
    everywhere = linalg.generic(builder, operands, [start], maps, body, range(rank)).result
    require(builder.emit(tensor.ExtractOp(everywhere, ())))
    return []


def _holds(op: check.ExpectOp, actual: Scalar, expected: Scalar | None = None) -> Scalar:
    if expected is None:
        return actual.equals(0) if isinstance(op, check.ExpectFalseOp) else actual.differs(0)
    if not actual.is_float:
        return actual.equals(expected)
    if isinstance(op, check.ExpectWithinUlpsOp):
        distance = _ulps_between(actual, expected)
        return (distance >= op.min_ulp_difference) & (distance <= op.max_ulp_difference)
    a, b = (x.to(widened(x.element)) for x in (actual, expected))
    same = _are_same(a, b)
    if not isinstance(op, check.ExpectCloseOp):
        return same
    error = abs(a - b)
    return same | ((error <= abs(b) * op.rtol.value + op.absolute) & (error < float("inf")))


def _ulps_between(a: Scalar, b: Scalar) -> Scalar:
    assert isinstance(a.element, ir.FloatType)
    bits = ir.IntegerType(a.element.width)
    m, n = (abs(x).bitcast(bits, unsigned=True).to(ir.types.i64, unsigned=True) for x in (a, b))
    steps = (a < 0).equals(b < 0).select(m.maximum(n) - m.minimum(n), m + n)
    finite = (abs(a) < float("inf")) & (abs(b) < float("inf"))
    return _are_same(a, b).select(0, finite.select(steps, -1))


def _are_same(a: Scalar, b: Scalar) -> Scalar:
    """Equal, or both NaN."""
    return a.equals(b) | (a.differs(a) & b.differs(b))
