"""Questions about symbolic integers: answered now where a proof exists, and else on the host.

A condition is an `Index` that is 0 or 1, so `1 - c` negates it and `c * d` conjoins two.
"""

import bisect
from collections.abc import Iterable, Sequence
from functools import reduce

from tensmith.compiler.dialects import arith, cf
from tensmith.compiler.frontends.builder import messages
from tensmith.compiler.frontends.builder.graph import current, emit
from tensmith.compiler.frontends.refusals import Unsettled
from tensmith.compiler.ir import UNKNOWN, Index, Value, expr, types
from tensmith.errors import CompileError


def at_most(a: Index, b: Index) -> bool:
    """Whether `a <= b` is proved, given the least sizes that earlier layers have required."""
    if expr.at_most(a, b):
        return True
    facts, gap = current().facts, b - a
    names = (v.name for v in expr.variables(gap) if ("least", v.name) in facts)
    raised: dict[str, Index] = {name: expr.var(name, facts["least", name]) for name in names}
    return bool(raised) and expr.at_most(0, expr.substitute(gap, raised))


def minimum(a: Index, b: Index) -> Index:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else expr.minimum(a, b)


def maximum(a: Index, b: Index) -> Index:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else expr.maximum(a, b)


def is_equal(a: Index, b: Index) -> Index:
    if known_equal(a, b):
        return 1
    return 0 if _known_different(a, b) else _compare("eq", a, b)


def is_less(a: Index, b: Index) -> Index:
    if at_most(a + 1, b):
        return 1
    return 0 if at_most(b, a) else _compare("slt", a, b)


def is_within(index: Index, end: Index) -> Index:
    return is_less(-1, index) * is_less(index, end)


def any_of(*conditions: Index) -> Index:
    return expr.minimum(expr.total(conditions), 1)


def choose(condition: Index, if_true: Index, if_false: Index) -> Index:
    if isinstance(condition, int) or if_true == if_false:
        return if_true if condition else if_false
    graph = current()

    def select() -> Index:
        value = emit(arith.SelectOp(truth(condition), graph.index(if_true), graph.index(if_false)))
        low = next((n for n in (1, 0) if at_most(n, expr.minimum(if_true, if_false))), None)
        from_data = graph.depends_on_data(condition, if_true, if_false)
        return graph.symbol(value, low, from_data=from_data)

    return graph.once(("choose", condition, if_true, if_false), select)


def from_end(index: Index, size: Index) -> Index:
    """Counts a negative index from the end."""
    return choose(is_less(index, 0), index + size, index)


def pick(position: Index, options: Sequence[Index]) -> Index:
    """`options[position]`, for a position that is in range."""
    picked = options[-1]
    for n, option in enumerate(options[:-1]):
        picked = choose(is_equal(position, n), option, picked)
    return picked


def truth(condition: Index) -> Value:
    """The condition as an i1 on the host."""
    graph = current()
    return graph.once(
        ("truth", condition),
        lambda: emit(arith.CmpIOp("ne", graph.index(condition), graph.index(0))),
    )


def require(condition: Index, message: str, *shown: object) -> None:
    """Refuses the model if the condition cannot hold, and else each call on which it does not.

    Each `{}` takes one of `shown`: a size, a tensor or a list, with the numbers of that call.
    """
    if condition == 0:
        raise CompileError(messages.spelled(message, shown))
    graph = current()

    def check() -> None:
        pieces = messages.pieces(message, shown)
        said = (piece if isinstance(piece, str) else graph.index(piece) for piece in pieces)
        layer = "" if graph.builder.location == UNKNOWN else f"{graph.builder.location}: "
        input_error = not graph.depends_on_data(condition)
        graph.builder.insert(cf.assertion(truth(condition), layer, *said, input_error=input_error))

    if condition != 1:
        graph.once(("require", condition), check)


def origin(size: Index) -> str:
    """Where a size comes from, in the user's terms."""
    place: str = current().facts.get(("origin", str(size)), messages.describe(size))
    return place


def behind(index: Index) -> list[Index]:
    """The sizes of inputs, and the numbers from data, that settle a condition or a size."""
    facts, found = current().facts, []
    for variable in dict.fromkeys(expr.variables(index)):
        operands = facts.get(("operands", variable.name))
        itself = expr.from_terms({(variable,): 1})
        found += [n for operand in operands for n in behind(operand)] if operands else [itself]
    return list(dict.fromkeys(found))


def fixed(numbers: Sequence[Index], what: str) -> list[int]:
    """Integers that have to be known at compile time."""
    known = [n for n in numbers if isinstance(n, int)]
    if len(known) < len(numbers):
        raise Unsettled(f"{what} must be constant; pin what it depends on with shapes= or values=")
    return known


def as_size(index: Index, what: str) -> Index:
    return nonnegative(index, "{} must not be negative, but is {}", what, index)


def nonnegative(index: Index, message: str, *shown: object) -> Index:
    """The index, required not to be negative, and known not to be from here on."""
    require(is_less(-1, index), message, *shown)
    _note_least(index)
    graph = current()
    from_data = graph.depends_on_data(index)
    if expr.is_small(index) and (not from_data or at_most(0, index)):
        return index

    def renamed() -> Index:
        return graph.symbol(graph.index(index), int(at_most(1, index)), from_data=from_data)

    return graph.once(("size", index), renamed)


