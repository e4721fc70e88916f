"""What a model takes and gives, and the checks that ONNX Runtime makes of a run's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.formats.manifest import Dimension, named_dtype
from tensmith.ort import dtypes, errors
from tensmith.ort.values import OrtValue
from tensmith.runtime.device_tensor import DeviceTensor


class ModelMetadata(NamedTuple):
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


class NodeArg(NamedTuple):
    """An input or an output, as the model declares it."""

    name: str
    type: str
    """Such as `tensor(float)` or `seq(tensor(int64))`."""
    dims: Sequence[Dimension] | None
    element: str
    """NumPy's name for the type of the tensors in it."""

    @property
    def shape(self) -> list[Dimension]:
        """It is empty for a scalar, and where the rank is unknown. Either takes any shape."""
        return list(self.dims or ())

    @property
    def dtype(self) -> np.dtype[Any]:
        return named_dtype(self.element)

    @property
    def is_sequence(self) -> bool:
        return "seq(tensor" in self.type

    @property
    def is_map(self) -> bool:
        return self.type.startswith("map")

    @property
    def is_optional(self) -> bool:
        return self.type.startswith("optional")

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


class Feed(NamedTuple):
    """The tensors of a run, each with the name of its input. A sequence has one for each item.

    A dictionary lies in an array without axes.
    """

    names: tuple[str, ...]
    arrays: list[Any]
    """Each is NumPy's, or a `DeviceTensor`."""


class Interface:
    def __init__(
        self, inputs: Any, defaults: Any, outputs: Any, metadata: Mapping[str, Any]
    ) -> None:
        """The arguments are JSON, from `graphs.describe`. `defaults` are inputs that have one."""
        self.inputs, self.defaults, self.outputs = (
            [NodeArg(*fields) for fields in ports] for ports in (inputs, defaults, outputs)
        )
        self.metadata = ModelMetadata(**metadata)
        self.ports = {port.name: port for port in (*self.inputs, *self.defaults)}
        self._positions = {port.name: n for n, port in enumerate(self.outputs)}
        self._names = tuple(port.name for port in self.inputs)
        self._plain = [
            (port.name, port.dtype) for port in self.inputs if not (port.is_sequence or port.is_map)
        ]

    def feed(self, given: Mapping[str, Any]) -> Feed:
        """Checks names and types. Shapes are left to the program, which checks them anyway."""
        if len(given) == len(self._names):
            arrays = [
                x
                for name, dtype in self._plain
                if type(x := given.get(name)) is np.ndarray and x.dtype == dtype
            ]
            if len(arrays) == len(given):
                return Feed(self._names, arrays)
        self._check_names(given)
        tensors = [
            (name, x)
            for name, port in self.ports.items()
            if given.get(name) is not None
            for x in _tensors(port, given[name])
        ]
        return Feed(tuple(name for name, _ in tensors), [x for _, x in tensors])

    def check_shapes(self, feed: Feed) -> None:
        for name, x in zip(*feed, strict=True):
            dims = self.ports[name].dims
            if not dims or self.ports[name].is_sequence:
                continue
            if x.ndim != len(dims):
                raise errors.InvalidArgument(
                    f"Invalid rank for input: {name} Got: {x.ndim} Expected: {len(dims)}"
                )
            if any(isinstance(dim, int) and dim != n for dim, n in zip(dims, x.shape, strict=True)):
                raise errors.InvalidArgument(
                    f"Got invalid dimensions for input: {name} Got: {[*x.shape]} Expected: {dims}"
                )

    def positions_of(self, names: Iterable[str]) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"expected a list of the names of outputs, got the text {names!r}")
        try:
            return [self._positions[name] for name in names]
        except KeyError as error:
            known = f"the outputs are {[*self._positions]}"
            raise errors.InvalidArgument(f"Invalid output name:{error.args[0]}; {known}") from None

    def _check_names(self, given: Mapping[str, Any]) -> None:
        needed = (port.name for port in self.inputs if not port.is_optional)
        if missing := [name for name in needed if given.get(name) is None]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({[*given]})."
            )
        fed = (name for name, value in given.items() if value is not None)
        if unknown := [name for name in fed if name not in self.ports]:
            known = f"the inputs are {[*self.ports]}"
            raise errors.InvalidArgument(f"Invalid input name: {unknown[0]}; {known}")


def _tensors(port: NodeArg, value: Any) -> list[Any]:
    value = value.contents if isinstance(value, OrtValue) else value
    if port.is_map:
        if not isinstance(value, dict):
            raise _wrong_type(port, type(value).__name__)
        return [np.array(value, object)]
    if not port.is_sequence:
        return [_tensor(port, value)]
    if not isinstance(value, list):
        raise _wrong_type(port, type(value).__name__)
    if port.is_optional and not value:
        raise errors.NotImplemented(f"input {port.name!r} is optional, so it cannot be empty")
    return [_tensor(port, item) for item in value]


def _tensor(port: NodeArg, value: Any) -> Any:
    """A list takes the input's type, and an array must have it."""
    if isinstance(value, list):
        try:
            return np.array(value, port.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            cause = f"Could not create tensor from given input list for {port.name!r}: {error}"
            raise RuntimeError(cause) from None
    if not isinstance(value, np.ndarray | DeviceTensor):
        kind = type(value).__name__
        raise RuntimeError(
            f"input {port.name!r} must be an array or a list, but its type is {kind}"
        )
    if dtypes.name_of(value.dtype) != dtypes.name_of(port.dtype):
        raise _wrong_type(port, f"tensor({dtypes.name_of(value.dtype)})")
    is_ready = isinstance(value, DeviceTensor) or value.dtype.kind == "S"
    return value if is_ready else np.asarray(value, port.dtype)


def _wrong_type(port: NodeArg, actual: str) -> errors.InvalidArgument:
    return errors.InvalidArgument(
        f"Unexpected input data type. Actual: ({actual}) , expected: ({port.type}), "
        f"for input {port.name!r}"
    )
