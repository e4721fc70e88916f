"""The threads of a GPU kernel, and what they can do together."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tensmith.compiler.analysis import access
from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import ONE, Emitter, Lanes
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.dialects import arith, gpu, tensor, vector
from tensmith.compiler.dialects.math import FmaOp
from tensmith.compiler.ir import Index, MemRefType, Type, Value, expr, types
from tensmith.compiler.targets.gpu import GpuTarget

QUAD = Lanes(4, 4)
"""The words that one instruction loads."""
WORD_BYTES, QUAD_BYTES = 4, 16
LONG = 512
"""What a size that is not known counts as."""
_MOST_EXCHANGED = 16  # values that a thread reads between two barriers


class Workgroup:
    def __init__(self, kernel: Kernel, device: GpuTarget, threads: int) -> None:
        self.kernel, self.e, self.memory = kernel, kernel.emitter, kernel.memory
        self.device, self.card, self.threads = device, device.card, threads
        self.elements = Elements(kernel, 1)
        self.thread = self.e.variable(self.e.emit(gpu.ThreadIdOp()), 0, threads)
        self.used_bytes = 0
        """Of the workgroup's memory. A schedule sets it back to use the memory again."""
        kernel.function.threads = threads

    def places(self, number: Index, extents: Sequence[Index]) -> list[Index]:
        """A variable for each axis of the position with this row-major number."""
        return [*map(self.e.named, expr.delinearize(number, extents), extents)]

    def clamped(self, index: Index, end: Index) -> Index:
        """Threads past the end repeat the last one's work, since none may skip a barrier."""
        if expr.at_most(index + 1, end):
            return index
        return self.e.named(expr.minimum(index, end - 1), end)

    @contextmanager
    def if_below(
        self, index: Index, end: Index, carried: list[Value] | None = None
    ) -> Iterator[Index]:
        """The body runs if `index` is below `end`, and gets it as a variable that knows so."""
        is_inside = self.e.is_less(index, end)
        with self.e.when(is_inside, carried):
            yield index if isinstance(is_inside, bool) else self.e.named(index, end)

    def tile(self, shape: Sequence[int], element: Type) -> Array:
        """Memory that the threads share. Its elements have 16 or 32 bits."""
        view = gpu.TileMemoryOp(MemRefType((math.prod(shape),), element), self.used_bytes)
        self.used_bytes = view.end + -view.end % QUAD_BYTES
        assert self.used_bytes <= self.device.memory_bytes
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Array(self.e.emit(view), 0, strides)

    def padded_tile(self, rows: int, columns: int, element: Type) -> Array:
        padding = self.card.padding_bytes // types.dtype_of(element).itemsize
        return self.tile((rows, columns + padding), element)

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """Tiles that are made inside share their memory with those that are made afterwards."""
        used = self.used_bytes
        yield
        self.used_bytes = used

    def lanes_of(self, value: Value, lanes: Lanes = QUAD) -> list[Value]:
        if not isinstance(value.type, types.VectorType):
            return [value] * lanes.width
        return [self.e.emit(vector.ExtractOp(value, lane)) for lane in range(lanes.width)]

    def load_ahead(self, element: access.Element, lanes: Lanes) -> None:
        """Starts the loads that an element will need. Beneath a pad they might stray."""
        kernel = self.kernel
        if kernel.dispatch.find(tensor.PadOp):
            return
        for part, _ in access.trace(element, kernel.shapes):
            if part.tensor in kernel.arrays and not part.follows_steps:
                self.elements.at(*part, lanes)

    def barrier(self) -> None:
        barrier = self.e.insert(gpu.BarrierOp())
        if self.kernel.function.threads > self.threads:  # The others have work of their own.
            barrier.threads = self.threads

    def use_subgroups(self) -> None:
        self.kernel.function.subgroup = self.device.subgroup

    def all_reduce(
        self, value: Value, combine: Callable[[Value, Value], Value], team: int
    ) -> Value:
        """Combines the values of each `team` neighbouring threads, and tells them all."""
        done = 1
        while done < min(team, self.device.subgroup):
            self.use_subgroups()
            value = combine(value, self.e.emit(gpu.ShuffleXorOp(value, done)))
            done *= 2
        while done < team:
            ways = min(team // done, _MOST_EXCHANGED)
            first = self.thread // (done * ways) * (done * ways)
            value, *others = self.exchange(value, [first + n * done for n in range(ways)])
            for other in others:
                value = combine(value, other)
            done *= ways
        return value

    def all_agree(self, holds: Value) -> Value:
        """Whether it holds for every thread of the subgroup."""
        e = self.e
        if self.device.capability:
            text = "vote.sync.all.pred $out, $holds, -1;"
            return ptx.instruction(e, text, results=[types.i1], holds=holds)[0]
        return self.all_reduce(holds, lambda *two: e.emit(arith.AndIOp(*two)), self.device.subgroup)

    def exchange(self, value: Value, threads: Sequence[Index]) -> list[Value]:
        """The `value` of each of these threads."""
        words = _to_words(self, value)
        with self.briefly():
            boxes = self.tile((len(words), self.threads), types.i32)
        for n, word in enumerate(words):
            self.memory.store(word, boxes, (n, self.thread), ONE)
        self.barrier()
        received = [
            [self.memory.load(boxes, (n, thread), ONE) for n in range(len(words))]
            for thread in threads
        ]
        self.barrier()
        return [_from_words(self, words, value.type) for words in received]


def multiply_add(e: Emitter, a: Value, b: Value, total: Value) -> Value:
    a, b, total = e.alike([a, b, total], QUAD)
    if e.scalar(total).is_float:
        return e.emit(FmaOp(a, b, total))
    return (e.scalar(a) * e.scalar(b) + e.scalar(total)).value


def _bits_of(element: Type) -> Type:
    return types.IntegerType(element.width) if isinstance(element, types.FloatType) else element


def _to_words(group: Workgroup, value: Value) -> list[Value]:
    x = group.e.scalar(value)
    x = x.bitcast(_bits_of(x.element)) if x.is_float else x
    if types.dtype_of(value.type).itemsize <= WORD_BYTES:
        return [x.to(types.i32).value]
    return [(x.to(types.i64) >> shift).to(types.i32).value for shift in (0, 32)]


def _from_words(group: Workgroup, words: Sequence[Value], element: Type) -> Value:
    low, *high = (group.e.scalar(word).to(types.i32, unsigned=True) for word in words)
    x = (low.to(types.i64) | high[0].to(types.i64) << 32 if high else low).to(_bits_of(element))
    return (x if x.element == element else x.bitcast(element)).value


def power_of_two_above(number: int) -> int:
    return 1 << max(0, number - 1).bit_length()
