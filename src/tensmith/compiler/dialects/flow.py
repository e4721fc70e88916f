"""The few ops of IREE's flow dialect that its tests use to make and retype tensors."""

from tensmith.compiler.ir import DenseElements, Operand, Operands, Operation, Property


class DynamicConstantOp(Operation, name="flow.tensor.dynamic_constant"):
    """A constant whose result type hides some of its sizes."""

    value = Property[DenseElements]()


class TieShapeOp(Operation, name="flow.tensor.tie_shape"):
    """Passes a tensor on, and says what its dynamic sizes are."""

    pure = True
    source = Operand()
    dynamic_sizes = Operands()


class RetypeOp(Operation):
    pure = True
    source = Operand()
    source_sizes = Operands()
    result_sizes = Operands()


class BitcastOp(RetypeOp, name="flow.tensor.bitcast"):
    """The same bytes under another shape and element type."""


class ReshapeOp(RetypeOp, name="flow.tensor.reshape"): ...
