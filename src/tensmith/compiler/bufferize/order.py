"""What runs before what, within one function."""

from collections.abc import Iterator

from tensmith.compiler.bufferize.interface import is_tensor
from tensmith.compiler.ir import Block, Operation, Region, Value
from tensmith.compiler.ir.dominance import dominator_tree, reverse_postorder, successors


class Order:
    """Numbers the ops of `scope` so that each comes after all that dominate it.

    An op spans the numbers from `start` to `end`, and its regions lie in between. Nested functions
    and other isolated ops count as single ops.
    """

    def __init__(self, scope: Operation) -> None:
        self.scope = scope
        self.start: dict[Operation | Block, int] = {}
        self.end: dict[Operation, int] = {}
        self.ops: list[Operation] = []  # nested ops before their parents
        self.tensors: list[Value] = []  # in order of definition
        self._reachable: dict[tuple[Block, Block | None], set[Block]] = {}
        self._dominated: dict[Block, range] = {}  # as positions in a walk of the dominator tree
        self._latest_origin: dict[Block, Block] = {}  # the last block that can lead to each
        self._number(scope)

    def regions(self, op: Operation) -> list[Region]:
        return op.regions if op is self.scope or not op.isolated else []

    def _number(self, op: Operation) -> None:
        self.start[op] = len(self.start)
        for region in self.regions(op):
            blocks = region.blocks
            if len(blocks) > 1:
                blocks = list(dict.fromkeys([*reverse_postorder(region), *blocks]))
                self._dominated |= _dominated_ranges(region)
                self._latest_origin |= _latest_origins(blocks)
            for block in blocks:
                self.start[block] = len(self.start)
                self.tensors += filter(is_tensor, block.arguments)
                for nested in block.ops:
                    self._number(nested)
        self.end[op] = len(self.start) - 1
        self.tensors += filter(is_tensor, op.results)
        self.ops.append(op)

    def as_written(self, op: Operation) -> Iterator[Operation]:
        """`op` and the ops in it, in the order of the text, but nested ops before their parents."""
        for region in self.regions(op):
            for block in region.blocks:
                for nested in block.ops:
                    yield from self.as_written(nested)
        yield op

    def defined_at(self, value: Value) -> int:
        return self.start[value.owner]

    def contains(self, outer: Operation, inner: Operation) -> bool:
        """Whether `inner` is `outer`, or is nested in it."""
        return self.start[outer] <= self.start[inner] <= self.end[outer]

    def regions_around(self, block: Block) -> Iterator[tuple[Region, Operation]]:
        """From the inside out, each region around `block` and the op that has it."""
        while True:
            region = block.parent
            assert region is not None and region.parent is not None
            yield region, region.parent
            if region.parent is self.scope:
                return
            block = region.parent.block

    def is_before(self, first: Operation, second: Operation) -> bool:
        """Whether `first`, or an op around it, has always finished when `second` starts."""
        if self.end[first] >= self.start[second]:
            return False
        early, late = self.side_by_side(first, second)
        return self.dominates(early.block, late.block)

    def side_by_side(self, first: Operation, second: Operation) -> tuple[Operation, Operation]:
        """The ops around these two that have the same parent. Neither may contain the other."""
        if first.parent is second.parent:
            return first, second
        return self._outermost_without(first, second), self._outermost_without(second, first)

    def _outermost_without(self, op: Operation, other: Operation) -> Operation:
        while (parent := op.parent_op) and not self.contains(parent, other):
            op = parent
        return op

    def dominates(self, first: Block, second: Block) -> bool:
        """Whether the blocks share a region, and no path reaches `second` but through `first`."""
        if first is second:
            return True
        outer, inner = self._dominated.get(first), self._dominated.get(second)
        return bool(first.parent is second.parent and outer and inner and inner.start in outer)

    def last_way_back(self, block: Block) -> int | None:
        """The end of the last block, not before this one, from which branches lead to it."""
        origin = self._latest_origin.get(block)
        if origin is None or self.start[origin] < self.start[block]:
            return None
        return self.end[origin.terminator]

    def reachable(self, block: Block, avoiding: Block | None) -> set[Block]:
        """The blocks that one branch or more lead to."""
        if (block, avoiding) not in self._reachable:
            found = self._reachable[block, avoiding] = set()
            pending = [block]
            while pending:
                fresh = set(successors(pending.pop())) - found - {avoiding}
                found |= fresh
                pending += fresh
        return self._reachable[block, avoiding]


def block_in(region: Region | None, block: Block) -> Block | None:
    """The block of `region` that is `block` or holds it."""
    while block.parent is not region:
        parent = block.parent_op
        if parent is None or parent.parent is None:
            return None
        block = parent.parent
    return block


def _dominated_ranges(region: Region) -> dict[Block, range]:
    children = dominator_tree(region)
    walk, pending = [], region.blocks[:1]
    while pending:
        walk.append(pending.pop())
        pending += children[walk[-1]]
    ranges: dict[Block, range] = {}
    for n, block in reversed(list(enumerate(walk))):
        ranges[block] = range(n, n + 1 + sum(len(ranges[child]) for child in children[block]))
    return ranges


def _latest_origins(blocks: list[Block]) -> dict[Block, Block]:
    origins: dict[Block, Block] = {}
    for origin in reversed(blocks):
        pending = successors(origin)
        while pending:
            block = pending.pop()
            if block not in origins:
                origins[block] = origin
                pending += successors(block)
    return origins
