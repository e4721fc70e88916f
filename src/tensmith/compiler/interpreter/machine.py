"""The interpreter's state, and its loop over the ops of a block."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tensmith.compiler.dialects.builtin import symbol_table
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.ir import DYNAMIC, UNKNOWN, Block, FloatType, Operation, Type, Value, types
from tensmith.compiler.ir.tables import Table
from tensmith.errors import CompileError, RunError

Array: TypeAlias = NDArray[Any]
Meanings: TypeAlias = Table[type[Operation]]
"""By an op's class or a base of it. Each gives the one result, a list of them, or None."""


class Trap(Exception):
    """The op being run has no defined result."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """A memref: a strided window on a flat allocation, counted in elements."""

    memory: Array
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def around(cls, array: Array) -> Buffer:
        """A buffer that shares the memory of `array`, unless that repeats or runs backwards."""
        if array.flags.c_contiguous:
            return cls(array.reshape(-1), 0, array.shape, row_major(array.shape))
        if min(array.strides) <= 0:
            copy = np.ascontiguousarray(array)
            copy.flags.writeable = array.flags.writeable
            return cls.around(copy)
        strides = tuple(stride // array.itemsize for stride in array.strides)
        span = 1 + sum((size - 1) * step for size, step in zip(array.shape, strides, strict=True))
        return cls(strided(array, [span], [array.itemsize]), 0, array.shape, strides)

    @property
    def array(self) -> Array:
        if 0 in self.sizes:
            return np.empty(self.sizes, self.memory.dtype)
        reaches = [(size - 1) * step for size, step in zip(self.sizes, self.strides, strict=True)]
        check_range(self.offset, reaches, self.memory.size)
        steps = [step * self.memory.itemsize for step in self.strides]
        return strided(self.memory[self.offset :], self.sizes, steps)

    @property
    def writable(self) -> Array:
        if not self.memory.flags.writeable:
            raise Trap("it writes to read-only memory")
        return self.array


class Machine:
    """Holds a `Buffer` for each memref and an array for any other value, scalars included."""

    def __init__(
        self,
        meanings: Mapping[type[Operation], Callable[..., Any]],
        module: Operation | None = None,
    ) -> None:
        self.meanings = meanings
        self.symbols = symbol_table(module) if module else {}
        self.globals: dict[str, Any] = {}
        self.values: dict[Value, Any] = {}

    def __getitem__(self, value: Value) -> Any:
        return self.values[value]

    def all(self, values: Iterable[Value]) -> list[Any]:
        return [self.values[value] for value in values]

    def array(self, value: Value) -> Array:
        """The elements of a tensor or of a memref."""
        held = self.values[value]
        return held.array if isinstance(held, Buffer) else np.asarray(held)

    def integers(self, entries: Iterable[Mixed]) -> tuple[int, ...]:
        return tuple(int(self[entry]) if isinstance(entry, Value) else entry for entry in entries)

    def execute(self, op: Operation) -> None:
        kinds = type(op).__mro__
        meaning = next((self.meanings[kind] for kind in kinds if kind in self.meanings), None)
        if meaning is None:
            raise CompileError(f"the interpreter does not know {op.name}, at {op.location}")
        try:
            results = meaning(op, self)
        except Trap as trap:
            places = (outer.location for outer in op.ancestors() if outer.location != UNKNOWN)
            raise RunError(f"{op.name} failed in {next(places, UNKNOWN)}: {trap}") from None
        if results is not None:
            listed = results if isinstance(results, list) else [results]
            self.values.update(zip(op.results, listed, strict=True))

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        """Runs a block, and gives the operands of its terminator."""
        self.values.update(zip(block.arguments, arguments, strict=True))
        *ops, terminator = block.ops
        for op in ops:
            self.execute(op)
        return self.all(terminator.operands)

    @contextmanager
    def frame(self) -> Iterator[None]:
        """A fresh set of values, for a region that is isolated from its surroundings."""
        outer, self.values = self.values, {}
        try:
            yield
        finally:
            self.values = outer


def undefined(shape: Sequence[int], element: Type) -> Array:
    """What a tensor or a buffer holds before anything is written to it."""
    if min(shape, default=0) < 0:
        raise Trap(f"the shape {tuple(shape)} has a negative size")
    if math.prod(filter(None, shape)) >= 1 << 59:
        raise Trap(f"no memory holds the shape {tuple(shape)}")
    junk = np.asarray(np.nan if isinstance(element, FloatType) else 0x5B5B5B5B5B)
    return np.broadcast_to(junk.astype(types.dtype_of(element)), shape)


def strided(array: Array, shape: Sequence[int], byte_strides: Sequence[int]) -> Array:
    # as_strided loses the dtypes that NumPy itself does not define.
    return as_strided(array.view(f"u{array.itemsize}"), shape, byte_strides).view(array.dtype)


def view_of(array: Array, window: Iterable[slice]) -> Array:
    """A view even at rank 0, where plain indexing would give a scalar."""
    key: Any = (*window, ...)
    return np.asarray(array[key])


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def fits(actual: Sequence[int], declared: Sequence[int]) -> bool:
    pairs = zip(actual, declared, strict=False)
    return len(actual) == len(declared) and all(size in (got, DYNAMIC) for got, size in pairs)


def check_range(start: int, reaches: Sequence[int], size: int) -> None:
    """Traps unless `start`, moved by any choice of the `reaches`, stays in `[0, size)`."""
    lowest = start + sum(reach for reach in reaches if reach < 0)
    highest = start + sum(reach for reach in reaches if reach > 0)
    if lowest < 0 or highest >= size:
        raise Trap(f"index {lowest if lowest < 0 else highest} is out of range for size {size}")


def checked(indices: Sequence[Any], shape: Sequence[int]) -> tuple[Any, ...]:
    """The indices, scalars or arrays, once they are known to lie within `shape`."""
    for index, size in zip(indices, shape, strict=True):
        if np.size(index):
            lowest, highest = int(np.min(index)), int(np.max(index))
            check_range(lowest, [highest - lowest], size)
    return tuple(indices)
