"""Holding a pass to the values that the interpreter gives before it."""

import numpy as np
from support.mlir import check, parse

from tensmith.compiler import interpreter
from tensmith.compiler.dialects import func
from tensmith.compiler.ir import DYNAMIC, types


def random_arguments(function, seed):
    """Dynamic sizes are 6, and integers are 0, 1, 2 or 3."""
    rng = np.random.default_rng(seed)

    def argument(type):
        shape = [6 if size == DYNAMIC else size for size in getattr(type, "shape", ())]
        dtype = types.dtype_of(types.element_of(type))
        if dtype.kind in "biu":
            numbers = rng.integers(4, size=shape) if shape else np.array(seed)
            return (numbers % 2 if dtype.kind == "b" else numbers).astype(dtype)
        return rng.standard_normal(shape).astype(dtype)

    return [argument(type) for type in function.function_type.inputs]


def calls(module):
    """A few calls of each public function: its name, and arguments."""
    public = [function for function in module.find(func.FunctionLike) if function.is_public]
    assert public
    return [(f.sym_name, random_arguments(f, seed)) for f in public for seed in range(4)]


def assert_close(actual, expected):
    for a, b in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b)
        else:
            tolerance = 1e-5 if a.itemsize >= 4 else 1e-2
            np.testing.assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)


def check_and_compare(text, *passes):
    """The CHECK lines hold after the passes, and the values are as before."""
    before, after = parse(text), check(text, *passes)
    for name, arguments in calls(before):
        assert_close(
            interpreter.run(after, name, arguments), interpreter.run(before, name, arguments)
        )
    return after
