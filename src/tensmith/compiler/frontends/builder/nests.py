"""Tensors defined element by element. Nearly every other operation is written on these.

    compute((n, m), lambda i: x.at(i[1], i[0]))
    accumulate(zeros((n, m)), (k,), lambda sum, i, r: sum + a.at(i[0], *r) * b.at(*r, i[1]))

Each call makes one `linalg.generic`. A position that depends on the loops alone becomes an
indexing map, and has to be in range. Any other becomes a gather, which is checked at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

import numpy as np

from tensmith.compiler.dialects import arith, linalg, tensor
from tensmith.compiler.dialects.indices import emit_index
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.dtypes import DType, element_type
from tensmith.compiler.frontends.builder.graph import current, emit, mixed
from tensmith.compiler.frontends.builder.sizes import is_less, known_equal, require
from tensmith.compiler.frontends.builder.tensor import Shape, Tensor
from tensmith.compiler.ir import AffineMap, Block, Builder, Expr, Index, Value, expr, types
from tensmith.compiler.ir.attributes import dim, dim_position
from tensmith.errors import CompileError

Position: TypeAlias = "tuple[Index, ...]"
Coordinate: TypeAlias = "Index | Scalar"

_body: ContextVar[Body] = ContextVar("body")


class Body:
    """The scalar code of one op, while it is being written."""

    def __init__(self) -> None:
        self.block = Block()  # a draft, since the op's operands are known only once it is written
        self.builder = Builder(self.block, location=current().builder.location)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _body.set(self)
        try:
            yield
        finally:
            _body.reset(token)

    def variable(self, name: str) -> Value:
        value: Value = current().facts[name]
        return value

    def read(self, x: Tensor, position: Sequence[Coordinate]) -> Value:
        raise NotImplementedError

    def move_to(self, block: Block, arguments: Sequence[Value | None]) -> None:
        """Fills the op's own block. `arguments` are the draft's, in the order of that block's."""
        for old, new in zip(arguments, block.arguments, strict=True):
            if old is not None:
                old.replace_with(new)
        for op in self.block.ops:
            block.insert(op)


class _Nest(Body):
    def __init__(self, extents: Shape) -> None:
        super().__init__()
        self.extents = extents
        self.loops: Position = tuple(map(dim, range(len(extents))))
        self.reads: dict[tuple[Value, Position], Value] = {}

    def variable(self, name: str) -> Value:
        loop = dim_position(expr.var(name))
        return super().variable(name) if loop is None else self.builder.emit(linalg.IndexOp(loop))

    def read(self, x: Tensor, position: Sequence[Coordinate]) -> Value:
        mapped = tuple(n for n in position if not isinstance(n, Scalar) and self._is_mappable(n))
        if len(mapped) < len(position):
            indices = [scalar(n).to(types.index).value for n in position]
            return self.builder.emit(tensor.ExtractOp(x.value, indices))
        key = self._trimmed(x, mapped), mapped
        if key not in self.reads:
            self.reads[key] = self.block.add_argument(element_type(x.dtype))
        return self.reads[key]

    def _is_mappable(self, index: Index) -> bool:
        return all(variable.name[0] == "d" for variable in expr.variables(index))

    def _trimmed(self, x: Tensor, position: Position) -> Value:
        """An axis that a loop walks directly has to be just as long as the loop."""
        loops = map(dim_position, position)
        sizes = [n if k is None else self.extents[k] for n, k in zip(x.shape, loops, strict=True)]
        if all(map(known_equal, sizes, x.shape)):
            return x.value
        for wanted, size in zip(sizes, x.shape, strict=True):
            message = "{} is too small for the other operands, which need [{}]"
            require(is_less(wanted, size + 1), message, x, sizes)
        return emit(tensor.ExtractSliceOp(x.value, [0] * x.rank, mixed(sizes), [1] * x.rank))

    def finish(self, outputs: Sequence[Tensor], results: Sequence[Scalar]) -> list[Tensor]:
        """Inserts the generic. The block's first arguments are the outputs' elements."""
        count, rank = len(self.loops), outputs[0].rank
        inputs = [value for value, _ in self.reads]
        maps = [AffineMap(count, position) for _, position in self.reads]
        walked = {loop for map in maps for loop in map.positions}
        if unsized := [loop for loop in range(rank, count) if loop not in walked]:
            inputs.append(empty([self.extents[loop] for loop in unsized], outputs[0].dtype).value)
            maps.append(AffineMap.select(count, unsized))
        maps += [AffineMap.select(count, range(rank))] * len(outputs)
        op = linalg.GenericOp(inputs, [x.value for x in outputs], maps, range(rank, count))
        carried = self.block.arguments[: len(self.block.arguments) - len(self.reads)]
        self.builder.insert(linalg.YieldOp([result.value for result in results]))
        unread: list[None] = [None] * (len(op.operands) - len(self.block.arguments))
        self.move_to(op.body, [*self.reads.values(), *unread, *carried])
        current().builder.insert(op)
        return [Tensor(v, x.shape, x.dtype) for v, x in zip(op.results, outputs, strict=True)]


