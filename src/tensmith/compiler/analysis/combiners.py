"""Reductions whose terms may be taken in any order."""

import math
from dataclasses import dataclass

from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.dialects.idioms import widened
from tensmith.compiler.ir import Builder, FloatType, Operation, Type, Value, types

# MLIR's name for each way to combine, and the value that changes nothing.
_KINDS: dict[type[Operation], tuple[str, float]] = {
    arith.AddFOp: ("add", -0.0),
    arith.AddIOp: ("add", 0),
    arith.MulFOp: ("mul", 1),
    arith.MulIOp: ("mul", 1),
    arith.MaximumFOp: ("maximumf", -math.inf),
    arith.MinimumFOp: ("minimumf", math.inf),
    arith.MaxNumFOp: ("maxnumf", math.nan),
    arith.MinNumFOp: ("minnumf", math.nan),
    arith.MaxSIOp: ("maxsi", -math.inf),
    arith.MinSIOp: ("minsi", math.inf),
    arith.MaxUIOp: ("maxui", 0),
    arith.MinUIOp: ("minui", -1),
    arith.AndIOp: ("and", -1),
    arith.OrIOp: ("or", 0),
    arith.XOrIOp: ("xor", 0),
}


@dataclass(frozen=True)
class Combiner:
    op: type[Operation]
    element: Type

    @property
    def kind(self) -> str:
        return _KINDS[self.op][0]

    @property
    def neutral(self) -> float:
        number = _KINDS[self.op][1]
        if isinstance(self.element, FloatType) or not math.isinf(number):
            return number
        limit = 1 << (types.bit_width(self.element) - 1)
        return limit - 1 if number > 0 else -limit

    @property
    def depends_on_order(self) -> bool:
        """A sum in a narrow float does, so much that a GPU keeps its order."""
        return self.kind in ("add", "mul") and widened(self.element) != self.element

    def combine(self, builder: Builder, a: Value, b: Value) -> Value:
        return builder.emit(self.op.create([a, b], [a.type]))


def combiner_of(op: linalg.GenericOp) -> Combiner | None:
    return _combiner_for(op, 0) if len(op.results) == 1 and not has_control_flow(op) else None


def float_sums(op: linalg.GenericOp) -> list[int]:
    """The numbers of the results that are sums of floats, in an order that is ours to choose."""
    combiners = (_combiner_for(op, n) for n in range(len(op.results)))
    sums = [(n, c.element) for n, c in enumerate(combiners) if c and c.kind == "add"]
    return [n for n, element in sums if is_wide_float(element)]


def is_wide_float(element: Type) -> bool:
    return element in (types.f32, types.f64)


def _combiner_for(op: linalg.GenericOp, result: int) -> Combiner | None:
    total, yielded = op.body.arguments[len(op.inputs) + result], op.body.terminator.operands[result]
    last = yielded.op
    if last is None or type(last) not in _KINDS:
        return None
    is_plain = len(total.uses) == 1 and total.users == [last] and len(yielded.uses) == 1
    return Combiner(type(last), total.type) if is_plain else None


def has_control_flow(op: Operation) -> bool:
    """Whether a body loops or branches, which lanes cannot do together."""
    return any(nested.name.startswith("scf.") for nested in op.walk())
