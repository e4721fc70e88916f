"""Recognises the formula of attention, working back from its second matmul."""

import math as reals
from dataclasses import dataclass, replace

from tensmith.compiler.analysis.access import counters, loops_at
from tensmith.compiler.analysis.contraction import as_float_product
from tensmith.compiler.dialects import arith, linalg, math
from tensmith.compiler.dialects.idioms import reads_whole
from tensmith.compiler.ir import Index, Operation, expr
from tensmith.compiler.simplify.raising.masks import Add, Replace, Scale, Step
from tensmith.compiler.simplify.raising.terms import Reader, Term

_MAX_STEPS = 8  # between the first matmul and the softmax


@dataclass(frozen=True)
class Scores:
    """`steps` applied in order to the sum over `depth` of the product of the two `factors`."""

    factors: tuple[Term, Term]
    depth: Index
    depth_size: Index
    steps: tuple[Step, ...] = ()


def factors_of(op: linalg.GenericOp, point: tuple[Index, ...]) -> tuple[Term, Term]:
    a, b = (Term(value, access(point)) for value, access in zip(op.inputs, op.maps, strict=False))
    return a, b


def as_matmul(op: Operation | None) -> linalg.GenericOp | None:
    found = as_float_product(op)
    if found is None or len(found.reduction_dims) != 1:
        return None
    is_plain = all(map(reads_whole, found.body.arguments))
    return found if is_plain and found.maps[-1].is_projected_permutation else None


def without_nan_guard(reader: Reader, weight: Term) -> Term | None:
    """The `w` of `select(isnan(w), 0, w)`."""
    condition, zero, kept = reader.match(weight, arith.SelectOp) or (None, None, None)
    if condition is None or zero is None or kept is None or reader.number(zero) != 0:
        return None
    test = reader.resolve(condition)
    if not isinstance(test.op, arith.CmpFOp) or test.op.predicate not in ("une", "uno"):
        return None
    return kept if all(reader.resolve(x) == reader.resolve(kept) for x in test.operands) else None


def softmax_input(reader: Reader, weight: Term, key: Index) -> Term | None:
    """The score that `weight` is the softmax of, along `key`."""
    found = reader.resolve(weight)
    if not isinstance(found.op, linalg.SoftmaxOp):
        return _spelled_out_softmax(reader, found, key)
    axis = found.op.dimension
    others = found.at[:axis] + found.at[axis + 1 :]
    if found.at[axis] != key or any(expr.depends_on(index, key) for index in others):
        return None
    return Term(found.op.input, found.at)


def _spelled_out_softmax(reader: Reader, weight: Term, key: Index) -> Term | None:
    """`e / sum(e)` for `e = exp(x - max(x))`"""

    def reduces(total: Term, combiner: type[Operation], start: float, part: Term) -> bool:
        found = reader.reduction(total, combiner, start, key)
        if found is None or any(expr.depends_on(i, key) for i in reader.resolve(total).at):
            return False
        return reader.resolve(found) == reader.resolve(part)

    quotient = _as_quotient(reader, weight)
    if quotient is None or not reduces(quotient[1], arith.AddFOp, 0, quotient[0]):
        return None
    exponent = reader.match(quotient[0], math.ExpOp)
    difference = exponent and reader.match(exponent[0], arith.SubFOp)
    if not difference or not reduces(difference[1], arith.MaximumFOp, -reals.inf, difference[0]):
        return None
    return difference[0]


def _as_quotient(reader: Reader, term: Term) -> list[Term] | None:
    """`a / b`, or `a * (1 / b)`"""
    product = reader.match(term, arith.MulFOp) or []
    for a, inverse in zip(product, product[::-1], strict=True):
        quotient = reader.match(inverse, arith.DivFOp)
        if quotient and reader.number(quotient[0]) == 1:
            return [a, quotient[1]]
    return reader.match(term, arith.DivFOp)


def as_scaled(reader: Reader, term: Term) -> tuple[Term, float] | None:
    """For a scalar `x * c` or `x / c` with a positive constant `c`: `x`, and its factor."""
    if term.is_tensor or not isinstance(term.op, arith.MulFOp | arith.DivFOp):
        return None
    left, right = term.operands
    is_product = isinstance(term.op, arith.MulFOp)
    for x, constant in [(left, right), (right, left)] if is_product else [(left, right)]:
        number = reader.number(constant)
        if number is not None and 0 < number < reals.inf:
            return x, number if is_product else 1 / number
    return None


def match_scores(reader: Reader, score: Term, budget: int = _MAX_STEPS) -> Scores | None:
    found = reader.resolve(score)
    if op := as_matmul(found.op):
        size = reader.shapes.loops(op)[op.reduction_dims[0]]
        [depth] = counters("depth", (size,))
        return Scores(factors_of(op, loops_at(found.element, [depth])), depth, size)
    if not budget or found.is_tensor:
        return None
    for inner, step in _ways_to_read(reader, found):
        attempt = reader.fork()
        if scores := match_scores(attempt, inner, budget - 1):
            reader.passed |= attempt.passed
            return replace(scores, steps=(*scores.steps, step)) if step else scores
    return None


def _ways_to_read(reader: Reader, term: Term) -> list[tuple[Term, Step | None]]:
    """Each way to see `term` as a step applied to an earlier score."""
    if scaled := as_scaled(reader, term):
        return [(scaled[0], Scale(scaled[1]))]

    def added(mask: Term, negated: bool = False) -> Step | None:
        return None if reader.number(mask) == 0 else Add(mask, negated)

    match term.op, term.operands:
        case arith.AddFOp(), [a, b]:
            return [(a, added(b)), (b, added(a))]
        case arith.SubFOp(), [a, b]:
            return [(a, added(b, negated=True))]
        case arith.SelectOp(), [condition, a, b]:
            sides = (a, False, reader.number(b)), (b, True, reader.number(a))
            return [(x, Replace(condition, when, n)) for x, when, n in sides if n is not None]
    return []
