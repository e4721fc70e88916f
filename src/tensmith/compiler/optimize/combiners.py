"""Reductions whose terms may be taken in any order."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.ir import Builder, FloatType, Operation, Type, Value, types
from tensmith.compiler.optimize.idioms import widened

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
    total, yielded = op.body.arguments[-1], op.body.terminator.operands[-1]
    last = yielded.op
    if len(op.results) != 1 or last is None or type(last) not in _KINDS or has_control_flow(op):
        return None
    is_plain = len(total.uses) == 1 and total.users == [last] and len(yielded.uses) == 1
    return Combiner(type(last), total.type) if is_plain else None


def has_control_flow(op: Operation) -> bool:
    """Whether a body loops or branches, which lanes cannot do together."""
    return any(nested.name.startswith("scf.") for nested in op.walk())
