import itertools

import numpy as np
import pytest
from support.kernels import applying, elementwise

from tensmith.compiler.dialects import arith, math

NUMBERS = [-128, -127, -9, -4, -1, 0, 1, 2, 4, 7, 8, 9, 127]


def unsigned(x):
    return x % 256


REFERENCES = {
    arith.DivSIOp: lambda a, b: int(a / b),
    arith.RemSIOp: lambda a, b: a - int(a / b) * b,
    arith.DivUIOp: lambda a, b: unsigned(a) // unsigned(b),
    arith.RemUIOp: lambda a, b: unsigned(a) % unsigned(b),
    arith.FloorDivSIOp: lambda a, b: a // b,
    arith.CeilDivSIOp: lambda a, b: -(-a // b),
    arith.CeilDivUIOp: lambda a, b: -(-unsigned(a) // unsigned(b)),
    arith.ShLIOp: lambda a, b: a << unsigned(b),
    arith.ShRSIOp: lambda a, b: a >> unsigned(b),
    arith.ShRUIOp: lambda a, b: unsigned(a) >> unsigned(b),
    arith.MinUIOp: lambda a, b: min(a, b, key=unsigned),
    arith.MaxSIOp: max,
    math.IPowIOp: lambda a, b: a ** abs(b) if b >= 0 or abs(a) == 1 else 0,
}


@pytest.mark.parametrize("lanes", [0, 16])
@pytest.mark.parametrize("op", REFERENCES, ids=lambda op: op.name)
def test_binary(op, lanes):
    pairs = list(itertools.product(NUMBERS, repeat=2))
    if issubclass(op, arith.DivisionOp):
        pairs = [(a, b) for a, b in pairs if b != 0 and (a, b) != (-128, -1)]
    actual = elementwise(applying(op), *np.array(pairs, np.int8).T, lanes=lanes)
    assert actual.view(np.uint8).tolist() == [unsigned(REFERENCES[op](*pair)) for pair in pairs]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (math.AbsIOp, [0, 6, 1, -128]),
        (math.CtlzOp, [8, 5, 0, 0]),
        (math.CttzOp, [8, 1, 0, 7]),
        (math.CtPopOp, [0, 2, 8, 1]),
    ],
)
def test_unary(op, expected):
    assert elementwise(applying(op), np.array([0, 6, -1, -128], np.int8)).tolist() == expected
