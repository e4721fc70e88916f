"""Ops along whole axes: reductions, scans, sorting and normalisation."""

from collections.abc import Callable

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Slide, Tensor
from tensmith.compiler.frontends.rule_tables import Rule
from tensmith.compiler.frontends.tflite.registry import axis_from, fixed, moves, raw, rule


def _over_axes(reduce: Callable[[Tensor, list[int], bool], Tensor]) -> Rule:
    def reduction(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
        return reduce(x, fixed(axes, "the axes") if x.rank else [], keep_dims)

    return reduction


rule("MEAN")(_over_axes(tb.mean))
rule("SUM")(_over_axes(tb.sum))
rule("REDUCE_PROD")(_over_axes(tb.prod))
moves("REDUCE_MAX", "REDUCE_ANY")(_over_axes(tb.max))
moves("REDUCE_MIN", "REDUCE_ALL")(_over_axes(tb.min))
raw("ARG_MAX")(lambda x, axis: tb.argmax(x, axis_from(axis)))
raw("ARG_MIN")(lambda x, axis: tb.argmin(x, axis_from(axis)))
raw("TOPK_V2")(lambda x, k: tb.top_k(x, k.integer(), -1))
rule("LOG_SOFTMAX")(lambda x: tb.log_softmax(x, -1))


@rule("CUMSUM")
def cumsum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return tb.cumsum(x, axis_from(axis), exclusive, reverse)


@rule("SOFTMAX")
def softmax(x: Tensor, *, beta: float) -> Tensor:
    return tb.softmax(x if beta == 1 else x * beta, -1)


@rule("L2_NORMALIZATION")
def l2_normalization(x: Tensor) -> Tensor:
    return x / tb.maximum(tb.sqrt(tb.sum(x * x, -1, keepdims=True)), 1e-6)


@rule("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    energy = tb.sum_pool(x * x, [Slide(2 * radius + 1, low=radius, high=radius)])
    return x * (bias + alpha * energy) ** -beta
