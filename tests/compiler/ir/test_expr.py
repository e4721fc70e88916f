"""The algebra of indices, held to Python's integers."""

import operator
import random

import pytest

from tensmith.compiler.ir import expr

N, M = expr.var("n", 0), expr.var("m", 1)
I, J = expr.counter("i", N), expr.counter("j", M)  # noqa: E741
K, FREE = expr.counter("k", 4), expr.var("free")
DIVISORS = (2, 3, 4, 8, 12, M, 4 * M, M + 1, N * M, N)  # n is positive wherever an i exists
OPERATIONS = [
    *[(operator.add, operator.add)] * 3,
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (expr.minimum, min),
    (expr.maximum, max),
]


def point(rng):
    n, m = rng.choice((1, 2, 3, 7, 16)), rng.choice((1, 2, 5, 12))
    ends = {"i": n, "j": m, "k": 4}
    counters = {name: rng.choice((0, end - 1, rng.randrange(end))) for name, end in ends.items()}
    return {"n": n, "m": m, "free": rng.randint(-20, 20), **counters}


def formula(rng, points, depth):
    """A random index, and its value at each point, which is computed without the algebra."""
    if depth == 0:
        leaf = rng.choice((N, M, I, J, K, FREE, 4 * I + K, I * M + J, -1, 1, 2, 4))
        return leaf, [expr.substitute(leaf, at) for at in points]
    a, left = formula(rng, points, depth - 1)
    if rng.random() < 0.45:
        symbolic = numeric = rng.choice((operator.floordiv, operator.mod))
        b = rng.choice(DIVISORS)
        right = [expr.substitute(b, at) for at in points]
    else:
        symbolic, numeric = rng.choice(OPERATIONS)
        b, right = formula(rng, points, rng.randrange(depth))
    return symbolic(a, b), list(map(numeric, left, right))


@pytest.mark.parametrize("seed", range(4))
def test_simplifications_keep_values_and_proofs_are_true(seed):
    rng, proofs = random.Random(seed), 0
    for _ in range(100):
        points = [point(rng) for _ in range(8)]
        (a, left), (b, right) = (formula(rng, points, depth) for depth in (3, rng.randrange(2)))
        assert [expr.substitute(a, at) for at in points] == left, a
        for low, high, lows, highs in (a, b, left, right), (b, a, right, left):
            if expr.at_most(low, high):
                assert all(map(operator.le, lows, highs)), (low, high)
                proofs += 1
    assert proofs > 10


def test_ranges_undo_a_flattening():
    shape = (N, M, 4)
    assert expr.delinearize(expr.linearize((I, J, K), shape), shape) == (I, J, K)
    assert expr.within(I * M + J, N * M)
    assert not expr.within(I * M + J + 1, N * M)
