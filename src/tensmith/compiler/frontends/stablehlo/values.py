"""What a value of the source stands for while it is imported."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from tensmith.compiler.dialects import tensor
from tensmith.compiler.dialects.stablehlo.base import HloOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import sizes
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.builder.dtypes import DType, element_type, limits
from tensmith.compiler.frontends.builder.graph import current, emit
from tensmith.compiler.ir import DYNAMIC, Index, Operation, TensorType, Type, Value, expr, types
from tensmith.compiler.ir.kinds import shapes_agree
from tensmith.errors import CompileError

Item: TypeAlias = "tb.Tensor | Complex | tuple[Item, ...] | Value"
"""A token is an empty tuple. Only ops of other dialects have values that are none of these."""

_NEAR = 2**16


def holds_hlo(op: Operation) -> bool:
    return any(isinstance(nested, HloOp) for nested in op.walk())


def is_complex(type: Type) -> bool:
    return isinstance(types.element_of(type), types.ComplexType)


def part_of(type: Type) -> Type:
    """The type of either part, if it is a complex one."""
    element = types.element_of(type)
    return types.like(type, element.part) if isinstance(element, types.ComplexType) else type


def dtype_in(type: Type) -> DType:
    return types.dtype_of(types.element_of(part_of(type)))


def empty(type: types.ShapedType) -> Item:
    x = tb.empty(type.shape, dtype_in(type))
    return Complex(x, x) if is_complex(type) else x


def leaves(items: Iterable[Item]) -> list[tb.Tensor]:
    found: list[tb.Tensor] = []
    for item in items:
        if isinstance(item, Value):
            raise CompileError(f"expected a tensor or a tuple, but got {item.type}")
        item = item.parts if isinstance(item, Complex) else item
        found += leaves(item) if isinstance(item, tuple) else [item]
    return found


def with_leaves(items: Iterable[Item], new: Iterator[tb.Tensor]) -> list[Item]:
    def like(x: Item) -> Item:
        if isinstance(x, Complex):
            return Complex(next(new), next(new))
        return tuple(map(like, x)) if isinstance(x, tuple) else next(new)

    return [*map(like, items)]


def conformed(item: Item, declared: Type) -> Item:
    """Holds a result to its declared type, and takes the sizes that only the type knows."""
    if not isinstance(item, tb.Tensor | Complex) and not isinstance(declared, TensorType):
        return item
    kind = Complex if is_complex(declared) else tb.Tensor
    if not (isinstance(item, kind) and isinstance(declared, TensorType)):
        raise CompileError(f"its result is no {declared}")
    return with_leaves([item], (_conformed(x, declared) for x in leaves([item])))[0]


def _conformed(item: tb.Tensor, declared: TensorType) -> tb.Tensor:
    fits = item.dtype == dtype_in(declared) and shapes_agree(item.type.shape, declared.shape)
    if not fits:
        raise CompileError(f"its result is {item}, but is declared as {declared}")
    shape = declared_shape(item.shape, declared)
    if shape == item.shape:
        return item
    cast = tensor.CastOp(item.value, item.type.with_shape(shape))
    return tb.Tensor(emit(cast), shape, item.dtype)


def declared_shape(shape: Sequence[Index], declared: TensorType) -> tb.Shape:
    stated = [n if size == DYNAMIC else size for n, size in zip(shape, declared.shape, strict=True)]
    return sizes.same_shape(shape, stated, "a computed size and the declared one")


def from_value(value: Value, declared: Type) -> Item:
    if not isinstance(declared, TensorType):
        return value
    graph = current()
    shape = [
        graph.symbol(emit(tensor.DimOp(value, graph.index(axis)))) if size == DYNAMIC else size
        for axis, size in enumerate(declared.shape)
    ]
    return tb.Tensor(value, shape, dtype_in(declared))


def to_value(item: Item, declared: Type) -> Value:
    if isinstance(item, Value):
        return item
    if not isinstance(item, tb.Tensor) or not isinstance(declared, TensorType):
        raise CompileError(f"only StableHLO's ops take a {declared}")
    type = declared.with_element(element_type(item.dtype))
    return item.value if item.value.type == type else emit(tensor.CastOp(item.value, type))


def wrapped(x: tb.Tensor) -> tb.Tensor:
    """Forgets symbolic elements that the type may not hold: symbols neither wrap nor round."""
    if x.known is None or x.constant is not None:
        return x
    is_exact = not x.is_float and all(_fits(n, x.dtype) for n in x.integers())
    return x if is_exact else tb.Tensor(x.value, x.shape, x.dtype)


def _fits(number: Index, dtype: DType) -> bool:
    """Sizes are taken to fit 32 bits, and so is a loop's counter give or take a size."""
    low, high = map(int, limits(dtype))
    if dtype.kind == "b" or (expr.at_most(low, number) and expr.at_most(number, high)):
        return True
    terms = expr.terms_of(number).items()
    is_near = all(len(m) <= 1 and abs(c) <= (1 if m else _NEAR) for m, c in terms)
    return dtype.itemsize >= 4 and (is_near or not current().depends_on_data(number))
