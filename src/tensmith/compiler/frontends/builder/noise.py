"""Random numbers. Each is a hash of its position and of a counter, which is the model's state."""

import math
from collections.abc import Sequence

import numpy as np

from tensmith.compiler.dialects import func, util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.graph import current, emit
from tensmith.compiler.ir import DenseElements, Index, expr, types
from tensmith.formats.manifest import RANDOM_NAME, RANDOM_VARIABLE

_TYPE = types.tensor_type((), types.i64)
_WORD = np.dtype(np.uint64)
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def module_of(*members: func.FuncOp | util.GlobalOp) -> ModuleOp:
    """A module of these, and of the counter if a function draws any numbers."""
    module = ModuleOp()
    loads = (op for member in members for op in member.find(util.GlobalLoadOp))
    if any(op.symbol.name == RANDOM_VARIABLE for op in loads):
        start = DenseElements(np.zeros((), np.int64), _TYPE)
        counter = module.body.insert(util.GlobalOp(RANDOM_VARIABLE, _TYPE, start, mutable=True))
        counter.state_name = RANDOM_NAME
    for op in members:
        module.body.insert(op)
    return module


def set_counter(value: Tensor) -> None:
    current().builder.insert(util.GlobalStoreOp(value.value, RANDOM_VARIABLE))


def _mixed(x: Tensor) -> Tensor:
    """SplitMix64's output function."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ tb.shift_right(x, shift)) * tb.constant(factor, _WORD)
    return x ^ tb.shift_right(x, 31)


def words(shape: Sequence[Index], seed: int = 0) -> Tensor:
    """Fresh numbers of 64 bits."""
    counter = Tensor(emit(util.GlobalLoadOp(RANDOM_VARIABLE, _TYPE)), (), dtypes.int64) + 1
    set_counter(counter)
    step = tb.constant(_GOLDEN_RATIO, _WORD)
    key = _mixed(counter.astype(_WORD) * step + seed)
    return _mixed(key + tb.arange(expr.product(shape)).astype(_WORD) * step).reshape(shape)


def uniform(shape: Sequence[Index], dtype: DType, seed: int = 0) -> Tensor:
    """In [0, 1), with as many bits as the type holds exactly."""
    bits = 8 if dtype == dtypes.bfloat16 else np.finfo(dtype).nmant + 1
    whole = tb.shift_right(words(shape, seed), 64 - bits)
    whole = whole.astype(dtypes.int64 if dtype == dtypes.float64 else dtypes.int32)
    return (whole.astype(dtypes.widened(dtype)) * 2.0**-bits).astype(dtype)


def normal(shape: Sequence[Index], dtype: DType, seed: int = 0) -> Tensor:
    """Box and Muller's transform."""
    radius, turn = (uniform(shape, dtypes.widened(dtype), seed) for _ in range(2))
    return (tb.sqrt(-2 * tb.log(1 - radius)) * tb.cos(2 * math.pi * turn)).astype(dtype)


def bernoulli(probability: Tensor, seed: int = 0) -> Tensor:
    wide = probability.widened()
    return uniform(wide.shape, wide.dtype, seed) < wide


def categorical(logits: Tensor, count: Index, seed: int = 0, repeats: bool = True) -> Tensor:
    """Positions along the last axis, as the winners once Gumbel noise is added."""
    logits = tb.expand_dims(logits.widened(), -2) if repeats else logits.widened()
    shape = tb.replaced(logits.shape, logits.rank - 2, count) if repeats else logits.shape
    drawn = tb.maximum(uniform(shape, logits.dtype, seed), float(np.finfo(logits.dtype).tiny))
    scores = logits - tb.log(-tb.log(drawn))
    return tb.argmax(scores, -1) if repeats else tb.argsort(scores, -1, True, count)
