"""What a TFLite file holds, as plain records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tensmith.compiler.frontends.builder.dtypes import DType, is_supported
from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.compiler.frontends.tflite.quantization import Quantization


@dataclass(frozen=True, eq=False)
class Slot:
    """What the file calls a tensor: a constant, or a place for what a layer computes."""

    name: str
    type: str
    dtype: DType | None
    """None for a resource variable's handle, and for the types that have no meaning here."""
    shape: tuple[int, ...]
    dims: tuple[int | None, ...]
    """The shape, with None for a size that varies."""
    quantization: Quantization | None
    contents: NDArray[Any] | None
    is_variable: bool

    @property
    def is_real(self) -> bool:
        return self.dtype is not None and is_supported(self.dtype)

    @property
    def real_dtype(self) -> DType:
        if self.dtype is None or not self.is_real:
            raise Unsupported(f"the type {self.type} is not supported")
        return self.dtype


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    op: str
    inputs: Sequence[Slot | None]
    outputs: Sequence[Slot]
    options: Mapping[str, Any]
    """By the schema's names. A custom op has its bytes, as `custom_options`."""

    @property
    def has_dynamic_range(self) -> bool:
        """Whether it computes floats with quantised weights."""
        gives_floats = any(y.type == "float32" for y in self.outputs)
        return gives_floats and any(x and x.quantization for x in self.inputs)


@dataclass(frozen=True, eq=False)
class Subgraph:
    slots: Sequence[Slot]
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]
    layers: Sequence[Layer]


@dataclass(frozen=True)
class Signature:
    """An entry point. Its inputs and outputs are in the order of its subgraph's."""

    name: str
    subgraph: Subgraph
    inputs: Sequence[tuple[str, Slot]]
    outputs: Sequence[tuple[str, Slot]]


@dataclass(frozen=True)
class Model:
    subgraphs: Sequence[Subgraph]
    signatures: Sequence[Signature]
    metadata: Mapping[str, bytes]
