"""What a compiled program says of itself: its signatures, and its code for each kind of device."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

Dimension: TypeAlias = int | str | None
"""A fixed size, or the name of a dynamic one, or None for a dynamic one without a name."""
Squeezes: TypeAlias = tuple[tuple[tuple[tuple[str, int], ...], tuple[int, ...]], ...]

RANDOM_VARIABLE, RANDOM_NAME = "random.counter", "random"
"""The state that random numbers are hashed from. Any value of it gives numbers as good."""

ROWS_INPUT, MOST_ROWS = "rows", 4096
"""If the state has rows, this input of each entry point that uses it names those of a call."""

STRING_DTYPE, CODE_DTYPE = np.dtype(object), np.dtype(np.int32)
"""What callers hold strings in, and what compiled code gets for them."""
UNKNOWN_CODE = -1


@dataclass(frozen=True)
class TensorSpec:
    """One input or output of an entry point. Dimensions of equal name have equal sizes."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[Dimension, ...]
    scalar: bool = False
    """Whether the host program holds it in a register. To callers it is a 0-d array either way."""
    squeezed: Squeezes = ()
    """Of an output: the axes that it lacks, by the first of these named sizes that a call has."""
    strings: tuple[tuple[str, int], ...] = field(default=(), repr=False)
    """If it holds strings: those that matter to the model, each with its code."""
    keys: tuple[int | str, ...] = field(default=(), repr=False)
    """If callers see each row as a dictionary: the key of each column."""

    def __str__(self) -> str:
        form = " as dictionaries" if self.keys else ""
        return f"{self.name}: {describe_tensor(self.dtype, self.shape)}{form}"

    @property
    def has_table(self) -> bool:
        return self.dtype == STRING_DTYPE or bool(self.keys)

    @property
    def coded(self) -> TensorSpec:
        """As compiled code has it."""
        dtype = CODE_DTYPE if self.dtype == STRING_DTYPE else self.dtype
        return replace(self, dtype=dtype, strings=(), keys=()) if self.has_table else self


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    def has_tables(self) -> bool:
        return any(spec.has_table for spec in (*self.inputs, *self.outputs))

    @property
    def coded(self) -> Signature:
        inputs, outputs = (tuple(s.coded for s in side) for side in (self.inputs, self.outputs))
        return Signature(self.name, inputs, outputs)


@dataclass(frozen=True)
class StateSpec:
    """A tensor or a scalar that the model keeps between calls."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    scalar: bool
    variable: str
    """The global of the host program that holds it."""
    axis: int | None = None
    """The axis along which it grows, up to its size in `shape`."""
    length: str | None = None
    """The global that holds how far it has grown."""

    @property
    def is_random_counter(self) -> bool:
        return (self.variable, self.name) == (RANDOM_VARIABLE, RANDOM_NAME)


@dataclass(frozen=True)
class RowLengths:
    """The lengths of the tensors with rows that grow alike."""

    variable: str
    """The global of the state that holds each row's. Only the runtime writes to it."""
    longest: str
    """The `length` of those tensors. A call finds there the longest of its rows."""
    replaced_by: tuple[str, ...]
    """The entry points that start their rows anew. Any other adds as much to each."""
    is_appended: bool
    """Whether any does add to them."""


@dataclass(frozen=True)
class Rows:
    """The first axis of each tensor of the state, but for the counter of random numbers."""

    count: int
    lengths: tuple[RowLengths, ...]


@dataclass(frozen=True)
class Variant:
    """An executable as compiled for one target."""

    target: str
    format: str
    blob: str


@dataclass(frozen=True)
class Site:
    """A dispatch in the host program, for people to read. `DISPATCH` names it by its number."""

    kernel: str
    layers: tuple[str, ...] = ()
    schedule: str = ""
    flops: int | str | None = None
    bytes: int | str | None = None
    """Both are formulas, as `formats.formulas` reads them."""


