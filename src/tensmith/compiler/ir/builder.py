"""Insertion points for new ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tensmith.compiler.ir.attributes import UNKNOWN, Location
from tensmith.compiler.ir.core import Block, Operation, OpT, Value


@dataclass(slots=True)
class Builder:
    """Inserts ops into `block`, in front of `anchor` or else at the end, and locates them."""

    block: Block
    anchor: Operation | None = None
    location: Location = UNKNOWN

    @classmethod
    def before(cls, op: Operation) -> Builder:
        return Builder(op.block, op, op.location)

    @classmethod
    def after(cls, op: Operation) -> Builder:
        return Builder(op.block, op.next, op.location)

    @classmethod
    def at_start(cls, block: Block, location: Location = UNKNOWN) -> Builder:
        return Builder(block, block.first, location)

    def insert(self, op: OpT) -> OpT:
        if op.location is UNKNOWN:
            op.location = self.location
        return self.block.insert(op, self.anchor)

    def emit(self, op: Operation) -> Value:
        """Inserts an op that has one result, and returns that."""
        return self.insert(op).result

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Copies the ops of `block` here, and returns what its terminator would pass on."""
        mapping: dict[Any, Any] = dict(zip(block.arguments, arguments, strict=True))
        *ops, terminator = block.ops
        for op in ops:
            self.insert(op.clone(mapping))
        return [mapping.get(value, value) for value in terminator.operands]

    @contextmanager
    def inside(self, block: Block) -> Iterator[list[Value]]:
        """Appends to `block` for a while, and gives its arguments."""
        outer = self.block, self.anchor
        self.block, self.anchor = block, None
        try:
            yield block.arguments
        finally:
            self.block, self.anchor = outer
