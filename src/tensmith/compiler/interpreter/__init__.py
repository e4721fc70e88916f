"""What the IR means, said in NumPy. It folds constants, and is the reference in tests.

Sums and products are taken in any order. What was never written reads as NaN or as a junk
integer, so that a program which depends on it gives itself away.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tensmith.compiler.dialects import func
from tensmith.compiler.interpreter import buffers, control, elements, structured, tensors, vectors
from tensmith.compiler.interpreter.machine import Array, Buffer, Machine, fits
from tensmith.compiler.ir import MemRefType, Operation, ShapedType, Type, types
from tensmith.errors import InputError

__all__ = ["evaluate", "run"]

_MEANINGS = (
    elements.MEANINGS
    | tensors.MEANINGS
    | buffers.MEANINGS
    | structured.MEANINGS
    | control.MEANINGS
    | vectors.MEANINGS
)


def run(module: Operation, name: str, arguments: Sequence[ArrayLike]) -> list[Array]:
    """Calls a function. A memref argument is the caller's array itself, read-only if that is."""
    machine = Machine(_MEANINGS, module)
    function = machine.symbols.get(name)
    if not isinstance(function, func.FunctionLike):
        raise InputError(f"there is no function named {name}")
    expected = function.function_type.inputs
    if len(arguments) != len(expected):
        raise InputError(f"{name} takes {len(expected)} arguments, not {len(arguments)}")
    with np.errstate(all="ignore"):
        control.initialize(machine, module)
        results = control.call(machine, function, list(map(_argument, arguments, expected)))
    return [result.array if isinstance(result, Buffer) else result for result in results]


def evaluate(op: Operation, known: Sequence[Array]) -> list[Array]:
    """The results of one op, given its operands and then the values that it captures."""
    machine = Machine(_MEANINGS)
    machine.values.update(zip([*op.operands, *op.captures()], known, strict=True))
    with np.errstate(all="ignore"):
        machine.execute(op)
    return machine.all(op.results)


def _argument(given: ArrayLike, type: Type) -> Array | Buffer:
    array, dtype = np.asarray(given), types.dtype_of(types.element_of(type))
    if array.dtype.kind == "u" and array.itemsize == dtype.itemsize:
        array = array.view(dtype)
    if not isinstance(type, ShapedType):
        array = array.astype(dtype)
    if array.dtype != dtype or not fits(array.shape, getattr(type, "shape", ())):
        raise InputError(f"expected {type}, but got {array.dtype} of shape {array.shape}")
    return Buffer.around(array) if isinstance(type, MemRefType) else array