@dataclass(frozen=True)
class Family:
    """All the code for one kind of device, such as "cpu"."""

    name: str
    host_program: str
    """The blob that holds the bytecode."""
    executables: Mapping[str, tuple[Variant, ...]]
    """The variants of each, best first."""
    failures: tuple[str, ...] = ()
    """What to tell the user when a kernel reports failure 1, 2, ..."""
    sites: tuple[Site, ...] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that explain the compiler's decisions. Running needs none of them."""
    appends: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each entry point, the globals of growing state that it writes only past their length."""


@dataclass(frozen=True)
class Calibration:
    """What was chosen and measured with samples. Errors are relative, in L2, against f32."""

    max_error: float | None
    samples: int
    errors: Mapping[str, float]
    """For each output, the largest among the samples."""
    bound: float
    """The largest error, with the margin for other inputs."""
    layers: tuple[tuple[str, str], ...]
    """The name and the precision of each layer that had a choice."""


@dataclass(frozen=True)
class Manifest:
    functions: tuple[Signature, ...]
    families: tuple[Family, ...]
    state: tuple[StateSpec, ...] = ()
    identity: str = ""
    """Of a stateful model's source. A saved state loads only where this is the same."""
    calibration: Calibration | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The source's own, such as the names of its classes."""
    rows: Rows | None = None

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self), default=lambda d: d.name))
        return {key: value for key, value in plain.items() if value is not None}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Manifest:
        """Ignores keys that it does not know, so that later versions may add some."""
        return cls(
            tuple(map(_signature, data["functions"])),
            tuple(map(_family, data["families"])),
            tuple(map(_state, data.get("state", ()))),
            data.get("identity", ""),
            _calibration(data["calibration"]) if data.get("calibration") else None,
            {key: str(text) for key, text in data.get("metadata", {}).items()},
            rows=rows_of(data["rows"]["count"], data["rows"]["lengths"])
            if "rows" in data
            else None,
        )


def rows_of(count: int, lengths: Iterable[Mapping[str, Any]]) -> Rows:
    """From their form in JSON."""
    groups = (
        RowLengths(
            each["variable"], each["longest"], tuple(each["replaced_by"]), each["is_appended"]
        )
        for each in lengths
    )
    return Rows(count, tuple(groups))


def named_dtype(name: DTypeLike) -> np.dtype[Any]:
    """Like `np.dtype`, but also knows bfloat16 and the other narrow types by name."""
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes  # noqa: F401 (registers them with NumPy; few models need it)

        return np.dtype(name)


def describe_tensor(dtype: np.dtype[Any], shape: tuple[Dimension, ...]) -> str:
    """Such as `float32[batch, 3]`."""
    name = "string" if dtype.kind in "OU" else dtype.name
    return f"{name}[{', '.join('?' if size is None else str(size) for size in shape)}]"


def _signature(data: Mapping[str, Any]) -> Signature:
    inputs, outputs = (tuple(map(_tensor, data[side])) for side in ("inputs", "outputs"))
    return Signature(data["name"], inputs, outputs)


def _tensor(data: Mapping[str, Any]) -> TensorSpec:
    dtype = named_dtype(data["dtype"])
    squeezed = squeezes(data.get("squeezed", ()))
    strings = tuple((str(text), int(code)) for text, code in data.get("strings", ()))
    shape, keys = tuple(data["shape"]), tuple(data.get("keys", ()))
    return TensorSpec(data["name"], dtype, shape, data["scalar"], squeezed, strings, keys)


def squeezes(data: Any) -> Squeezes:
    """From their form in JSON."""
    return tuple((tuple((name, n) for name, n in sizes), tuple(axes)) for sizes, axes in data)


def _state(data: Mapping[str, Any]) -> StateSpec:
    rest = (data[key] for key in ("scalar", "variable", "axis", "length"))
    return StateSpec(data["name"], named_dtype(data["dtype"]), tuple(data["shape"]), *rest)


def _calibration(data: Mapping[str, Any]) -> Calibration:
    errors = {name: float(error) for name, error in dict(data["errors"]).items()}
    layers = tuple((str(name), str(precision)) for name, precision in data["layers"])
    max_error = data["max_error"] and float(data["max_error"])
    return Calibration(max_error, int(data["samples"]), errors, float(data["bound"]), layers)


def _family(data: Mapping[str, Any]) -> Family:
    executables = {
        name: tuple(Variant(each["target"], each["format"], each["blob"]) for each in variants)
        for name, variants in data["executables"].items()
    }
    sites = tuple(
        Site(each["kernel"], tuple(each["layers"]), each["schedule"], each["flops"], each["bytes"])
        for each in data["sites"]
    )
    failures = tuple(data["failures"])
    appends = {name: tuple(variables) for name, variables in data.get("appends", {}).items()}
    return Family(
        data["name"], data["host_program"], executables, failures, sites, data["notes"], appends
    )
