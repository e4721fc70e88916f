"""The table of rules, each of which says what one ONNX op computes.

A rule takes the node's inputs by position, with None for an omitted one, and its attributes by
keyword. What was an attribute in one opset and is an input in the next is one parameter. A
parameter named `node` gets the `Node`. A graph attribute arrives as a `Subgraph`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from onnx import GraphProto, helper

from tensmith.compiler.frontends.builder import Tensor, sizes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.rule_tables import option as option
from tensmith.compiler.ir import Index
from tensmith.compiler.ir.tables import Entry, Table
from tensmith.errors import CompileError

MICROSOFT = "com.microsoft"
CLASSICAL = "ai.onnx.ml"

Integers: TypeAlias = Tensor | Sequence[int]
"""An input, or the attribute that it was in older opsets."""

T = TypeVar("T")

RULES = Table[tuple[str, str]]()
"""By domain and op."""


@dataclass(frozen=True)
class Node:
    opset: int
    outputs: Sequence[str]

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])


@dataclass(frozen=True)
class Subgraph:
    proto: GraphProto
    build: Callable[[Sequence[Any]], list[Any]]

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.build(inputs)

    def declared_rank(self, position: int) -> int | None:
        """Of one input, if the graph states its shape."""
        declared = self.proto.input[position].type.tensor_type
        return len(declared.shape.dim) if declared.HasField("shape") else None


def rule(*ops: str, domain: str = "") -> Callable[[Entry], Entry]:
    return RULES.of(*((domain, op) for op in ops))


def integers(source: Integers) -> list[Index]:
    return source.integers() if isinstance(source, Tensor) else list(source)


def fixed(source: Integers, what: str) -> list[int]:
    return sizes.fixed(integers(source), what)


def numpy_dtype(code: int) -> DType:
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise CompileError(f"the element type {code} is unknown") from None
