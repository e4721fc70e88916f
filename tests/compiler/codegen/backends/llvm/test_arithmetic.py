import itertools

import numpy as np
import pytest
from support.kernels import applying, elementwise, elementwise_kernel
from support.ulps import special_values

from tensmith.compiler.codegen.backends.llvm import compile_kernels
from tensmith.compiler.dialects import arith, math
from tensmith.compiler.ir import Operation, types
from tensmith.compiler.targets.cpu_names import parse_target
from tensmith.formats.dlib import DylibExecutable

ON_INTEGERS = (
    arith.IntegerBinaryOp,
    math.AbsIOp,
    math.CtPopOp,
    math.CtlzOp,
    math.CttzOp,
    math.IPowIOp,
)


def through_every_op(x, other):
    """Each op gets the last one's result, so that none is dead."""
    for kind in Operation.registry.values():
        if not issubclass(kind, arith.UnaryOp | arith.BinaryOp):
            continue
        if issubclass(kind, ON_INTEGERS):
            x, operand = x.to(types.i64), other.to(types.i64)
        else:
            x, operand = x.to(other.element), other
        if kind is math.FPowIOp:
            operand = other.to(types.i32, unsigned=True)
        x = x.apply(kind, operand) if issubclass(kind, arith.BinaryOp) else x.apply(kind)
    return x.to(other.element)


@pytest.mark.parametrize("target", ["cpu:x86-64", "cpu:x86-64-v3", "cpu:aarch64"])
@pytest.mark.parametrize(("element", "lanes"), [(types.f16, 4), (types.f64, 0)], ids=str)
def test_no_op_needs_a_library(element, lanes, target):
    """The linker refuses undefined symbols."""
    kernel = elementwise_kernel(through_every_op, [element] * 2, element, lanes)
    assert DylibExecutable.from_bytes(compile_kernels([kernel], parse_target(target))).library


@pytest.mark.parametrize("lanes", [0, 16])
@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (arith.MinimumFOp, np.minimum),
        (arith.MaximumFOp, np.maximum),
        (arith.MinNumFOp, np.fmin),
        (arith.MaxNumFOp, np.fmax),
    ],
)
def test_extrema(op, reference, lanes):
    x, y = np.array(list(itertools.product(special_values(np.float32), repeat=2))).T
    actual = elementwise(applying(op), x, y, lanes=lanes)
    np.testing.assert_array_equal(actual, reference(x, y))
    opposite_zeros = (x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y))
    assert (np.signbit(actual[opposite_zeros]) == ("min" in op.name)).all()


def test_a_product_is_rounded_unless_it_is_an_fma():
    x = np.array([1 + 2**-12], np.float32)
    assert elementwise(lambda x, y: x * x - y, x, x * x)[0] == 0
