"""The backward ops of core ATen, which a model holds if it differentiates inside `forward`."""

from dataclasses import replace
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Slide, Tensor
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.frontends.torch.rules.windows import bins_of, window_of


def _spread(gradient: Tensor, weight: Tensor, window: tb.Window, groups: int, x: Tensor) -> Tensor:
    """The adjoint of convolving `x`, whose last elements no window may have reached."""

    def cut(slide: Slide, count: Any, length: Any) -> Slide:
        return replace(slide, high=(count - 1) * slide.stride + slide.span - slide.low - length)

    window = list(map(cut, window, gradient.shape[2:], x.shape[2:]))
    return tb.conv_transpose(gradient, weight, window, groups)


def _weight_gradient(x: Tensor, gradient: Tensor, window: tb.Window, groups: int) -> Tensor:
    taps, places = ([(kind, n) for n in range(len(window))] for kind in ("tap", "place"))
    patches, gradient = (
        tb.unflatten(y, 1, (groups, -1)) for y in (tb.patches(x, window), gradient)
    )
    operands = [(patches, [*"ngc", *taps, *places]), (gradient, [*"ngm", *places])]
    return tb.flatten(tb.contract(operands, [*"gmc", *taps]), 0, 2)


@rule("convolution_backward")
def convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> list[Tensor]:
    _, strides, padding, dilations, transposed, _, groups, _ = rest
    window = window_of(x.rank - 2, weight.shape[2:], strides, padding, dilations)
    of_bias = tb.sum(gradient, [0, *range(2, x.rank)])
    if not transposed:
        of_input = _spread(gradient, weight, window, groups, x)
        return [of_input, _weight_gradient(x, gradient, window, groups), of_bias]
    ends = [(n - 1) * s.stride + s.span - s.low for n, s in zip(x.shape[2:], window, strict=True)]
    window = [
        replace(s, high=e - n) for s, e, n in zip(window, ends, gradient.shape[2:], strict=True)
    ]
    of_input = tb.conv(gradient, weight, window, groups)
    return [of_input, _weight_gradient(gradient, x, window, groups), of_bias]


@rule("avg_pool2d_backward")
def average_pool_backward(gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    *geometry, ceil_mode, count_padding, divisor = rest
    window = window_of(2, *geometry)
    ones = tb.full(x.shape[-2:], 1, gradient.dtype)
    counts = tb.sum_pool(ones, tb.ceiled(ones, window) if ceil_mode else window)
    share = tb.average_pool(ones, window, ceil_mode, count_padding).widened() / counts
    shares = gradient.widened() / divisor if divisor else gradient.widened() * share
    taps = tb.full((1, 1, *(slide.size for slide in window)), 1, shares.dtype)
    images = shares.reshape((-1, 1, *shares.shape[-2:]))
    return _spread(images, taps, window, 1, ones[None, None]).reshape(x.shape)


@rule("_adaptive_avg_pool2d_backward")
def adaptive_average_pool_backward(gradient: Tensor, x: Tensor) -> Tensor:
    bins = [b.astype(x.dtype) for b in map(bins_of, x.shape[-2:], gradient.shape[-2:])]
    return tb.einsum("...ij,ih,jw->...hw", gradient, *(b / tb.sum(b, 1, True) for b in bins))
