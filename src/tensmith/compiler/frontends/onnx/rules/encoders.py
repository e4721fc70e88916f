"""The ops of `ai.onnx.ml` that turn categories and dictionaries into numbers, and back."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.lookups import look_up
from tensmith.compiler.frontends.onnx.registry import CLASSICAL, Node, rule
from tensmith.compiler.frontends.onnx.strings import Maps, Strings, mapped, strings
from tensmith.errors import CompileError

Column: TypeAlias = Tensor | Strings


def _elements(x: Column) -> NDArray[Any]:
    array = (x.codes if isinstance(x, Strings) else x).constant
    assert array is not None  # It comes from an attribute.
    return array.ravel()


def _kind(x: Column) -> str:
    return "strings" if isinstance(x, Strings) else "floats" if x.is_float else "integers"


def _translated(x: Column, keys: Column, values: Column, default: Column) -> Column:
    """Where a key is listed twice, the first holds."""
    if _kind(x) != _kind(keys) or _kind(values) != _kind(default):
        raise CompileError(
            f"it maps {_kind(keys)} to {_kind(values)}, but gets {_kind(x)}, "
            f"and has {_kind(default)} for its default"
        )
    old, new = _elements(keys), _elements(values)
    if old.size != new.size:
        raise CompileError(f"it has {old.size} keys, but {new.size} values")
    if isinstance(x, Strings):
        assert isinstance(keys, Strings)
        x = x.compared_with(keys)
    y = look_up(x, old, new, _elements(default).item())
    if isinstance(values, Strings) and isinstance(default, Strings):
        return Strings(y, values.texts | default.texts)
    return y


def _column(items: Any, kind: str) -> Column:
    """`kind` is how the name of the attribute ends."""
    if kind == "tensor":
        column: Column = items
        return column
    numbers = {"int64": dtypes.int64, "float": dtypes.float32}
    return strings(items) if kind == "string" else tb.constant(items, numbers[kind])


def _listed(attributes: Mapping[str, Any], role: str) -> Column:
    given = [name for name in attributes if name.startswith(f"{role}_")]
    if len(given) != 1:
        raise CompileError(f"it needs one list of {role}, but has {len(given)}")
    return _column(attributes[given[0]], given[0].partition("_")[2].removesuffix("s"))


def _default(attributes: Mapping[str, Any], values: Column) -> Column:
    usual = {"strings": ("string", "_Unused"), "integers": ("int64", -1), "floats": ("float", -0.0)}
    kind, value = usual[_kind(values)]
    if "default_tensor" in attributes:
        kind = "tensor"
    return _column(attributes.get(f"default_{kind}", value), kind)


@rule("LabelEncoder", domain=CLASSICAL)
def label_encoder(x: Column, *, node: Node, **attributes: Any) -> Column:
    if classes := attributes.get("classes_strings"):  # as in the op's first version
        return category_mapper(
            x, cats_strings=classes, cats_int64s=range(len(classes)), **attributes
        )
    keys, values = _listed(attributes, "keys"), _listed(attributes, "values")
    if node.opset < 4 and _kind(keys) == "floats":  # where ONNX Runtime matches no NaN
        kept = ~np.isnan(_elements(keys))
        keys, values = (
            mapped(y, lambda z: tb.constant(_elements(z)[kept])) for y in (keys, values)
        )
    return _translated(x, keys, values, _default(attributes, values))


@rule("CategoryMapper", domain=CLASSICAL)
def category_mapper(
    x: Column, *, cats_strings: Sequence[str], cats_int64s: Sequence[int], **defaults: Any
) -> Column:
    texts, numbers = strings(cats_strings[::-1]), tb.constant(cats_int64s[::-1], dtypes.int64)
    keys, values = (texts, numbers) if isinstance(x, Strings) else (numbers, texts)
    return _translated(x, keys, values, _default(defaults, values))


@rule("OneHotEncoder", domain=CLASSICAL)
def one_hot_encoder(x: Column, *, zeros: int = 1, **attributes: Any) -> Tensor:
    categories = mapped(_listed(attributes, "cats"), lambda z: tb.constant(_elements(z)[::-1]))
    count = _elements(categories).size
    places = _translated(
        x.astype(dtypes.int64) if isinstance(x, Tensor) else x,
        categories,
        tb.constant(np.arange(count)[::-1], dtypes.int32),
        tb.constant(-1),
    )
    assert isinstance(places, Tensor)
    if not zeros:
        are_known = sizes.is_less(-1, tb.min(places).integer())
        sizes.require(are_known, "a category is unknown, and the encoder allows none that is")
    return tb.equal(places[..., None], tb.arange(count, dtypes.int32)).astype(dtypes.float32)


@rule("DictVectorizer", domain=CLASSICAL)
def dict_vectorizer(
    x: Maps, *, string_vocabulary: Sequence[str] = (), int64_vocabulary: Sequence[int] = ()
) -> Tensor:
    columns = {key: n for n, key in enumerate(x.keys)}
    wanted = [columns[key] for key in string_vocabulary or int64_vocabulary]
    return _picked(x.values, wanted)


@rule("ZipMap", domain=CLASSICAL)
def zip_map(
    x: Tensor, *, classlabels_strings: Sequence[str] = (), classlabels_int64s: Sequence[int] = ()
) -> Maps:
    """As in ONNX Runtime, the keys come in order."""
    labels: Sequence[Any] = classlabels_strings or classlabels_int64s
    rows = x[None] if x.rank == 1 else x
    [_, width] = rows.shape
    sizes.same_size(width, len(labels), "the numbers of columns and of labels")
    columns = dict(sorted({label: n for n, label in enumerate(labels)}.items()))
    return Maps(_picked(rows.reshape((-1, len(labels))), [*columns.values()]), tuple(columns))


def _picked(rows: Tensor, columns: list[int]) -> Tensor:
    are_all = rows.shape[1] == len(columns) and columns == sorted(set(columns))
    return rows if are_all else tb.take(rows, tb.constant(columns), 1)
