"""Matrix products, convolution, pooling and normalisation."""

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Slide, Tensor, per_channel, sqrt
from tensmith.compiler.frontends.onnx.registry import Node, numpy_dtype, option, rule
from tensmith.compiler.frontends.onnx.rules.shapes import shape_from
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

_PAD_MODES = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True}


def window_for(
    lengths: Sequence[Index],
    kernel_shape: Sequence[Index],
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> list[Slide]:
    """The window that the attributes of a convolution or a pooling describe."""
    rank = len(lengths)
    pads = pads if pads and auto_pad != "VALID" else [0] * (2 * rank)
    lists = kernel_shape, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
    if any(len(entries) != rank for entries in lists):
        raise CompileError(f"the kernel, strides, dilations and pads must each cover {rank} axes")
    window = list(map(Slide, *lists))
    extra_first = option("auto_pad", auto_pad, _PAD_MODES)
    if extra_first is None:
        return window
    return [slide.same(n, extra_first) for slide, n in zip(window, lengths, strict=True)]


def conv_window(
    x: Tensor, weight: Tensor, *, kernel_shape: object = (), **rest: Any
) -> list[Slide]:
    """The weight's own shape says what `kernel_shape` does."""
    return window_for(x.shape[2:], weight.shape[2:], **rest)


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + per_channel(bias, y)


@rule("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@rule("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = _scaled(
        tb.contract([(a, "km" if transA else "mk"), (b, "nk" if transB else "kn")], "mn"), alpha
    )
    return y if c is None or beta == 0 else y + _scaled(c, beta)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if not x.is_float and not factor.is_integer():
        raise CompileError(f"integers cannot be scaled by {factor}")
    return x if factor == 1 else x * factor


@rule("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return tb.einsum(equation, *operands)


@rule("Conv")
def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **rest: Any
) -> Tensor:
    return with_bias(tb.conv(x, weight, conv_window(x, weight, **rest), group), bias)


@rule("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **rest: Any,
) -> Tensor:
    same = option("auto_pad", auto_pad, _PAD_MODES) is not None
    window = conv_window(x, weight, **rest)
    for axis, slide in enumerate(window):
        length, extra = x.shape[2 + axis], output_padding[axis] if output_padding else 0
        low, high = slide.low, slide.high
        if output_shape or same:
            wanted = output_shape[axis - len(window)] if output_shape else length * slide.stride
            cut = (length - 1) * slide.stride + slide.span + extra - wanted
            low = expr.maximum(cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2, 0)
            high = cut - low
        window[axis] = Slide(slide.size, slide.stride, slide.dilation, low, high - extra)
    return with_bias(tb.conv_transpose(x, weight, window, group), bias)


@rule("MaxPool")
def max_pool(
    x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, node: Node, **rest: Any
) -> tuple[Tensor, ...]:
    window: tb.Window = window_for(x.shape[2:], **rest)
    window = tb.ceiled(x, window) if ceil_mode else window
    y = tb.max_pool(x, window)
    if not node.wants(1):
        return (y,)
    positions, lengths = tb.max_pool_positions(x, window, y), x.shape[2:]
    if storage_order:
        row_major, positions = positions, tb.from_known(0)
        for axis, length in enumerate(lengths):
            coordinate = row_major // expr.product(lengths[axis + 1 :]) % length
            positions += coordinate * expr.product(lengths[:axis])
    planes = tb.regroup(tb.arange(x.shape[0] * x.shape[1]), (*x.shape[:2], *[1] * len(lengths)))
    return y, positions + planes * expr.product(lengths)


@rule("AveragePool")
def average_pool(
    x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **rest: Any
) -> Tensor:
    return tb.average_pool(
        x, window_for(x.shape[2:], **rest), bool(ceil_mode), bool(count_include_pad)
    )


@rule("LpPool")
def lp_pool(x: Tensor, *, p: int = 2, ceil_mode: int = 0, **rest: Any) -> Tensor:
    window = window_for(x.shape[2:], **rest)
    total = tb.sum_pool(abs(x.widened()) ** p, tb.ceiled(x, window) if ceil_mode else window)
    return (total ** (1 / p)).astype(x.dtype)


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return tb.mean(x, range(2, x.rank), keepdims=True)


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return tb.max(x, range(2, x.rank), keepdims=True)


@rule("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return (tb.sum(abs(x.widened()) ** p, range(2, x.rank), keepdims=True) ** (1 / p)).astype(
        x.dtype
    )


@rule("MaxUnpool")
def max_unpool(x: Tensor, indices: Tensor, shape: Tensor | None = None, **rest: Any) -> Tensor:
    window = window_for(x.shape[2:], **rest)
    lengths = [
        (n - 1) * s.stride + s.span - s.low - s.high
        for n, s in zip(x.shape[2:], window, strict=True)
    ]
    natural = (*x.shape[:2], *lengths)
    zeros = tb.full((expr.product(natural),), 0, x.dtype)
    y = tb.regroup(tb.scatter_along_axis(zeros, tb.flatten(indices), tb.flatten(x), 0), natural)
    if shape is None:
        return y
    return tb.pad(y, [(0, new - old) for new, old in zip(shape_from(shape), natural, strict=True)])


@rule("Col2Im")
def col2im(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **rest: Any) -> Tensor:
    lengths, block = shape_from(image_shape), shape_from(block_shape)
    window, rank = window_for(lengths, block, **rest), len(lengths)
    counts = list(map(Slide.count, window, lengths))
    parts = tb.unflatten(tb.unflatten(columns, 2, counts), 1, (-1, *block))

    def target(i: Any) -> list[Any]:
        moves = zip(window, i[2 : 2 + rank], i[2 + rank :], strict=True)
        return [*i[:2], *(n * s.stride + k * s.dilation - tb.scalar(s.low) for s, k, n in moves)]

    image = tb.full((*parts.shape[:2], *lengths), 0, columns.dtype)
    return tb.scatter(image, parts, target, lambda a, b: a + b, independent=2, skip_outside=True)


@rule("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    wide, running = x.widened(), ()
    if training_mode:
        others = [axis for axis in range(x.rank) if axis != 1]
        own_mean = tb.mean(wide, others)
        own_variance = tb.mean((wide - per_channel(own_mean, x)) ** 2, others)
        running = tuple(
            old * momentum + new.astype(old.dtype) * (1 - momentum)
            for old, new in ((mean, own_mean), (variance, own_variance))
        )
        mean, variance = own_mean, own_variance
    scale, bias, mean, variance = (v.astype(wide.dtype) for v in (scale, bias, mean, variance))
    factor = scale / sqrt(variance + epsilon)
    if spatial and x.rank > 1:
        mean, factor, bias = (per_channel(v, x) for v in (mean, factor, bias))
    return ((wide - mean) * factor + bias).astype(x.dtype), *running


@rule("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    y = tb.standardize(x.widened(), range(2, x.rank), epsilon)[0]
    return with_bias(y * per_channel(scale.widened(), x), bias.widened()).astype(x.dtype)


@rule("GroupNormalization")
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    groups = tb.unflatten(x, 1, (num_groups, -1))
    y = tb.regroup(tb.standardize(groups, range(2, groups.rank), epsilon)[0], x.shape)
    if scale.size == num_groups:  # as opset 18 has it
        scale, bias = (tb.repeat(v, groups.shape[2], 0) for v in (scale, bias))
    return with_bias(y * per_channel(scale, x), bias)


@rule("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, inverse = tb.standardize(x, range(x.axis(axis), x.rank), epsilon)
    y = y.astype(scale.dtype) * scale
    stash = numpy_dtype(stash_type)
    return y if bias is None else y + bias, mean.astype(stash), inverse.astype(stash)


@rule("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return tb.rms_normalize(x, range(x.axis(axis), x.rank), epsilon).astype(scale.dtype) * scale


@rule("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    total = tb.sum(abs(x.widened()) ** p, axis, keepdims=True)
    norm = sqrt(total) if option("p", p, {1: False, 2: True}) else total
    return tb.where(tb.equal(norm, 0), 0, x.widened() / norm).astype(x.dtype)


@rule("LRN")
def lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    window = [Slide(size, low=(size - 1) // 2, high=size // 2), *[Slide(1)] * (x.rank - 2)]
    wide = x.widened()
    return (wide / (bias + alpha / size * tb.sum_pool(wide * wide, window)) ** beta).astype(x.dtype)
