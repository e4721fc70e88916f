"""The linear models and the preprocessing of `ai.onnx.ml`, as scikit-learn pipelines have them."""

import math
from collections.abc import Callable, Sequence

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.onnx.registry import CLASSICAL, option, rule
from tensmith.compiler.frontends.onnx.strings import Strings, mapped, strings
from tensmith.errors import CompileError

_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: tb.softmax(scores, 1),
    "LOGISTIC": tb.sigmoid,
}


def as_rows(x: Tensor) -> Tensor:
    """A matrix of floats with a row for each sample. A vector is one sample."""
    x = x.widened() if x.is_float else x.astype(dtypes.float32)
    return x[None] if x.rank == 1 else x


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    return option("post_transform", post_transform, _TRANSFORMS)(scores)


def labelled(classes: Tensor, labels: Sequence[int], texts: Sequence[str]) -> Tensor | Strings:
    names = strings(texts) if texts else tb.constant(labels, dtypes.int64)
    return mapped(names, lambda listed: tb.take(listed, classes, 0))


def _affine(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float]) -> Tensor:
    x = as_rows(x)
    weight = tb.constant(coefficients, x.dtype).reshape((len(intercepts), -1))
    return tb.linear(x, weight, tb.constant(intercepts, x.dtype))


@rule("LinearRegressor", domain=CLASSICAL)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    scores = _affine(x, coefficients, intercepts or [0] * targets)
    return transformed(scores, post_transform).astype(dtypes.float32)


@rule("LinearClassifier", domain=CLASSICAL)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor | Strings, Tensor]:
    if len(intercepts) != len(classlabels_ints or classlabels_strings):
        raise CompileError("it must have coefficients and an intercept for each class")
    scores = _affine(x, coefficients, intercepts)
    labels = labelled(tb.argmax(scores, 1), classlabels_ints, classlabels_strings)
    return labels, transformed(scores, post_transform).astype(dtypes.float32)


@rule("Scaler", domain=CLASSICAL)
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = x if x.dtype == dtypes.float64 else x.astype(dtypes.float32)
    return ((x - tb.constant(offset, x.dtype)) * tb.constant(scale, x.dtype)).astype(dtypes.float32)


@rule("Normalizer", domain=CLASSICAL)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    norms: dict[str, Callable[[Tensor], Tensor]] = {
        "MAX": lambda x: tb.max(x, -1, keepdims=True),
        "L1": lambda x: tb.sum(abs(x), -1, keepdims=True),
        "L2": lambda x: tb.sqrt(tb.sum(x * x, -1, keepdims=True)),
    }
    size = option("norm", norm, norms)(x := x.astype(dtypes.float32))
    return tb.where(tb.equal(size, 0), x, x / size)


@rule("Binarizer", domain=CLASSICAL)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (x > (threshold if x.is_float else math.floor(threshold))).astype(x.dtype)


@rule("Imputer", domain=CLASSICAL)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    replaced = replaced_value_float if x.is_float else replaced_value_int64
    is_missing = tb.isnan(x) if math.isnan(replaced) else tb.equal(x, replaced)
    return tb.where(
        is_missing, tb.constant(imputed_value_floats or imputed_value_int64s, x.dtype), x
    )


@rule("ArrayFeatureExtractor", domain=CLASSICAL)
def extract_features(x: Tensor, indices: Tensor) -> Tensor:
    return tb.take(x[None] if x.rank == 1 else x, tb.flatten(indices), -1)
