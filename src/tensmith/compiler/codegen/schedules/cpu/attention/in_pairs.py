"""Attention's matmuls in bf16, with two steps of a sum side by side in each word."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.memory import weave
from tensmith.compiler.codegen.schedules.cpu.attention.block import Block
from tensmith.compiler.codegen.schedules.cpu.attention.head import KEYS, QUERIES
from tensmith.compiler.codegen.schedules.cpu.attention.products import Products, Sums
from tensmith.compiler.dialects.idioms import to_factor
from tensmith.compiler.dialects.math import ExpOp
from tensmith.compiler.dialects.quantized import DotOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, types

_PAIR = Lanes(2, 2)


class InPairs(Products):
    """A key's pairs are read where they lie. The values of two keys are first woven together."""

    steps = 2

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        head = self.head
        self.words = Lanes(2 * head.width, 2 * head.width)
        self.turned = head.scratch(head.depth // 2, 2 * QUERIES, types.bf16)
        self.weights = head.scratch(KEYS // 2, 2 * QUERIES, types.bf16)
        self.woven = head.scratch(KEYS // 2, 2 * head.features, types.bf16)
        block.turn(partial(head.read_narrow, self.op.query), head.depth, self.turned, group=2)

    def exp(self, x: Scalar) -> Scalar:
        return x.roughly(ExpOp)

    def keep(self, weights: Sequence[Scalar], key: Index, query: Index) -> None:
        narrow = [to_factor(weight, types.bf16).value for weight in weights]
        for n, pair in enumerate(zip(narrow[::2], narrow[1::2], strict=True)):
            self.head.store(
                self.e.scalar(weave(self.e, pair)), self.weights, key // 2 + n, 2 * query
            )

    def weighted_values(self, first: Index, count: Index) -> Iterator[Sums]:
        self.weave_values(first, count)
        return super().weighted_values(first, count)

    def weave_values(self, first: Index, count: Index) -> None:
        """An odd key out is paired with zeros, since nothing after it may be read."""
        head, zeros = self.head, self.e.constant(0, types.bf16, self.head.whole)
        for key, length in self.e.tiles(count, 2):
            for start, lanes in head.vectors(head.features):
                read = partial(head.read_narrow, self.op.value, column=start, lanes=lanes)
                pair = read(first + key), read(first + key + 1) if length == 2 else zeros
                head.store(self.e.scalar(weave(self.e, pair)), self.woven, key // 2, 2 * start)

    def scaled(self, dots: Value) -> Value:
        """Scaling the queries instead would round them again."""
        scale = self.op.scale.value
        return dots if scale == 1 else (self.e.scalar(dots) * scale).value

    def _dots(self, keys: list[Index], queries: list[Index]) -> list[Value]:
        return [*map(self.scaled, super()._dots(keys, queries))]

    def _queries(self, step: Index, query: Index) -> Value:
        return self.head.load(self.turned, step, 2 * query, self.words).value

    def _key(self, key: Index, step: Index) -> Value:
        return self.head.read_narrow(self.op.key, key, 2 * step, _PAIR)

    def _weight(self, step: Index, query: Index) -> Value:
        return self.head.load(self.weights, step, 2 * query, _PAIR).value

    def _values(self, first: Index, step: Index, feature: Index, lanes: Lanes) -> Value:
        return self.head.load(self.woven, step, 2 * feature, self.words).value

    def _add(self, sums: list[Value], left: list[Value], right: list[Value]) -> None:
        for n, (pair, words) in enumerate(itertools.product(left, right)):
            sums[n] = self.e.emit(DotOp(sums[n], pair, words, False, False))
