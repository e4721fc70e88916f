"""Normalisation layers."""

from collections.abc import Sequence

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Slide, Tensor, per_channel, sqrt
from tensmith.compiler.frontends.onnx.registry import numpy_dtype, option, rule
from tensmith.compiler.frontends.onnx.rules.windows import with_bias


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
    wide = x.widened()
    running: tuple[Tensor, ...] = ()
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


@rule("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Tensor,
    *,
    axes: Sequence[int] = (0, 2, 3),
    epsilon: float = 1e-9,
    across_channels: int = 0,
    normalize_variance: int = 1,
) -> Tensor:
    """Older opsets define it by `E[x²] - E[x]²`, which cancels. The flags ended with opset 9."""
    listed = range(x.rank) if across_channels or not axes else axes
    y = x.widened() - tb.mean(x.widened(), listed, keepdims=True)
    if normalize_variance:
        y /= sqrt(tb.mean(y * y, listed, keepdims=True)) + epsilon
    return y.astype(x.dtype)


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
