"""What verifying needs of a source model, whatever its framework."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from numpy.typing import NDArray

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends.builder import Input, ShapeOverrides, with_shapes

Array: TypeAlias = NDArray[Any]
Shapes: TypeAlias = ShapeOverrides


def all_inputs(
    declared: Sequence[Input], shapes: Shapes | None, given: Sequence[Array]
) -> dict[str, Array]:
    """The reference also takes those that `values=` has made constants of."""
    rest, inputs = iter(given), with_shapes(declared, shapes)
    return {spec.name: next(rest) if spec.value is None else spec.value for spec in inputs}


class Layer(NamedTuple):
    name: str
    op: str
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    comparable: bool
    """Whether it writes plain tensors, every element of which is defined."""


class Source(Protocol):
    @property
    def reference(self) -> str:
        """What computes `expected`, for people."""

    def expected(self, inputs: Sequence[Array]) -> list[Array]:
        """The framework's own outputs. It may refuse the inputs with any exception."""

    def imported(self) -> ModuleOp:
        """A new module, for the compiler to use up."""

    def layers(self) -> list[Layer]:
        """In the order in which they run."""

    def cut(self, values: Sequence[Any]) -> Source:
        """The same model, but with outputs from among what its layers write."""


@runtime_checkable
class Quantizing(Protocol):
    """A source whose reference can be told which way to round a value that is all but a tie."""

    def codes(self) -> Sequence[Hashable]:
        """The values that its layers make by rounding floats, other than weights."""

    def rounding_towards(self, codes: Sequence[Array], tolerance: float) -> Source:
        """The same model, with each of `codes` that an error within `tolerance` would explain."""


@runtime_checkable
class Replaceable(Protocol):
    """A source whose reference may load it, and then turn out to lack a kernel."""

    def instead(self, reason: str) -> Source | None:
        """The same model with the next best reference, if there is one."""