def compute(shape: Sequence[Index], element: Callable[[Position], Scalar]) -> Tensor:
    """The tensor that holds `element(i)` at each position `i`."""
    return compute_many(shape, lambda i: [element(i)])[0]


def compute_many(
    shape: Sequence[Index], elements: Callable[[Position], Sequence[Scalar]]
) -> list[Tensor]:
    nest = _Nest(tuple(shape))
    with nest.active():
        results = [x.to(types.i64) if x.element == types.index else x for x in elements(nest.loops)]
    return nest.finish([empty(shape, dtype_of(result)) for result in results], results)


def accumulate(
    initial: Tensor, extents: Sequence[Index], step: Callable[[Scalar, Position, Position], Scalar]
) -> Tensor:
    """Updates each element `i` with `step(so_far, i, r)`, for every `r` within `extents`."""
    return accumulate_many([initial], extents, lambda old, i, r: [step(old[0], i, r)])[0]


def accumulate_many(
    initials: Sequence[Tensor],
    extents: Sequence[Index],
    step: Callable[[list[Scalar], Position, Position], Sequence[Scalar]],
) -> list[Tensor]:
    rank = initials[0].rank
    nest = _Nest((*initials[0].shape, *extents))
    with nest.active():
        so_far = [wrap(nest.block.add_argument(element_type(x.dtype)), x.dtype) for x in initials]
        results = step(so_far, nest.loops[:rank], nest.loops[rank:])
    return nest.finish(initials, results)


def empty(shape: Sequence[Index], dtype: DType) -> Tensor:
    return Tensor(emit(tensor.EmptyOp(mixed(tuple(shape)), element_type(dtype))), shape, dtype)


def filled(shape: Sequence[Index], number: float, dtype: DType) -> Tensor:
    """A `linalg.fill` of any size, as an accumulation starts from."""
    fill = linalg.FillOp(number_value(current().builder, number, dtype), empty(shape, dtype).value)
    return Tensor(emit(fill), shape, dtype)


def number_value(builder: Builder, number: float, dtype: DType) -> Value:
    element = element_type(dtype)
    with np.errstate(all="ignore"):
        stored = np.asarray(number).astype(dtype).view(types.dtype_of(element))
    return arith.constant(
        builder, float(stored) if dtypes.is_float(dtype) else int(stored), element
    )


def body() -> Body:
    return _body.get()


def wrap(value: Value, dtype: DType) -> Scalar:
    return Scalar(body().builder, value, dtype.kind == "u")


def literal(number: float, dtype: DType) -> Scalar:
    """In a body: a constant."""
    return wrap(number_value(body().builder, number, dtype), dtype)


def scalar(index: Coordinate, dtype: DType | None = None) -> Scalar:
    """In a body: a position or a size as a number, by default of the index type."""
    if not isinstance(index, Scalar):
        index = Scalar(body().builder, emit_index(body().builder, index, body().variable))
    return index if dtype is None else convert(index, dtype)


def convert(x: Scalar, dtype: DType) -> Scalar:
    return x.to(element_type(dtype), dtype.kind == "u")


def dtype_of(x: Scalar) -> DType:
    dtype = types.dtype_of(x.element)
    return np.dtype(f"u{dtype.itemsize}") if x.unsigned and dtype.kind == "i" else dtype


def element_at(x: Tensor, position: Sequence[Coordinate]) -> Scalar:
    if len(position) != x.rank:
        raise CompileError(f"expected a tensor of rank {len(position)}, but got {x}")
    if (
        x.known is not None
        and x.known.size == 1
        and not any(isinstance(n, Scalar) for n in position)
    ):
        only = x.known.flat[0]
        return scalar(only, x.dtype) if isinstance(only, Expr) else literal(only, x.dtype)
    return wrap(body().read(x, position), x.dtype)
