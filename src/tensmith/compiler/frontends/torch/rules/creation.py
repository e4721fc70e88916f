"""New tensors, copies and conversions."""

import math
from collections.abc import Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, bits, dtypes, sizes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.torch.promotion import cast
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.ir import Expr, Index, expr
from tensmith.errors import CompileError


@rule("clone", "alias", "detach", "contiguous", "lift_fresh", "lift_fresh_copy", "_to_copy", "to")
@rule("type_as", "resolve_conj", "resolve_neg", "prims.convert_element_type")
def converted(x: Tensor, *_: object, **__: object) -> Tensor:
    """The importer gives every result its type."""
    return x


@rule("copy")
def copy(destination: Tensor, source: Operand, *_: object) -> Tensor:
    return tb.broadcast_to(cast(source, destination.dtype), destination.shape)


@rule("view.dtype")
def reinterpret(x: Tensor, _: object, *, dtype: DType) -> Tensor:
    """The last axis grows or shrinks to hold the same bytes."""
    if x.dtype.itemsize == dtype.itemsize or dtypes.bool_ in (x.dtype, dtype):
        return tb.bitcast(x, dtype)
    if x.dtype.itemsize > dtype.itemsize:
        return tb.flatten(bits.reinterpret(x, dtype), -2)
    return bits.reinterpret(tb.unflatten(x, -1, (-1, dtype.itemsize // x.dtype.itemsize)), dtype)


@rule("full.default")
def full(shape: Sequence[Index], value: Operand, *, dtype: DType) -> Tensor:
    return tb.broadcast_to(cast(value, dtype), [sizes.as_size(n, "a size") for n in shape])


@rule("zeros.default", "empty.memory_format", "empty_strided", "empty_permuted")
def zeros(shape: Sequence[Index], *_: object, dtype: DType) -> Tensor:
    return full(shape, 0, dtype=dtype)


@rule("ones.default")
def ones(shape: Sequence[Index], *, dtype: DType) -> Tensor:
    return full(shape, 1, dtype=dtype)


rule("scalar_tensor")(lambda value, *, dtype: cast(value, dtype))
rule("full_like", "fill")(lambda x, value, *, dtype: full(x.shape, value, dtype=dtype))
rule("zeros_like", "empty_like", "zero")(lambda x, *, dtype: zeros(x.shape, dtype=dtype))
rule("ones_like")(lambda x, *, dtype: ones(x.shape, dtype=dtype))
rule("new_full")(lambda _, shape, value, *, dtype: full(shape, value, dtype=dtype))
rule("new_zeros", "new_empty")(lambda _, shape, *, dtype: zeros(shape, dtype=dtype))
rule("new_ones")(lambda _, shape, *, dtype: ones(shape, dtype=dtype))


@rule("arange")
def arange(*bounds: Any, dtype: DType) -> Tensor:
    if len(bounds) == 1:
        bounds = (0, *bounds)
    start, end, step = bounds if len(bounds) == 3 else (*bounds, 1)
    if all(isinstance(n, int | Expr) for n in (start, end, step)):
        backward = sizes.is_less(step, 0)
        span = sizes.choose(backward, start - end, end - start)
        count = expr.ceildiv(span, sizes.maximum(step, -step))
        steps = tb.arange(sizes.as_size(count, "the length of a range"))
        return steps if (start, step) == (0, 1) else steps * step + start
    if all(isinstance(n, int | float) for n in (start, end, step)):
        whole = [int(n) if dtype == dtypes.int64 else n for n in (start, end, step)]
        count = math.ceil((whole[1] - whole[0]) / whole[2])
    else:
        first, last, stride = (cast(n, dtypes.float64) for n in (start, end, step))
        count = sizes.as_size(tb.ceil((last - first) / stride).integer(), "the length of a range")
    wide = dtypes.float64 if dtypes.is_float(dtype) else dtypes.int64
    return tb.arange(count, wide) * cast(step, wide) + cast(start, wide)


@rule("prims.iota")
def iota(length: Index, *, start: Index, step: Index, **_: object) -> Tensor:
    return tb.arange(length) * step + start


@rule("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: Tensor, probability: float, training: bool | None) -> Tensor:
    if probability > 0 and training is not False:
        raise CompileError("dropout is random in training mode; call .eval() on the model first")
    return x


@rule("native_dropout")
def native_dropout(x: Tensor, probability: float, training: bool | None) -> list[Tensor]:
    return [dropout(x, probability, training), tb.full(x.shape, True, dtypes.bool_)]
