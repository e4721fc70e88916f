"""The assertions of a test file."""

from tensmith.compiler.ir import DenseElements, FloatAttr, Operand, Operation, Property, types


class ExpectOp(Operation):
    actual = Operand()


class ExpectTrueOp(ExpectOp, name="check.expect_true"): ...


class ExpectFalseOp(ExpectOp, name="check.expect_false"): ...


class ExpectAllTrueOp(ExpectOp, name="check.expect_all_true"): ...


class ExpectEqOp(ExpectOp, name="check.expect_eq"):
    expected = Operand()


class ExpectEqConstOp(ExpectOp, name="check.expect_eq_const"):
    value = Property[DenseElements]()


class ExpectCloseOp(ExpectOp):
    """Holds where `|actual - expected| <= atol + rtol * |expected|`."""

    atol = Property[FloatAttr](default=FloatAttr(1e-4, types.f32))
    rtol = Property[FloatAttr](default=FloatAttr(0.0, types.f32))


class ExpectAlmostEqOp(ExpectCloseOp, name="check.expect_almost_eq"):
    expected = Operand()


class ExpectAlmostEqConstOp(ExpectCloseOp, name="check.expect_almost_eq_const"):
    value = Property[DenseElements]()
