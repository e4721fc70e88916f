"""An op as plain tuples, in which values go by number."""

from __future__ import annotations

from typing import NamedTuple

from tensmith.compiler.ir.attributes import Attribute, Location
from tensmith.compiler.ir.core import Block, Operation, Region, Value
from tensmith.compiler.ir.types import Type

_Block = tuple[tuple[Type, ...], tuple["Outline", ...]]
"""The types of its arguments, and its ops."""


class Outline(NamedTuple):
    """Equal for ops that compute the same. Unlike an op, it can be pickled by itself."""

    kind: type[Operation]
    operands: tuple[int, ...]
    results: tuple[Type, ...]
    attributes: tuple[tuple[str, Attribute], ...]
    regions: tuple[tuple[_Block, ...], ...]


def outline_of(op: Operation) -> Outline:
    """Of an isolated op with no branches inside. Its operands are the first values."""
    numbers: dict[Value, int] = {}

    def describe(op: Operation, operands: tuple[int, ...]) -> Outline:
        regions = tuple(tuple(map(describe_block, region.blocks)) for region in op.regions)
        return Outline(type(op), operands, define(op.results), (*op.attributes.items(),), regions)

    def describe_block(block: Block) -> _Block:
        arguments = define(block.arguments)
        return arguments, tuple(describe(o, tuple(numbers[v] for v in o.operands)) for o in block)

    def define(values: list[Value]) -> tuple[Type, ...]:
        numbers.update({value: n for n, value in enumerate(values, len(op.uses) + len(numbers))})
        return tuple(value.type for value in values)

    return describe(op, tuple(range(len(op.uses))))


def rebuild(outline: Outline, operands: list[Value], locations: list[Location]) -> Operation:
    """`locations` has one for each op, in the order of a walk."""
    values = list(operands)

    def build(outline: Outline) -> Operation:
        regions = [Region(*map(build_block, blocks)) for blocks in outline.regions]
        operands = [values[number] for number in outline.operands]
        op = outline.kind.create(operands, outline.results, dict(outline.attributes), regions)
        values.extend(op.results)
        return op

    def build_block(described: _Block) -> Block:
        arguments, ops = described
        block = Block(arguments)
        values.extend(block.arguments)
        for op in ops:
            block.insert(build(op))
        return block

    rebuilt = build(outline)
    for op, location in zip(rebuilt.walk(), locations, strict=True):
        op.location = location
    return rebuilt
