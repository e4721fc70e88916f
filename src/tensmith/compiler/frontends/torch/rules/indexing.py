"""Gathers and scatters. Only subscripts count a negative index from the end."""

from collections.abc import Sequence

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.broadcasting import broadcast_position
from tensmith.compiler.frontends.builder.indexing import Combine, from_end
from tensmith.compiler.frontends.builder.nests import Coordinate
from tensmith.compiler.frontends.torch.promotion import cast
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.frontends.torch.rules.shapes import with_axis
from tensmith.compiler.ir import Index


def _take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    end = axis + indices.rank
    shape = tb.replaced(x.shape, axis, *indices.shape)
    return tb.compute(shape, lambda i: x.at(*i[:axis], indices.at(*i[axis:end]), *i[end:]))


@rule("embedding")
def embedding(table: Tensor, indices: Tensor, *_: object) -> Tensor:
    return _take(table, indices, 0)


@rule("index_select.default")
def index_select(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    if x.rank == 0:
        return index_select(with_axis(x), axis, indices).reshape(())
    return _take(x, with_axis(indices), x.axis(axis))


@rule("gather.default")
def gather(x: Tensor, axis: int, indices: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if indices.size == 0:
        return tb.full(indices.shape, 0, x.dtype)
    x, places = with_axis(x), with_axis(indices)
    axis = x.axis(axis)
    gathered = tb.compute(places.shape, lambda i: x.at(*tb.replaced(i, axis, places.at(*i))))
    return gathered.reshape(indices.shape)


class _Subscripts:
    """Tensors that index some axes of `x`. They broadcast, and a mask stands for its positions."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        self.x = x
        self.indices: dict[int, Tensor] = {}
        axis = 0
        for index in indices:
            for part in [None] if index is None else self._positions(index, axis):
                if part is not None:
                    self.indices[axis] = part
                axis += 1
        self.points = tb.broadcast_shapes(*(index.shape for index in self.indices.values()))
        self.others = [axis for axis in range(x.rank) if axis not in self.indices]
        # The points stand where their axes stood, unless another axis comes between those.
        first, last = min(self.indices), max(self.indices)
        self.start = first if last - first + 1 == len(self.indices) else 0
        kept = [x.shape[axis] for axis in self.others]
        self.shape = (*kept[: self.start], *self.points, *kept[self.start :])

    @property
    def kept_axes(self) -> list[int]:
        """The axes of `shape` that are those of `x`."""
        return [*range(self.start), *range(self.start + len(self.points), len(self.shape))]

    def _positions(self, index: Tensor, axis: int) -> list[Tensor]:
        if index.dtype not in (dtypes.bool_, dtypes.uint8):
            return [index]
        for size, wanted in zip(index.shape, self.x.shape[axis:], strict=False):
            sizes.same_size(size, wanted, "the sizes of a mask and of what it selects from")
        found = tb.nonzero(index)
        return [found[n] for n in range(index.rank)]

    def place(self, i: tuple[Index, ...]) -> list[Coordinate]:
        end = self.start + len(self.points)
        place: dict[int, Coordinate] = dict(
            zip(self.others, i[: self.start] + i[end:], strict=True)
        )
        for axis, index in self.indices.items():
            point = broadcast_position(index.shape, self.points, i[self.start : end])
            place[axis] = from_end(index.at(*point), self.x.shape[axis])
        return [place[axis] for axis in range(self.x.rank)]


@rule("index.Tensor", "_unsafe_index")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    subscripts = _Subscripts(x, indices)
    return tb.compute(subscripts.shape, lambda i: x.at(*subscripts.place(i)))


@rule("index_put", "_unsafe_index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    values = values.astype(x.dtype)
    *skipped, mask = indices
    is_mask = mask is not None and mask.dtype == dtypes.bool_
    if is_mask and values.size == 1 and not accumulate and all(n is None for n in skipped):
        assert mask is not None
        spread = mask.reshape((*mask.shape, *[1] * (x.rank - mask.rank - len(skipped))))
        return tb.where(tb.broadcast_to(spread, x.shape), values.reshape(()), x)
    subscripts = _Subscripts(x, indices)
    points = subscripts.points
    subscripts.indices = {n: tb.broadcast_to(i, points) for n, i in subscripts.indices.items()}
    values = tb.squeeze(values, *range(values.rank - len(subscripts.shape)))
    updates = tb.broadcast_to(values, subscripts.shape)
    combine, kept = _combiner("sum", x) if accumulate else None, subscripts.kept_axes
    return tb.scatter(x, updates, subscripts.place, combine, independent=kept, sliced=kept)  # type: ignore[arg-type]


@rule("index_copy.default")
def index_copy(x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    target = with_axis(x)
    subscripts = [*[None] * target.axis(axis), with_axis(indices)]
    return index_put(target, subscripts, source, accumulate=False).reshape(x.shape)


def _combiner(name: str, x: Tensor) -> Combine:
    if x.dtype == dtypes.bool_:
        return Scalar.minimum if name in ("prod", "multiply", "amin") else Scalar.maximum
    combiners: dict[str, Combine] = {"amax": Scalar.maximum, "amin": Scalar.minimum}
    return combiners.get(name, Scalar.__mul__ if name in ("prod", "multiply") else Scalar.__add__)


@rule("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter(
    x: Tensor, axis: int, indices: Tensor, source: Operand, *, reduce: str | None = None
) -> Tensor:
    if indices.size == 0:
        return x
    target, indices, source = with_axis(x), with_axis(indices), cast(source, x.dtype)
    axis = target.axis(axis)
    part = source[tuple(slice(size) for size in indices.shape)] if source.rank else source
    result = tb.scatter(
        target,
        tb.broadcast_to(part, indices.shape),
        lambda i: tb.replaced(i, axis, indices.at(*i)),
        None if reduce is None else _combiner(reduce, x),
        independent=tb.replaced(range(indices.rank), axis),
    )
    return result.reshape(x.shape)


@rule("scatter_add.default")
def scatter_add(x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return scatter(x, axis, indices, source, reduce="sum")


@rule("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, axis: int, indices: Tensor, source: Tensor, name: str, *, include_self: bool = True
) -> Tensor:
    x = x.widened()
    if not include_self:
        lowest, highest = dtypes.limits(x.dtype)
        identity = {"prod": 1, "amax": lowest, "amin": highest}.get(name, 0)
        x = scatter(x, axis, indices, identity)
    result = scatter(x, axis, indices, source, reduce=name)
    if name != "mean":
        return result
    counts = scatter(tb.full(x.shape, int(include_self), x.dtype), axis, indices, 1, reduce="sum")
    return (tb.divide if x.is_float else tb.floor_divide)(result, tb.maximum(counts, 1))


@rule("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = tb.broadcast_shapes(x.shape, mask.shape)
    x, mask = (tb.flatten(tb.broadcast_to(y, shape)) for y in (x, mask))
    # The source's first element is the padding's, so that unmasked places have one to read.
    places = tb.cumsum(mask.astype(dtypes.int64), 0)
    return tb.where(mask, _take(tb.pad(tb.flatten(source), [(1, 0)]), places, 0), x).reshape(shape)


rule("nonzero")(tb.argwhere)


@rule("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = tb.broadcast_shapes(x.shape, mask.shape)
    return _take(
        tb.flatten(tb.broadcast_to(x, shape)), tb.flatnonzero(tb.broadcast_to(mask, shape)), 0
    )
