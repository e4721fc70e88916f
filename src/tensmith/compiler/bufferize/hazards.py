"""The reasons for which an operand cannot be in place. Each explains itself in terms of layers."""

from dataclasses import dataclass
from typing import TypeAlias

from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.interface import layer_of
from tensmith.compiler.ir import Use, Value


@dataclass(frozen=True)
class ReadAfterWrite:
    definition: Value
    write: Use
    read: Use

    def explain(self, facts: Facts) -> str:
        contents = facts.model_of(self.definition).describe(self.definition)
        reader = "it" if self.read.op is self.write.op else layer_of(self.read.op)
        return f"{layer_of(self.write.op)} would overwrite {contents}, which {reader} still reads"


@dataclass(frozen=True)
class ReadOnly:
    value: Value
    write: Use

    def explain(self, facts: Facts) -> str:
        contents = facts.model_of(self.value).describe(self.value)
        return f"{layer_of(self.write.op)} would overwrite {contents}, which is read-only"


@dataclass(frozen=True)
class SharedByIterations:
    write: Use

    def explain(self, facts: Facts) -> str:
        return f"parallel iterations of {layer_of(self.write.op)} would write to the same buffer"


@dataclass(frozen=True)
class OverlappingWrites:
    """`inner` belongs to the op of `outer`, or to an op in its regions."""

    outer: Use
    inner: Use

    def explain(self, facts: Facts) -> str:
        if self.outer.op is self.inner.op:
            return f"{layer_of(self.outer.op)} would write two results to the same buffer"
        inner, outer = layer_of(self.inner.op), layer_of(self.outer.op)
        return f"{inner} would overwrite the buffer that {outer} carries"


Hazard: TypeAlias = ReadAfterWrite | ReadOnly | SharedByIterations | OverlappingWrites
