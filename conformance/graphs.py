"""Random graphs with dynamic shapes, compiled for each device and held to the interpreter.

python -m conformance.graphs 5000
"""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import tensmith
from conformance import Suite, devices
from conformance.tolerances import scales
from tensmith.compiler import interpreter
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.ir import Index, expr
from tensmith.compiler.ir.verifier import verify
from tensmith.compiler.pipeline import compile_module

_IN_CI = 150
_SIZES = (1, 2, 3, 4, 6, 8, 16, 17, 33)
_MAX_ELEMENTS = 40_000
_MAX_SCALAR_ELEMENTS = 2_000  # for ops that the interpreter runs one element at a time
_TOLERANCE = 1e-4  # of each element's scale
_NOISE = 2e-6  # that is left where all of an output cancels, since inputs are of about 1


class Graph:
    """Grows a graph one op at a time. Ops are continuous, so that rounding flips no choice."""

    def __init__(self, seed: int) -> None:
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.tensors: list[Tensor] = []
        choices = (*_SIZES, "a", "b", "a")
        self.dims = tuple(self.random.choices(choices, k=self.random.randint(1, 4)))

    def module(self) -> ModuleOp:
        module = ModuleOp()
        inputs = [tb.Input(name, np.dtype(np.float32), self.dims) for name in "xy"]
        module.body.insert(tb.entry_point("main", inputs, self._body))
        return module

    def inputs(self) -> list[np.ndarray]:
        sizes = {name: self.random.choice((1, 2, 5, 19)) for name in "ab"}
        return [self._normal([sizes.get(dim, dim) for dim in self.dims]) for _ in "xy"]

    def _body(self, *inputs: Tensor) -> list[tuple[str, Tensor]]:
        self.tensors = list(inputs)
        ops: list[Callable[[Tensor], Tensor | None]] = [
            getattr(self, name) for name in dir(self) if name.startswith("op_")
        ]
        wanted = self.random.randint(4, 12)
        while len(self.tensors) < wanted:
            y = self.random.choice(ops)(self.random.choice(self.tensors[-3:]))
            size = expr.estimate(y.size, 19) if y is not None else 0
            if (
                size
                and 0 < y.rank <= 5
                and size <= max(_MAX_ELEMENTS, expr.estimate(inputs[0].size, 19))
            ):
                self.tensors.append(y)
        return [("last", self.tensors[-1]), ("other", self.random.choice(self.tensors))]

    def _normal(self, shape: Sequence[int]) -> np.ndarray:
        return self.numbers.standard_normal(shape, np.float32)

    def _weights(self, *shape: int, depth: int = 1) -> Tensor:
        return tb.constant(self._normal(shape) / np.float32(depth**0.5))

    def _axis(self, x: Tensor) -> int:
        return self.random.randrange(x.rank)

    def _axes(self, x: Tensor) -> list[int]:
        return sorted(self.random.sample(range(x.rank), self.random.randint(1, x.rank)))

    def _twin(self, x: Tensor) -> Tensor:
        return self.random.choice([y for y in self.tensors if y.shape == x.shape])

    def _window(self, rank: int) -> list[tb.Slide]:
        size, stride = self.random.choice((1, 2, 3)), self.random.choice((1, 1, 2))
        return [tb.Slide(size, stride, 1, size // 2, (size - 1) // 2)] * rank

    def op_unary(self, x: Tensor) -> Tensor:
        return self.random.choice((tb.tanh, tb.relu, tb.gelu, tb.sigmoid, tb.negative))(x)

    def op_binary(self, x: Tensor) -> Tensor:
        return self.random.choice((tb.add, tb.subtract, tb.maximum))(x, self._twin(x))

    def op_scale(self, x: Tensor) -> Tensor:
        shape = [n if isinstance(n, int) and self.random.random() < 0.5 else 1 for n in x.shape]
        return self.random.choice((tb.add, tb.multiply))(x, self._weights(*shape))

    def op_reduce(self, x: Tensor) -> Tensor:
        keeps = self.random.random() < 0.6
        y = self.random.choice((tb.mean, tb.max, tb.min))(x, self._axes(x), keeps)
        return self._twin(x) - y if keeps else y

    def op_normalize(self, x: Tensor) -> Tensor:
        if self.random.random() < 0.5:
            return tb.softmax(x, self._axis(x))
        return tb.standardize(x, self._axes(x), 0.5)[0]

    def op_transpose(self, x: Tensor) -> Tensor:
        return tb.transpose(x, self.random.sample(range(x.rank), x.rank))

    def op_reshape(self, x: Tensor) -> Tensor:
        axis = self._axis(x)
        if x.shape[axis] % 2 == 0:
            return tb.unflatten(x, axis, self.random.sample([2, x.shape[axis] // 2], 2))
        return tb.flatten(x, axis, min(x.rank, axis + 2))

    def op_slice(self, x: Tensor) -> Tensor:
        part = self.random.choice((slice(None, None, 2), slice(None, None, -1), slice(-3, None)))
        return x[(*[slice(None)] * self._axis(x), part)]

    def op_pad(self, x: Tensor) -> Tensor:
        widths = [(self.random.choice((0, 0, 1)), self.random.choice((0, 0, 2))) for _ in x.shape]
        return tb.pad(x, widths, 0.5)

    def op_concatenate(self, x: Tensor) -> Tensor:
        return tb.concatenate([x, self._twin(x)], self._axis(x))

    def op_broadcast(self, x: Tensor) -> Tensor:
        y = tb.expand_dims(x, axis := self._axis(x))
        return tb.broadcast_to(y, tb.replaced(y.shape, axis, 3))

    def op_take(self, x: Tensor) -> Tensor:
        return tb.take(x, tb.constant(np.array([0, -1, 0])), self._axis(x))

    def op_cumsum(self, x: Tensor) -> Tensor | None:
        if expr.estimate(x.size, 19) > _MAX_SCALAR_ELEMENTS:
            return None
        return tb.cumsum(x, axis := self._axis(x)) / _count(x.shape[axis], x)

    def op_sort(self, x: Tensor) -> Tensor | None:
        if expr.estimate(x.size, 19) > _MAX_SCALAR_ELEMENTS // 10:
            return None
        axis = self._axis(x)
        count = self.random.choice((x.shape[axis], expr.minimum(x.shape[axis], 3)))
        return tb.top_k(x, count, axis, self.random.random() < 0.5)[0]

    def op_scatter(self, x: Tensor) -> Tensor | None:
        if 3 * expr.estimate(expr.product(x.shape[1:]), 19) > _MAX_SCALAR_ELEMENTS:
            return None
        places = tb.constant(np.array([0, -1, 0]))
        return tb.scatter_nd(x, places[:, None], tb.take(self._twin(x), places, 0), Scalar.__add__)

    def op_recur(self, x: Tensor) -> Tensor | None:
        if expr.estimate(x.shape[0], 19) > _MAX_SCALAR_ELEMENTS // 10:
            return None

        def cell(step: Tensor, first: Tensor, second: Tensor) -> list[Tensor]:
            return [tb.tanh(step + second) / 2, first]

        starts = [tb.row(self._twin(x), 0) for _ in range(2)]
        return tb.recur(cell, x, starts, reverse=self.random.random() < 0.5)[0]

    def op_linear(self, x: Tensor) -> Tensor | None:
        if not isinstance(depth := x.shape[-1], int):
            return None
        return x @ self._weights(depth, self.random.choice((*_SIZES, 70)), depth=depth)

    def op_matmul(self, x: Tensor) -> Tensor | None:
        if x.rank < 2:
            return None
        return x @ tb.moveaxis(tb.tanh(self._twin(x)), -1, -2) / _count(x.shape[-1], x)

    def op_attention(self, x: Tensor) -> Tensor | None:
        if x.rank < 2 or expr.estimate(x.size * x.shape[-2], 19) > 50 * _MAX_ELEMENTS:
            return None
        return tb.attention(tb.tanh(x), tb.tanh(self._twin(x)), self._twin(x), None, 0.1)

    def op_convolve(self, x: Tensor) -> Tensor | None:
        if x.rank < 3 or not isinstance(channels := x.shape[1], int):
            return None
        groups = self.random.choice([g for g in (1, 1, 2, channels) if channels % g == 0])
        window = self._window(x.rank - 2)
        shape = (
            groups * self.random.choice((1, 5, 16)),
            channels // groups,
            *(s.size for s in window),
        )
        return tb.conv(x, self._weights(*shape, depth=np.prod(shape[1:])), window, groups)

    def op_pool(self, x: Tensor) -> Tensor:
        return tb.max_pool(x, self._window(min(2, x.rank)))


def _count(size: Index, like: Tensor) -> Tensor:
    return tb.full((), size, like.dtype)


def disagreement(seed: int, targets: Sequence[str]) -> str | None:
    graph = Graph(seed)
    module = graph.module()
    calls = [
        (inputs, interpreter.run(module, "main", inputs))
        for inputs in (graph.inputs(), graph.inputs())
    ]
    for target in targets:
        program = compile_module(
            module.clone(), targets=target, observers=[lambda ir, _: verify(ir)]
        )
        with tensmith.load(program, device=target.partition(":")[0]) as model:
            for inputs, expected in calls:
                for a, b in zip(model(*inputs), expected, strict=True):
                    bound = np.maximum(_TOLERANCE * scales(b), _NOISE)
                    if a.shape != b.shape or not (np.abs(a - b) <= bound).all():
                        return f"{target} differs for inputs of shape {inputs[0].shape}"
    return None


def run(corpora: Path | None, seeds: range = range(_IN_CI)) -> Iterator[Suite]:
    targets = devices()
    suite = Suite("random graphs", note=", ".join(targets))
    for seed in seeds:
        try:
            problem = disagreement(seed, targets)
        except Exception as error:  # a crash is a finding too
            problem = repr(error)
        if problem:
            suite.failed[f"seed {seed}"] = problem
        suite.passed += not problem
    yield suite


if __name__ == "__main__":
    for result in run(None, range(*map(int, sys.argv[1:]))):
        print(f"{result.passed} passed", *result.failed.items(), sep="\n")
        sys.exit(bool(result.failed))
