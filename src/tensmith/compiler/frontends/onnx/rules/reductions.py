"""Reductions, running totals and selection."""

from collections.abc import Callable

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, log, sizes, sqrt
from tensmith.compiler.frontends.onnx.registry import Integers, Node, integers, rule
from tensmith.compiler.frontends.onnx.rules.axes import around, checked_axes, marked, without
from tensmith.compiler.ir import expr

Reduction = Callable[[Tensor, list[int], bool], Tensor]


def _in_floats(formula: Reduction) -> Reduction:
    def reduction(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
        real = x.widened() if x.is_float else x.astype(dtypes.float64)
        return formula(real, axes, keepdims).astype(x.dtype)

    return reduction


def _mean(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    """That of no elements is 0, as in ONNX Runtime. A sum of integers may outgrow their type."""
    wide = x.widened() if x.is_float or x.dtype.itemsize == 8 else x.astype(dtypes.int64)
    count = sizes.maximum(expr.product(x.shape[axis] for axis in set(axes)), 1)
    return (tb.sum(wide, axes, keepdims) / count).astype(x.dtype)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": tb.sum,
    "ReduceProd": tb.prod,
    "ReduceMax": tb.max,
    "ReduceMin": tb.min,
    "ReduceMean": _mean,
    "ReduceL1": lambda x, *where: tb.sum(abs(x), *where),
    "ReduceSumSquare": lambda x, *where: tb.sum(x.widened() ** 2, *where).astype(x.dtype),
    "ReduceL2": _in_floats(lambda x, *where: sqrt(tb.sum(x * x, *where))),
    "ReduceLogSum": _in_floats(lambda x, *where: log(tb.sum(x, *where))),
    "ReduceLogSumExp": _in_floats(tb.logsumexp),
}


def _reduce_rule(reduction: Reduction) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor, axes: Integers = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        listed = checked_axes(
            axes if integers(axes) or noop_with_empty_axes else range(x.rank), x.rank
        )
        constant = [axis for axis in listed if isinstance(axis, int)]
        if len(constant) == len(listed):
            return reduction(x, constant, bool(keepdims))
        # Each axis becomes a kept one and a reduced one, of which either has size 1.
        marks = marked(listed, x.rank)
        kept = [sizes.choose(mark, 1, size) for mark, size in zip(marks, x.shape, strict=True)]
        gone = [sizes.choose(mark, size, 1) for mark, size in zip(marks, x.shape, strict=True)]
        paired = tb.regroup(x, [size for pair in zip(kept, gone, strict=True) for size in pair])
        result = reduction(paired, list(range(1, paired.rank, 2)), False)
        return result if keepdims else tb.regroup(result, without(kept, marks, len(listed)))

    return reduce


for _op, _reduction in _REDUCTIONS.items():
    rule(_op)(_reduce_rule(_reduction))


@rule("ArgMax")
def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return tb.argmax(x, axis, bool(keepdims), bool(select_last_index))


@rule("ArgMin")
def arg_min(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return tb.argmin(x, axis, bool(keepdims), bool(select_last_index))


def _cumulative_rule(
    combine: Callable[[Scalar, Scalar], Scalar], identity: int
) -> Callable[..., Tensor]:
    def cumulative(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        rows = tb.regroup(x, around(x, axis))
        totals = tb.cumulative(rows, 1, combine, identity, bool(exclusive), bool(reverse))
        return tb.regroup(totals, x.shape)

    return cumulative


rule("CumSum")(_cumulative_rule(Scalar.__add__, 0))
rule("CumProd")(_cumulative_rule(Scalar.__mul__, 1))


@rule("TopK")
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return tb.top_k(x, k if isinstance(k, int) else k.integer(), axis, bool(largest))


def _along_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    """Before opset 13, these ops work on all axes from `axis` on, as one."""

    def apply(x: Tensor, *, axis: int | None = None, node: Node) -> Tensor:
        if node.opset >= 13:
            return function(x, -1 if axis is None else axis)
        rows = tb.flatten(x, x.axis(1 if axis is None else axis))
        return tb.regroup(function(rows, -1), x.shape)

    return apply


def _hardmax(x: Tensor, axis: int) -> Tensor:
    if x.size == 0:
        return x
    on, off = (tb.constant(number, x.dtype) for number in (1, 0))
    return tb.one_hot(tb.argmax(x, axis), x.shape[axis], on, off, axis)


rule("Softmax")(_along_axis(tb.softmax))
rule("LogSoftmax")(_along_axis(tb.log_softmax))
rule("Hardmax")(_along_axis(_hardmax))