def _note_least(size: Index) -> None:
    """From a size such as `n // 5 - 1` not being negative, learns the least that `n` can be."""
    variables = set(expr.variables(size))
    if len(variables) == 1 and _never_falls(size) and not at_most(0, size):
        [variable] = variables

        def fits(n: int) -> bool:
            return expr.at_most(0, expr.substitute(size, {variable.name: n}))

        if least := bisect.bisect_left(range(2**31), True, key=fits):
            graph = current()
            graph.facts["least", variable.name] = least
            if graph.builder.block is graph.function.body and not variable.name.startswith("%"):
                graph.least[variable.name] = least, graph.builder.location


def _never_falls(index: Index) -> bool:
    def rises(atom: expr.Atom) -> bool:
        if isinstance(atom, expr.Var):
            return True
        return isinstance(atom.right, int) and _never_falls(atom.left)

    terms = expr.terms_of(index).items()
    return all(len(atoms) == 1 and c > 0 and rises(*atoms) for atoms, c in terms if atoms)


def known_equal(a: Index, b: Index) -> bool:
    return a == b or _representative(a) == _representative(b)


def same_size(a: Index, b: Index, what: str) -> Index:
    """Requires two sizes to be equal, and returns the simpler."""
    simpler, other = sorted((a, b), key=_complexity)
    if not known_equal(a, b):
        require(is_equal(a, b), "{} must be equal, but are {} and {}", what, a, b)
        simplest, other = sorted(map(_representative, (a, b)), key=_complexity)
        current().facts["same", other] = simplest
    return simpler


def same_shape(a: Sequence[Index], b: Sequence[Index], what: str) -> tuple[Index, ...]:
    if len(a) != len(b):
        raise CompileError(f"{what} must be equal, but there are {len(a)} and {len(b)} of them")
    return tuple(same_size(m, n, what) for m, n in zip(a, b, strict=True))


def common_shape(shapes: Iterable[tuple[Index, ...]], what: str) -> tuple[Index, ...]:
    return reduce(lambda a, b: same_shape(a, b, what), shapes)


def broadcast_size(a: Index, b: Index) -> Index:
    """The size that two broadcast to."""
    if a == 1 or b == 1:
        return b if a == 1 else a
    graph = current()
    if ("stretches", b, a) in graph.facts:
        return a
    if ("stretches", a, b) in graph.facts:
        return b
    a_stretches, b_stretches = may_stretch(a, b), may_stretch(b, a)
    if a_stretches and b_stretches and is_joined(a) != is_joined(b):
        # As with a cache and its mask. Otherwise every later size would hang on a comparison.
        a_stretches, b_stretches = is_joined(b), is_joined(a)
    if not a_stretches and not b_stretches:
        return same_size(a, b, "sizes that are broadcast together")
    a_is_one = is_equal(a, 1) if a_stretches else 0
    b_is_one = is_equal(b, 1) if b_stretches else 0
    fit = any_of(is_equal(a, b), a_is_one, b_is_one)
    require(fit, "cannot broadcast a size of {} with one of {}", a, b)
    size = choose(a_is_one, b, a) if b_stretches else b
    graph.facts["stretches", a, size] = graph.facts["stretches", b, size] = True
    return size


def may_stretch(size: Index, other: Index) -> bool:
    """Whether `size` could be 1 while `other` is not."""
    if known_equal(size, other) or _known_different(_representative(size), 1):
        return False
    for variable in set(expr.variables(size)):
        if (low := variable.low) is not None:
            cases: list[Index] = [low, low + 1, expr.var(variable.name, low + 2)]
            pairs = [[expr.substitute(n, {variable.name: c}) for n in (size, other)] for c in cases]
            if all(a == b or _known_different(a, 1) for a, b in pairs):
                return False
    return True


def _known_different(a: Index, b: Index) -> bool:
    return at_most(a + 1, b) or at_most(b + 1, a)


def _compare(predicate: str, a: Index, b: Index) -> Index:
    graph = current()

    def compare() -> Index:
        holds = emit(arith.CmpIOp(predicate, graph.index(a), graph.index(b)))
        number = emit(arith.IndexCastUIOp(holds, types.index))
        condition = graph.symbol(number, 0, 2, from_data=graph.depends_on_data(a, b))
        graph.facts["truth", condition] = holds
        graph.facts["operands", str(condition)] = a, b
        return condition

    return graph.once((predicate, a, b), compare)


def _representative(size: Index) -> Index:
    """The simplest of the sizes that this one has been required to equal."""
    facts = current().facts
    while not isinstance(size, int) and ("same", size) in facts:
        size = facts["same", size]
    return size


def _complexity(size: Index) -> tuple[bool, bool, bool]:
    return not isinstance(size, int), current().depends_on_data(size), not expr.as_var(size)


def is_joined(size: Index) -> bool:
    """Whether the size is a sum of several unknowns, as a concatenation's is."""
    return sum(bool(monomial) and c > 0 for monomial, c in expr.terms_of(size).items()) > 1
