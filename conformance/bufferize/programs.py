"""Random tensor programs that reuse their values as much as they can.

Elements are i32, so results are exact. Nothing undefined is ever read: an empty tensor serves only
as a destination that is overwritten whole.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, int]

LARGE, SMALL = (4, 4), (2, 2)
_SAME = "affine_map<(i, j) -> (i, j)>"
_SWAPPED = "affine_map<(i, j) -> (j, i)>"
_MAX_DEPTH = 2


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    defined: bool = True

    @property
    def type(self) -> str:
        return f"tensor<{self.shape[0]}x{self.shape[1]}xi32>"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Program:
    """`main` takes the tensors, then an i1 and a trip count."""

    text: str
    shapes: Sequence[Shape]
    writable: Sequence[bool]

    def arguments(self, flag: bool, trips: int) -> list[NDArray[Any]]:
        """Fresh arrays, which refuse a write where the program says that they are read-only."""
        rng = np.random.default_rng(0)
        arrays = [rng.integers(-99, 99, shape, dtype=np.int32) for shape in self.shapes]
        for array, writable in zip(arrays, self.writable, strict=True):
            array.flags.writeable = writable
        return [*arrays, np.array(flag), np.array(trips)]


def generate(seed: int) -> Program:
    rng = random.Random(seed)
    callees: list[_Function] = []
    for n in range(rng.choice((0, 0, 1, 1, 2))):
        callees.append(_Function(rng, f"helper{n}", list(callees), rng.randint(0, 3)))
    main = _Function(rng, "main", callees, rng.randint(2, 7))
    text = "\n".join(line for function in (*callees, main) for line in function.lines)
    return Program(text + "\n", [value.shape for value in main.parameters], main.writable)


def _names(values: Sequence[Tensor]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Tensor]) -> str:
    return ", ".join(value.type for value in values)


def _typed(values: Sequence[Tensor]) -> str:
    return f"{_names(values)} : {_types(values)}"


def _declared(values: Sequence[Tensor]) -> str:
    return ", ".join(f"{value}: {value.type}" for value in values)


def _bound(arguments: Sequence[Tensor], values: Sequence[Tensor]) -> str:
    return ", ".join(f"{a} = {value}" for a, value in zip(arguments, values, strict=True))


class _Function:
    def __init__(self, rng: random.Random, name: str, callees: list["_Function"], size: int):
        self.rng, self.name, self.callees = rng, name, callees
        self.lines: list[str] = []
        self.count = self.depth = 0
        self.parameters = self.fresh([LARGE, *self.some_shapes()])
        self.writable = [rng.random() < (0.6 if name == "main" else 0.9) for _ in self.parameters]
        self.tensors = list(self.parameters)
        self.scalars = ["%seven"]
        self.offsets = ["0", "1", "2", "%c1"]
        self.flags = ["%flag"]
        self.emit("%seven = arith.constant 7 : i32")
        self.lines += (f"%c{n} = arith.constant {n} : index" for n in range(3))
        self.steps(size)
        self.results = [
            self.pick(shape) for shape in (*self.some_shapes(), *self.some_shapes()[1:])
        ]
        if name != "main" and rng.random() < 0.25:
            self.recurse()
        self.emit(f"return {_typed(self.results)}", "}")
        parameters = ", ".join(
            f"{value}: {value.type} {{bufferization.writable = {str(writable).lower()}}}"
            for value, writable in zip(self.parameters, self.writable, strict=True)
        )
        signature = f"({parameters}, %flag: i1, %trips: index) -> ({_types(self.results)})"
        self.lines.insert(
            0, f"func.func {'' if name == 'main' else 'private '}@{name}{signature} {{"
        )

    def emit(self, *lines: str) -> None:
        self.lines += lines

    def label(self, prefix: str = "%v") -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def fresh(self, shapes: Sequence[Shape]) -> list[Tensor]:
        return [Tensor(self.label(), shape) for shape in shapes]

    def define(self, shape: Shape, text: str, defined: bool = True) -> Tensor:
        """Emits an op with one result, for whose type `text` may say `$`."""
        value = Tensor(self.label(), shape, defined)
        self.emit(f"{value} = {text.replace('$', value.type)}")
        self.tensors.append(value)
        return value

    def shape(self) -> Shape:
        return self.rng.choice((LARGE, LARGE, SMALL))

    def some_shapes(self) -> list[Shape]:
        return [self.shape() for _ in range(self.rng.randint(1, 2))]

    def pick(self, shape: Shape, defined: bool = True) -> Tensor:
        """Any visible tensor, but more often a recent one."""
        found = [t for t in self.tensors if t.shape == shape and (t.defined or not defined)]
        if not found:
            return self.extract_slice()
        return self.rng.choice(found[-2:] if self.rng.random() < 0.5 else found)

    def destination(self, shape: Shape) -> Tensor:
        if self.rng.random() < 0.25:
            return self.define(shape, "tensor.empty() : $", defined=False)
        return self.pick(shape, defined=False)

    def window(self) -> str:
        if self.rng.random() < 0.15:
            return f"[{self.rng.randint(0, 1)}, 0] [2, 2] [2, 2]"
        return f"[{self.rng.choice(self.offsets)}, {self.rng.choice('02')}] [2, 2] [1, 1]"

    @contextmanager
    def scope(self, *arguments: Tensor) -> Iterator[None]:
        outer = self.tensors, self.scalars, self.offsets, self.flags
        self.tensors, self.scalars, self.offsets, self.flags = (
            [*self.tensors, *arguments],
            self.scalars[:],
            self.offsets[:],
            self.flags[:],
        )
        self.depth += 1
        yield
        self.depth -= 1
        self.tensors, self.scalars, self.offsets, self.flags = outer

    def steps(self, count: int) -> None:
        choices: list[Any] = [
            *[self.fill, self.matmul, self.elementwise, self.extract_slice, self.insert_slice] * 3,
            *[self.tile, self.insert, self.extract] * 2,
            *(self.constant, self.select, self.two_results, self.reshape, self.cast, self.pad),
            *[self.call] * 4 * bool(self.callees),
        ]
        if self.depth < _MAX_DEPTH:
            choices += [self.branch, self.count_up] * 2
            choices += [self.while_loop, self.parallel, self.diamond, self.block_loop]
        for _ in range(count):
            self.rng.choice(choices)()

    def body(self, like: Sequence[Tensor]) -> list[Tensor]:
        self.steps(self.rng.randint(0, 3))
        return [self.pick(value.shape) for value in like]

    # Ops without regions

    def fill(self, out: Tensor | None = None) -> Tensor:
        out = out or self.destination(self.shape())
        scalar = self.rng.choice(self.scalars)
        return self.define(out.shape, f"linalg.fill ins({scalar} : i32) outs({out} : $) -> $")

    def matmul(self, out: Tensor | None = None) -> Tensor:
        out = out or self.pick(self.shape())
        inputs = _typed([self.pick(out.shape), self.pick(out.shape)])
        return self.define(out.shape, f"linalg.matmul ins({inputs}) outs({out} : $) -> $")

    def elementwise(self, out: Tensor | None = None) -> Tensor:
        out = out or self.destination(self.shape())
        [result] = self.generic([out])
        return result

    def two_results(self) -> None:
        shape = self.shape()
        self.generic([self.destination(shape), self.destination(shape)])

    def generic(self, outs: Sequence[Tensor]) -> list[Tensor]:
        source = self.pick(outs[0].shape)
        maps = ", ".join([self.rng.choice((_SAME, _SAME, _SWAPPED)), *[_SAME] * len(outs)])
        results = self.fresh([out.shape for out in outs])
        element, olds, news = self.label(), *([self.label() for _ in outs] for _ in range(2))
        self.emit(
            f"{_names(results)} = linalg.generic {{indexing_maps = [{maps}], "
            f'iterator_types = ["parallel", "parallel"]}} '
            f"ins({_typed([source])}) outs({_typed(outs)}) {{",
            f"^bb0({', '.join(f'{name}: i32' for name in (element, *olds))}):",
        )
        for out, old, new, op in zip(outs, olds, news, ("addi", "muli"), strict=False):
            other = old if out.defined and self.rng.random() < 0.4 else "%seven"
            self.emit(f"{new} = arith.{op} {element}, {other} : i32")
        yielded = f"{', '.join(news)} : {', '.join(['i32'] * len(outs))}"
        self.emit(f"linalg.yield {yielded}", f"}} -> ({_types(outs)})")
        self.tensors += results
        return results

    def extract_slice(self, whole: Tensor | None = None, window: str = "") -> Tensor:
        whole = whole or self.pick(LARGE)
        text = f"tensor.extract_slice {whole}{window or self.window()} : {whole.type} to $"
        return self.define(SMALL, text)

    def insert_slice(self) -> None:
        if self.rng.random() < 0.1:
            self.put(self.pick(LARGE), self.destination(LARGE), "[0, 0] [4, 4] [1, 1]")
        else:
            self.put(self.pick(SMALL), self.pick(LARGE), self.window())

    def put(self, part: Tensor, whole: Tensor, window: str) -> None:
        self.define(LARGE, f"tensor.insert_slice {part} into {whole}{window} : {part.type} into $")

    def update(self, whole: Tensor, window: str) -> Tensor:
        """New contents for a window, mostly made in the window itself."""
        if self.rng.random() < 0.3:
            return self.rng.choice((self.fill, self.elementwise))(self.destination(SMALL))
        part = self.extract_slice(whole, window)
        return self.rng.choice((self.fill, self.matmul, self.elementwise))(part)

    def tile(self) -> None:
        whole, window = self.pick(LARGE), self.window()
        part = self.update(whole, window)
        if self.rng.random() < 0.3:
            self.steps(1)
        self.put(part, whole, window)

    def insert(self) -> None:
        dest, scalar = self.pick(self.shape()), self.rng.choice(self.scalars)
        self.define(dest.shape, f"tensor.insert {scalar} into {dest}[%c0, %c1] : $")

    def extract(self) -> None:
        source, scalar = self.pick(self.shape()), self.label()
        self.emit(f"{scalar} = tensor.extract {source}[%c0, %c1] : {source.type}")
        self.scalars.append(scalar)

    def constant(self) -> None:
        self.define(self.shape(), f"arith.constant dense<{self.rng.randint(1, 3)}> : $")

    def select(self) -> None:
        shape, flag = self.shape(), self.rng.choice(self.flags)
        self.define(shape, f"arith.select {flag}, {self.pick(shape)}, {self.pick(shape)} : $")

    def reshape(self) -> None:
        source, flat = self.pick(self.shape()), self.label()
        rows, columns = source.shape
        type = f"tensor<{rows * columns}xi32>"
        self.emit(f"{flat} = tensor.collapse_shape {source} [[0, 1]] : {source.type} into {type}")
        sizes = f"output_shape [{rows}, {columns}]"
        self.define(source.shape, f"tensor.expand_shape {flat} [[0, 1]] {sizes} : {type} into $")

    def cast(self) -> None:
        source, vague, changed = self.pick(self.shape()), self.label(), self.label()
        type = "tensor<?x?xi32>"
        self.emit(
            f"{vague} = tensor.cast {source} : {source.type} to {type}",
            f"{changed} = tensor.insert %seven into {vague}[%c1, %c0] : {type}",
        )
        self.define(source.shape, f"tensor.cast {self.rng.choice((vague, changed))} : {type} to $")

    def pad(self) -> None:
        source = self.pick(SMALL)
        region = f"^bb0({self.label()}: index, {self.label()}: index): tensor.yield %seven : i32"
        text = f"tensor.pad {source} low[1, 0] high[1, 2] {{ {region} }} : {source.type} to $"
        self.define(LARGE, text)

    def call(self, callee: "_Function | None" = None, trips: str = "%trips") -> None:
        callee = callee or self.rng.choice(self.callees)
        arguments = [self.pick(value.shape) for value in callee.parameters]
        results = self.fresh([value.shape for value in callee.results])
        self.emit(
            f"{_names(results)} = func.call @{callee.name}({_names(arguments)}, %flag, {trips}) "
            f": ({_types(arguments)}, i1, index) -> ({_types(results)})"
        )
        self.tensors += results

    # Control flow

    def branch(self) -> None:
        results = self.fresh(self.some_shapes())
        self.emit(
            f"{_names(results)} = scf.if {self.rng.choice(self.flags)} -> ({_types(results)}) {{"
        )
        for closing in ("} else {", "}"):
            with self.scope():
                self.emit(f"scf.yield {_typed(self.body(results))}", closing)
        self.tensors += results

    def recurse(self) -> None:
        more, fewer = self.label(), self.label()
        results = self.fresh([value.shape for value in self.results])
        self.emit(
            f"{more} = arith.cmpi sgt, %trips, %c0 : index",
            f"{fewer} = arith.subi %trips, %c1 : index",
            f"{_names(results)} = scf.if {more} -> ({_types(results)}) {{",
        )
        with self.scope():
            self.call(self, fewer)
            self.emit(f"scf.yield {_typed(self.body(results))}", "} else {")
        self.emit(f"scf.yield {_typed(self.results)}", "}")
        self.results = results

    def carried(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """A loop's initial values, arguments and results."""
        shapes = self.some_shapes()
        return [self.pick(shape) for shape in shapes], self.fresh(shapes), self.fresh(shapes)

    def iteration(self, counter: str, arguments: Sequence[Tensor]) -> list[Tensor]:
        with self.scope(*arguments):
            first = self.label()
            self.emit(f"{first} = arith.cmpi eq, {counter}, %c0 : index")
            self.flags.append(first)
            self.offsets.append(counter)
            return self.body(arguments)

    def count_up(self) -> None:
        (inits, arguments, results), counter = self.carried(), self.label()
        self.emit(
            f"{_names(results)} = scf.for {counter} = %c0 to {self.rng.choice(('%c2', '%trips'))} "
            f"step %c1 iter_args({_bound(arguments, inits)}) -> ({_types(inits)}) {{"
        )
        self.emit(f"scf.yield {_typed(self.iteration(counter, arguments))}", "}")
        self.tensors += results

    def while_loop(self) -> None:
        inits, arguments, _ = self.carried()
        shapes = [value.shape for value in inits] if self.rng.random() < 0.7 else self.some_shapes()
        handed, results = self.fresh(shapes), self.fresh(shapes)
        counter, more, again, following = (self.label() for _ in range(4))
        self.emit(
            f"{_names(results)}, {self.label()} = scf.while ({_bound(arguments, inits)}, "
            f"{counter} = %c0) : ({_types(inits)}, index) -> ({_types(results)}, index) {{",
            f"{more} = arith.cmpi slt, {counter}, %trips : index",
        )
        with self.scope(*arguments):
            passed = self.body(handed)
        self.emit(
            f"scf.condition({more}) {_names(passed)}, {counter} : {_types(passed)}, index",
            f"}} do {{ ^bb0({_declared(handed)}, {again}: index):",
            f"{following} = arith.addi {again}, %c1 : index",
        )
        with self.scope(*handed):
            passed = self.body(inits)
        self.emit(f"scf.yield {_names(passed)}, {following} : {_types(passed)}, index", "}")
        self.tensors += results

    def parallel(self) -> None:
        """Each iteration sees only its own window of the shared output."""
        init, (shared, result), row = self.pick(LARGE), self.fresh([LARGE] * 2), self.label()
        window = f"[{row}, 0] [2, 2] [1, 1]"
        self.emit(
            f"{result} = scf.forall ({row}) = (0) to (4) step (2) "
            f"shared_outs({shared} = {init}) -> ({init.type}) {{"
        )
        with self.scope():
            [part] = self.body([self.update(shared, window)])
        insertion = f"{part} into {shared}{window} : {part.type} into {shared.type}"
        self.emit(f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {insertion} }}", "}")
        self.tensors.append(result)

    def diamond(self) -> None:
        inits, joined, results = self.carried()
        left, right, join = (self.label("^b") for _ in range(3))
        others = [self.pick(value.shape) for value in inits]
        self.emit(
            f"{_names(results)} = scf.execute_region -> ({_types(results)}) {{",
            f"cf.cond_br {self.rng.choice(self.flags)}, "
            f"{left}({_typed(inits)}), {self.rng.choice((left, right))}({_typed(others)})",
        )
        for block in (left, right):
            arguments = self.fresh([value.shape for value in inits])
            self.emit(f"{block}({_declared(arguments)}):")
            with self.scope(*arguments):
                self.emit(f"cf.br {join}({_typed(self.body(joined))})")
        self.emit(f"{join}({_declared(joined)}):")
        with self.scope(*joined):
            self.emit(f"scf.yield {_typed(self.body(results))}", "}")
        self.tensors += results

    def block_loop(self) -> None:
        inits, arguments, results = self.carried()
        head, work, done = (self.label("^b") for _ in range(3))
        counter, more, following = (self.label() for _ in range(3))
        self.emit(
            f"{_names(results)} = scf.execute_region -> ({_types(results)}) {{",
            f"cf.br {head}({_names(inits)}, %c0 : {_types(inits)}, index)",
            f"{head}({_declared(arguments)}, {counter}: index):",
            f"{more} = arith.cmpi slt, {counter}, %trips : index",
            f"cf.cond_br {more}, {work}, {done}",
            f"{work}:",
            f"{following} = arith.addi {counter}, %c1 : index",
        )
        passed = self.iteration(counter, arguments)
        self.emit(
            f"cf.br {head}({_names(passed)}, {following} : {_types(passed)}, index)", f"{done}:"
        )
        with self.scope(*arguments):
            self.emit(f"scf.yield {_typed(self.body(results))}", "}")
        self.tensors += results
