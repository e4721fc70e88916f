"""Bringing operands to one type, as PyTorch does."""

from typing import TypeAlias

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.torch.arrays import numpy_dtype, torch_dtype
from tensmith.compiler.ir import Expr


class Real(Tensor):
    """A Python float that is known only at run time. Unlike a 0-d tensor, it widens nothing."""

    __slots__ = ()

    @classmethod
    def of(cls, number: Operand) -> "Real":
        if isinstance(number, Real):
            return number
        x = cast(number, dtypes.float64).reshape(())
        return cls(x.source, (), x.dtype)


Number: TypeAlias = float | Expr | Real


def cast(operand: Operand, dtype: DType) -> Tensor:
    if isinstance(operand, Expr):
        return tb.from_known(operand).astype(dtype)
    return operand.astype(dtype) if isinstance(operand, Tensor) else tb.constant(operand, dtype)


def result_type(*operands: Operand) -> DType:
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
    return numpy_dtype(elementwise_dtypes(*map(_stand_in, operands), type_promotion_kind=kind)[1])


def _stand_in(operand: Operand) -> object:
    if isinstance(operand, Real | Expr):
        return 0.0 if isinstance(operand, Real) else 0
    if isinstance(operand, Tensor):
        return torch.empty([0] * operand.rank, dtype=torch_dtype(operand.dtype), device="meta")
    return operand


def computed(operand: Operand, dtype: DType) -> Tensor:
    """An operand of arithmetic in `dtype`. Narrow floats are computed in f32, and rounded once."""
    is_array = isinstance(operand, Tensor) and not isinstance(operand, Real)
    return cast(cast(operand, dtype) if is_array else operand, dtypes.widened(dtype))


def scaled(x: Tensor, factor: Operand) -> Tensor:
    return x if factor == 1 else x * cast(factor, x.dtype)
