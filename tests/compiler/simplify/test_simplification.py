"""Random graphs, rich in constants, splats and copies, keep their values under all the passes."""

import random

import numpy as np
import pytest
from support.values import assert_close, calls

from tensmith.compiler import interpreter, mlir
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends.builder import reductions
from tensmith.compiler.frontends.builder.arithmetic import maximum, tanh, where
from tensmith.compiler.frontends.builder.broadcasting import broadcast_to
from tensmith.compiler.frontends.builder.entry import Input, entry_point
from tensmith.compiler.frontends.builder.nn import softmax
from tensmith.compiler.frontends.builder.shaping import concatenate, flatten, full, transpose
from tensmith.compiler.frontends.builder.tensor import Tensor
from tensmith.compiler.ir.passes import run_passes
from tensmith.compiler.rewriting.cse import CommonSubexpressions
from tensmith.compiler.rewriting.decompose import DecomposeSoftmax
from tensmith.compiler.simplify.canonicalize import Canonicalize
from tensmith.compiler.simplify.fold import FoldConstants
from tensmith.compiler.simplify.raising import RaiseAttention

F32 = np.dtype(np.float32)
PASSES = [
    Canonicalize(),
    FoldConstants(),
    Canonicalize(),
    CommonSubexpressions(),
    RaiseAttention(),
    DecomposeSoftmax(),
    Canonicalize(),
]


def random_graph(seed):
    rng = random.Random(seed)

    def constant(shape):
        sizes = [size if isinstance(size, int) else 1 for size in shape]
        return Tensor(np.random.default_rng(rng.randrange(3)).random(sizes, F32) - 0.5, sizes, F32)

    def step(pool):
        x = rng.choice(pool[-4:])
        axis = rng.randrange(x.rank)
        size = x.shape[axis] if isinstance(x.shape[axis], int) else 1
        twin = rng.choice([y for y in pool if y.shape == x.shape])
        splat = full(x.shape, rng.choice([0.0, 1.0, 2.0]), F32)
        y = rng.choice([twin, splat, constant([rng.choice([1, n]) for n in x.shape])])
        window = slice(rng.randrange(size), None, rng.choice([1, 2, -1]))
        choices = [
            lambda: x + y,
            lambda: y - x,
            lambda: x * y,
            lambda: maximum(x, y),
            lambda: where(y > 0.25, x, twin),
            lambda: tanh(x),
            lambda: splat,
            lambda: constant(x.shape),
            lambda: broadcast_to(y, x.shape),
            lambda: transpose(x, rng.sample(range(x.rank), x.rank)),
            lambda: flatten(x, 0, 2).reshape(x.shape),
            lambda: x.reshape(rng.sample(x.shape, x.rank)),
            lambda: x[(*[slice(None)] * axis, window)] if size > 1 else x,
            lambda: concatenate([x, rng.choice([twin, splat])], axis),
            lambda: reductions.sum(x, axis, keepdims=True),
            lambda: softmax(x, axis),
            lambda: x @ broadcast_to(constant([x.shape[-1], 3]), [x.shape[-1], 3]) * constant([3]),
            lambda: softmax(x @ transpose(twin, [0, 2, 1]), -1) @ twin,
        ]
        return rng.choice(choices)()

    def body(*pool):
        pool = list(pool)
        for _ in range(12):
            pool.append(step(pool))
        return [(f"y{n}", y) for n, y in enumerate(pool[-3:])]

    dims = (rng.choice([1, 2, "n"]), rng.choice([1, 3]), rng.choice([2, 4]))
    module = ModuleOp()
    module.body.insert(entry_point("main", [Input(name, F32, dims) for name in "ab"], body))
    return module


@pytest.mark.parametrize("seed", range(60))
def test_values_are_kept(seed):
    before = random_graph(seed)
    after = before.clone()
    run_passes(after, PASSES, [lambda module, _: mlir.verify(module)])
    name, arguments = calls(before)[0]
    assert_close(*(interpreter.run(module, name, arguments) for module in (after, before)))
