"""The support vector machines of `ai.onnx.ml`, which follow libsvm."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    each,
    fold_range,
    procedure,
    repeat_while,
)
from tensmith.compiler.frontends.onnx.registry import CLASSICAL, option, rule
from tensmith.compiler.frontends.onnx.rules.classical import as_rows, labelled, transformed
from tensmith.compiler.frontends.onnx.strings import Strings
from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.errors import CompileError

_LEAST_CHANCE = 1e-7
_MOST_SWEEPS, _SETTLED = 100, 0.005


def _floats(numbers: object) -> Tensor:
    return tb.constant(np.ascontiguousarray(numbers, dtypes.float32))


def _similarities(
    x: Tensor, vectors: Sequence[float], count: int, kind: str, parameters: Sequence[float]
) -> Tensor:
    """The kernel function of each row and each support vector."""
    x, columns = as_rows(x).astype(dtypes.float32), _floats(np.reshape(vectors, (count, -1)).T)
    width = sizes.same_size(x.shape[1], columns.shape[0], "the numbers of features")
    gamma, offset, degree = parameters

    def add_square(total: Scalar, i: tb.Position, k: tb.Position) -> Scalar:
        gap = x.at(i[0], *k) - columns.at(*k, i[1])
        return total + gap * gap

    def distances() -> Tensor:
        """Taken from products, they would lose their digits far from the origin."""
        return tb.accumulate(tb.filled((x.shape[0], count), 0, x.dtype), [width], add_square)

    kernels: dict[str, Callable[[], Tensor]] = {
        "LINEAR": lambda: x @ columns,
        "POLY": lambda: (gamma * (x @ columns) + offset) ** degree,
        "RBF": lambda: tb.exp(-gamma * distances()),
        "SIGMOID": lambda: tb.tanh(gamma * (x @ columns) + offset),
    }
    return option("kernel_type", kind, kernels)()


@rule("SVMRegressor", domain=CLASSICAL)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (0, 0, 0),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    option("post_transform", post_transform, {"NONE": None})
    if n_supports:
        x = _similarities(x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = as_rows(x).astype(dtypes.float32) @ _floats(coefficients)[:, None] + rho[0]
    return tb.where(scores > 0, tb.constant(1, scores.dtype), -1) if one_class else scores


@rule("SVMClassifier", domain=CLASSICAL)
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (0, 0, 0),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Tensor | Strings, Tensor]:
    """Each pair of classes has a score, which is positive if the first of them wins."""
    count, total = len(classlabels_ints or classlabels_strings), sum(vectors_per_class)
    if not total:
        raise Unsupported("it has no support vectors; export it as a LinearClassifier")
    if len(vectors_per_class) != count or count < 2:
        raise CompileError("it needs two classes or more, and a number of vectors for each")
    pairs = list(itertools.combinations(range(count), 2))
    owners = np.repeat(range(count), vectors_per_class)
    duals, weights = np.reshape(coefficients, (count - 1, total)), np.zeros((total, len(pairs)))
    rivals = np.zeros((count, count), np.int32)
    for n, (a, b) in enumerate(pairs):
        weights[:, n] = np.select([owners == a, owners == b], [duals[b - 1], duals[a]])
        rivals[a, b], rivals[b, a] = n, len(pairs) + n
    np.fill_diagonal(rivals, 2 * len(pairs))

    def against(first: Tensor) -> Tensor:
        """`[row, a, b]`, from the share of each pair's first class. It is 0 where a is b."""
        nothing = tb.full((first.shape[0], 1), 0, first.dtype)
        return tb.take(tb.concatenate([first, 1 - first, nothing], 1), tb.constant(rivals), 1)

    similarities = _similarities(x, support_vectors, total, kernel_type, kernel_params)
    scores = similarities @ _floats(weights) + _floats(rho)
    winners = tb.argmax(tb.sum(against((scores > 0).astype(dtypes.int32)), 2), 1)
    if prob_a:
        chances = tb.sigmoid(-(scores * _floats(prob_a) + _floats(prob_b)))
        scores = _coupled(against(tb.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE)))
    elif count == 2:
        option("post_transform, for two classes,", post_transform, {"NONE": None})
        scores = tb.concatenate([-scores, scores], 1)
    labels = labelled(winners, classlabels_ints, classlabels_strings)
    return labels, transformed(scores, post_transform)


def _coupled(chances: Tensor) -> Tensor:
    """The probability of each class, from its chance against each other one.

    This is the second method of Wu, Lin and Weng (2004), which minimises `p Q p`. It stops as early
    as libsvm does, since an exact solution would differ from that in the third digit.
    """
    rows, count, _ = chances.shape
    assert isinstance(count, int)
    losses = tb.matrix_transpose(chances)
    squares = tb.sum(losses * losses, 2, keepdims=True)
    q = squares * _floats(np.eye(count)) - chances * losses

    def code(point: tuple[Scalar, ...], p: Buffer, qp: Buffer) -> None:
        [row], zero = point, tb.literal(0, chances.dtype)

        def dot_p(other: Callable[[Scalar], Scalar]) -> Scalar:
            return fold_range(0, count, zero, lambda total, b: total + other(b) * p[row, b])

        def goes_on(sweeps: Scalar) -> Scalar:
            with each(0, count) as a:
                qp[row, a] = dot_p(lambda b: q.at(row, a, b))
            pqp = dot_p(lambda b: qp[row, b])
            gap = fold_range(0, count, zero, lambda most, a: most.maximum(abs(qp[row, a] - pqp)))
            return (gap >= _SETTLED / count) & (sweeps < _MOST_SWEEPS)

        def improve(pqp: Scalar, a: Scalar) -> Scalar:
            step = (pqp - qp[row, a]) / q.at(row, a, a)
            pqp = (pqp + step * (step * q.at(row, a, a) + 2 * qp[row, a])) / (1 + step) / (1 + step)
            p[row, a] += step
            with each(0, count) as b:
                qp[row, b] = (qp[row, b] + step * q.at(row, a, b)) / (1 + step)
                p[row, b] /= 1 + step
            return pqp

        def sweep(sweeps: Scalar) -> Scalar:
            fold_range(0, count, dot_p(lambda b: qp[row, b]), improve)
            return sweeps + 1

        repeat_while(tb.scalar(0), goes_on, sweep)

    even = tb.filled((rows, count), 1 / count, chances.dtype)
    probabilities = procedure([rows], [even, tb.empty(even.shape, even.dtype)], code)[0]
    return tb.where(tb.isnan(squares[:, :, 0]), np.nan, probabilities)
