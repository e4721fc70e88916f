"""Turns what a caller passes into the arrays that a signature asks for, or says why not."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.errors import InputError
from tensmith.formats.manifest import (
    CODE_DTYPE,
    STRING_DTYPE,
    TensorSpec,
    describe_tensor,
    named_dtype,
)
from tensmith.runtime import native
from tensmith.runtime.tables import signature_image

_PYTHON_VALUES = (list, tuple, range, bool, int, float, complex)


def bind(
    specs: Sequence[TensorSpec], positional: Sequence[object], named: Mapping[str, object]
) -> list[object]:
    """The arguments in the order of `specs`."""
    names = [spec.name for spec in specs]
    if (
        len(positional) == 1
        and isinstance(positional[0], Mapping)
        and not (specs and specs[0].keys)
    ):
        raise InputError("got a mapping as an input; to pass inputs by name, write model(**inputs)")
    if len(positional) > len(specs):
        raise _binding_error(
            f"too many inputs: expected {len(specs)}, got {len(positional)}", specs
        )
    if unknown := [name for name in named if name not in names]:
        raise _binding_error(f"unknown input {_quoted(unknown)}", specs)
    if twice := [name for name in names[: len(positional)] if name in named]:
        raise _binding_error(f"input {_quoted(twice)} is given by position and by name", specs)
    rest = names[len(positional) :]
    if missing := [name for name in rest if name not in named]:
        given = len(positional) + len(named)
        cause = f"missing input {_quoted(missing)}: expected {len(specs)}, got {given}"
        raise _binding_error(cause, specs)
    return [*positional, *(named[name] for name in rest)]


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _binding_error(cause: str, specs: Sequence[TensorSpec]) -> InputError:
    return InputError(f"{cause}; the model takes ({', '.join(map(str, specs))})")


def convert(spec: TensorSpec, value: object) -> NDArray[Any]:
    """A contiguous, aligned array of the spec's type. It is `value` itself where that will do."""
    if spec.dtype == STRING_DTYPE:
        return _as_strings(spec, value)
    if spec.keys and isinstance(value, Mapping):
        value = [[value.get(key, 0) for key in spec.keys]]
    array = _as_array(spec, value)
    typed = not isinstance(value, _PYTHON_VALUES)
    if not typed and array.dtype.kind == "f" and spec.dtype.kind in "iu":
        array = _exact_integers(value, spec.dtype, array)
    if array.dtype != spec.dtype:
        array = _cast(spec, array, typed)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _as_strings(spec: TensorSpec, value: object) -> NDArray[Any]:
    """As in ONNX Runtime, any object among strings stands for its `str`, such as "nan"."""
    try:
        array = np.asarray(value)
        texts = np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
    except (TypeError, ValueError) as error:
        raise mismatch(
            spec, f"a {type(value).__name__} that is no array of text: {error}"
        ) from None
    if texts.size and texts.dtype.kind not in "OUT":
        raise mismatch(spec, describe_tensor(array.dtype, array.shape))
    return texts.astype(STRING_DTYPE, copy=False)


def _as_array(spec: TensorSpec, value: Any) -> NDArray[Any]:
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        # NumPy's DLPack lacks bfloat16 and other devices, which the array protocol may serve.
        with suppress(BufferError, RuntimeError, TypeError, ValueError):
            return _from_dlpack(value)
    try:
        array = np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise mismatch(spec, f"a {type(value).__name__} that is no array: {error}") from None
    if array.dtype.kind in "OSUTMm" or array.dtype.names:
        contents = f" of {array.dtype.name}" if array.ndim else ""
        raise mismatch(spec, f"{type(value).__name__}{contents}")
    return array


def _from_dlpack(value: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # PyTorch exports no tensor that tracks gradients, and drops a pending negation.
        value = value.detach().resolve_neg()
        if value.dtype == torch.bfloat16:
            return np.from_dlpack(value.view(torch.int16)).view(named_dtype("bfloat16"))
    return np.from_dlpack(value)


def _exact_integers(value: object, dtype: np.dtype[Any], rounded: NDArray[Any]) -> NDArray[Any]:
    """NumPy takes `[2**63 + 1, 1]` and `[2**53 + 1, 1.0]` for floats, and rounds them."""
    numbers = np.array(value, object)
    with suppress(OverflowError, ValueError):
        if ((exact := numbers.astype(dtype)) == numbers).all():
            return exact
    return rounded


def _cast(spec: TensorSpec, array: NDArray[Any], typed: bool) -> NDArray[Any]:
    """An array's type must fit, whatever it holds. Python's numbers have only their values."""
    possible = np.can_cast(array.dtype, spec.dtype, "safe" if typed else "unsafe")
    if possible and (array.dtype.kind != "c" or spec.dtype.kind == "c"):
        with np.errstate(all="ignore"):
            cast = array.astype(spec.dtype, order="C")
            if not typed and is_inexact(spec.dtype):
                kept = np.isfinite(cast) == np.isfinite(array)
            else:
                kept = _same_values(cast, array)
        if kept.all():
            return cast
        raise mismatch(spec, f"the value {array[~kept].flat[0]}, which {spec.dtype} cannot hold")
    got = describe_tensor(array.dtype, array.shape)
    fix = f'.astype("{spec.dtype.name}")'
    raise mismatch(spec, f"{got}; the conversion can lose values, so make it yourself with {fix}")


def _same_values(cast: NDArray[Any], array: NDArray[Any]) -> NDArray[np.bool_]:
    """Comparing alone misses rounding, and casting back alone misses wrapping."""
    equal = (cast == array) & (cast.real.astype(array.real.dtype) == array.real)
    return np.asarray(equal | (np.isnan(cast) & np.isnan(array)))


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether it is a floating-point type, NumPy's own or not, or a complex one."""
    return dtype.kind == "c" or "float" in dtype.name


def check_shapes(specs: Sequence[TensorSpec], arrays: Sequence[NDArray[Any]]) -> None:
    """Refuses what a call would, among arrays from `convert`, with no model at hand."""
    coded = [np.empty(x.shape, CODE_DTYPE) if x.dtype == STRING_DTYPE else x for x in arrays]
    native.check_inputs(signature_image(specs), coded, tuple(spec.coded.dtype for spec in specs))


def mismatch(spec: TensorSpec, got: str) -> InputError:
    expected = describe_tensor(spec.dtype, spec.shape)
    return InputError(f"input {spec.name!r}: expected {expected}, got {got}")
