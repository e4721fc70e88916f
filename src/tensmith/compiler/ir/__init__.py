"""The IR core: what every dialect and pass is written on."""

from tensmith.compiler.ir.attributes import (
    UNIT,
    UNKNOWN,
    AffineMap,
    Attribute,
    DenseArray,
    DenseElements,
    DialectAttr,
    ElidedElements,
    FloatAttr,
    IntegerAttr,
    Location,
    SymbolRef,
    UnitAttr,
)
from tensmith.compiler.ir.builder import Builder
from tensmith.compiler.ir.core import Block, Operation, Region, UnregisteredOp, Use, Value
from tensmith.compiler.ir.diagnostics import Diagnostic, InvalidOp, require, require_equal
from tensmith.compiler.ir.expr import Expr, Index
from tensmith.compiler.ir.fields import (
    Choice,
    Flag,
    Integers,
    Operand,
    Operands,
    OptionalOperand,
    Property,
)
from tensmith.compiler.ir.passes import Pass, Statistics
from tensmith.compiler.ir.types import (
    DYNAMIC,
    FloatType,
    FunctionType,
    IntegerType,
    MemRefType,
    OpaqueType,
    ShapedType,
    StridedLayout,
    TensorType,
    Type,
    VectorType,
)

__all__ = [
    "DYNAMIC", "UNIT", "UNKNOWN", "AffineMap", "Attribute", "Block", "Builder", "Choice",
    "DenseArray", "DenseElements", "Diagnostic", "DialectAttr", "ElidedElements", "Expr", "Flag",
    "FloatAttr", "FloatType", "FunctionType", "Index", "IntegerAttr", "IntegerType", "Integers",
    "InvalidOp", "Location", "MemRefType", "OpaqueType", "Operand", "Operands", "Operation",
    "OptionalOperand", "Pass", "Property", "Region", "ShapedType", "Statistics", "StridedLayout",
    "SymbolRef", "TensorType", "Type", "UnitAttr", "UnregisteredOp", "Use", "Value", "VectorType",
    "require", "require_equal",
]  # fmt: skip
