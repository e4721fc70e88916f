"""Tensors with symbolic shapes, and what is known of their contents at compile time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

import tensmith.compiler.frontends.builder as ops
from tensmith.compiler.dialects import arith, tensor
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.dtypes import DType, element_type
from tensmith.compiler.frontends.builder.graph import current, emit
from tensmith.compiler.frontends.builder.messages import describe
from tensmith.compiler.frontends.refusals import Unsettled
from tensmith.compiler.ir import Builder, DenseElements, Expr, Index, TensorType, Value, expr, types
from tensmith.errors import CompileError

Shape: TypeAlias = "tuple[Index, ...]"
Operand: TypeAlias = "Tensor | float | Expr"
"""A number or a size takes the type of the tensors that it meets."""
Subscript: TypeAlias = "Index | slice | EllipsisType | None"

SMALL = 256
"""Up to this many elements are computed while importing. Larger constants are folded later."""


class Tensor:
    """An immutable array in the graph being built.

    `known` holds the elements where no run is needed to tell them: an array of the tensor's own
    type for a constant, or an object array of `Index` for whole numbers that come from sizes.
    Such a tensor enters the IR only if something asks for its `value`.
    """

    __slots__ = ("_value", "dtype", "known", "shape")
    __iter__ = None
    __array_ufunc__ = None  # so that `np.float32(2) * x` comes to `__rmul__`

    def __init__(self, source: Value | NDArray[Any], shape: Iterable[Index], dtype: DType) -> None:
        self._value = source if isinstance(source, Value) else None
        self.known = None if isinstance(source, Value) else source
        self.shape: Shape = tuple(shape)
        self.dtype = dtype

    @property
    def value(self) -> Value:
        if self._value is not None:
            return self._value
        graph = current()
        if self.constant is None:
            return graph.once(self, self._from_elements)
        everywhere = graph.facts.maps[-1]
        if self not in everywhere:
            start = Builder.at_start(graph.function.body, graph.builder.location)
            everywhere[self] = start.emit(arith.ConstantOp(DenseElements(self.constant, self.type)))
        value: Value = everywhere[self]
        return value

    @property
    def source(self) -> Value | NDArray[Any]:
        """What makes a `Tensor` of the same elements, which stay known if they are."""
        return self.value if self.known is None else self.known

    def _from_elements(self) -> Value:
        graph = current()
        element = types.i64 if self.is_float else element_type(self.dtype)
        numbers = [Scalar(graph.builder, graph.index(n)).to(element) for n in self.integers()]
        type = self.type.with_element(element)
        packed = emit(tensor.FromElementsOp([number.value for number in numbers], type))
        if self.is_float:
            return Tensor(packed, self.shape, dtypes.int64).astype(self.dtype).value
        return packed

    @property
    def type(self) -> TensorType:
        return types.tensor_type(self.shape, element_type(self.dtype))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Index:
        return expr.product(self.shape)

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    @property
    def constant(self) -> NDArray[Any] | None:
        return None if self.known is None or self.known.dtype == object else self.known

    def axis(self, axis: int, extra: int = 0) -> int:
        """Counts a negative axis from the end, of a tensor that has `extra` more axes."""
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise CompileError(f"axis {axis} is out of range for a tensor of rank {rank}")
        return axis % rank

    def integers(self) -> list[Index]:
        """The elements in row-major order. Unless they are known, the host reads them back."""
        if self.known is not None:
            return [n if isinstance(n, Expr) else int(n) for n in self.known.flat]
        return list(current().once(("integers", self.value), self._read_back))

    def _read_back(self) -> list[Index]:
        if not isinstance(self.size, int):
            raise Unsettled(f"a list of sizes or axes must have a fixed length, but is {self}")
        if self.is_float:
            return self.astype(dtypes.int64).integers()
        graph = current()
        numbers: list[Index] = []
        for position in np.ndindex(*self.type.shape):
            element = emit(tensor.ExtractOp(self.value, [graph.index(n) for n in position]))
            number = Scalar(graph.builder, element, self.dtype.kind == "u").to(types.index).value
            bounds = (0, 2) if self.dtype == dtypes.bool_ else (None, None)
            numbers.append(graph.symbol(number, *bounds))
        return numbers

    def integer(self) -> Index:
        """The only element."""
        return self.reshape(()).integers()[0]

    def at(self, *position: Index | Scalar) -> Scalar:
        """One element, inside the body of `compute`, `accumulate` or `procedure`."""
        return ops.element_at(self, position)

    def astype(self, dtype: DType) -> Tensor:
        return ops.astype(self, dtype)

    def widened(self) -> Tensor:
        return self.astype(dtypes.widened(self.dtype))

    def reshape(self, shape: Sequence[Index]) -> Tensor:
        return ops.reshape(self, shape)

    def __getitem__(self, key: Subscript | tuple[Subscript, ...]) -> Tensor:
        return ops.subscript(self, key if isinstance(key, tuple) else (key,))

    def __repr__(self) -> str:
        sizes = (describe(size, "?") for size in self.shape)
        return f"{self.dtype}[{', '.join(sizes)}]"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth at compile time; use where or cond")

    def __neg__(self) -> Tensor:
        return ops.negative(self)

    def __abs__(self) -> Tensor:
        return ops.absolute(self)

    def __invert__(self) -> Tensor:
        return ops.invert(self)

    def __add__(self, other: Operand) -> Tensor:
        return ops.add(self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return ops.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return ops.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return ops.multiply(self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return ops.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return ops.divide(other, self)

    def __floordiv__(self, other: Operand) -> Tensor:
        return ops.floor_divide(self, other)

    def __mod__(self, other: Operand) -> Tensor:
        return ops.remainder(self, other)

    def __pow__(self, other: Operand) -> Tensor:
        return ops.power(self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        return ops.matmul(self, other)

    def __and__(self, other: Operand) -> Tensor:
        return ops.bitwise_and(self, other)

    def __or__(self, other: Operand) -> Tensor:
        return ops.bitwise_or(self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return ops.bitwise_xor(self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return ops.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return ops.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return ops.greater(self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return ops.greater_equal(self, other)

    __radd__ = __add__
    __rmul__ = __mul__


def constant(array: ArrayLike, dtype: DType | None = None) -> Tensor:
    """A tensor that views `array`, which must not change."""
    elements = np.asarray(array)
    if dtype is not None:
        with np.errstate(all="ignore"):
            elements = elements.astype(dtype, copy=False)
    return Tensor(elements, elements.shape, elements.dtype)


def from_known(elements: object, dtype: DType = dtypes.int64) -> Tensor:
    """A tensor of numbers or `Index` expressions, given as an array, nested lists or one alone."""
    array = np.asarray(elements)
    if array.dtype != object:
        return constant(array, dtype)
    if any(isinstance(element, Expr) for element in array.flat):
        return Tensor(array, array.shape, dtype)
    return constant(np.array(array.tolist()).reshape(array.shape), dtype)


def known_elements(*tensors: Tensor) -> list[NDArray[Any]] | None:
    """What the tensors hold, if all are small and known: all as numbers, or all as `Index`."""
    arrays = [x.known for x in tensors if x.known is not None and x.known.size <= SMALL]
    if len(arrays) < len(tensors):
        return None
    if all(array.dtype != object for array in arrays):
        return arrays
    floats = (x.constant for x in tensors if x.is_float and x.constant is not None)
    if not all(is_exact_integer(number) for array in floats for number in array.flat):
        return None
    return [np.array(x.integers(), object).reshape(x.type.shape) for x in tensors]


def is_exact_integer(number: float) -> bool:
    """Whether a float is whole, and so small that f32 tells it from its neighbours."""
    return float(number).is_integer() and abs(float(number)) <= 2**24


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    return operand if isinstance(operand, Tensor) else from_known(operand, dtype)


def common_dtype(*operands: Operand) -> DType:
    """The one type that all the tensors have. Nothing is promoted."""
    found = list(dict.fromkeys(x.dtype for x in operands if isinstance(x, Tensor)))
    if len(found) != 1:
        raise CompileError(f"operands must have one type, but have {' and '.join(map(str, found))}")
    return found[0]


def replaced(shape: Sequence[Any], axis: int, *entries: Any) -> tuple[Any, ...]:
    """A shape or position with `entries` in the place of one axis."""
    return (*shape[:axis], *entries, *shape[axis + 1 :])
