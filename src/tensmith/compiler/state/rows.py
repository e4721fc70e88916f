"""Feeds state back for many rows, each of its own length. An input names the rows of a call.

The model sees a batch that is padded on the left to its longest row. In memory, the rows come
first, and each starts at 0. The runtime sets the length to that of the longest row before a call,
and afterwards adds to each row's own what the call has added to that.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith, cf, memref, tensor, tsm, util
from tensmith.compiler.dialects.builtin import ModuleOp, RowLengths
from tensmith.compiler.dialects.idioms import as_value, cast_to, computed, empty, sizes_of
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.rewriting import permuting
from tensmith.compiler.rewriting.symbols import Symbols
from tensmith.compiler.state.feedback import Rewriter, declare, length_of, prefix, require_equal
from tensmith.compiler.state.pairs import Entry, Pair, Port
from tensmith.errors import CompileError
from tensmith.formats.manifest import RANDOM_VARIABLE, ROWS_INPUT

_Source = Callable[[ir.Builder, list[ir.Value], list[ir.Value], ir.Value | None], ir.Value]
"""Gives the element to store, from a point, the buffers to read, and its place in the row."""


def feed_back_by_row(
    module: ModuleOp, entries: list[Entry], pairs: list[Pair], capacity: int, rows: int
) -> None:
    _refuse_other_state(module)
    variables = declare(module, entries, pairs, capacity, rows)
    groups = {variables[pair.name].length: pair for pair in pairs if pair.axis is not None}
    symbols, builder = Symbols(module), ir.Builder.at_start(module.body)
    lengths = {}
    for longest in groups:
        own = util.GlobalOp("lengths", ir.TensorType((rows,), ir.types.i64), mutable=True)
        own.is_shared = True  # with the runtime
        lengths[longest] = symbols.define(builder, own)
    module.rows = rows
    module.row_lengths = tuple(
        RowLengths(
            variable=lengths[longest].sym_name,
            longest=longest,
            replaced_by=tuple(e.function.sym_name for e in pair.outputs if e not in pair.inputs),
            is_appended=any(pair.growth(e, pair.axis or 0) != 0 for e in pair.updaters),
        )
        for longest, pair in groups.items()
    )
    for entry in entries:
        own_pairs = [pair for pair in pairs if entry in pair.inputs or entry in pair.outputs]
        if ROWS_INPUT in entry.inputs:
            raise CompileError(f"rows adds an input {ROWS_INPUT!r}, but the model has one already")
        if own_pairs:
            _RowRewriter(entry, own_pairs, variables, capacity, rows, lengths).run()


def _refuse_other_state(module: ModuleOp) -> None:
    stored = {op.symbol.name for op in module.find(util.GlobalStoreOp)} - {RANDOM_VARIABLE}
    for op in module.find(util.GlobalOp):
        if op.is_mutable and op.sym_name in stored:
            raise CompileError(
                f"all rows would share the state {op.state_name or op.sym_name!r}; make it an "
                "input and an output with a batch axis, and name those in state"
            )


class _RowRewriter(Rewriter):
    def __init__(
        self,
        entry: Entry,
        pairs: list[Pair],
        variables: dict[str, util.GlobalOp],
        capacity: int,
        rows: int,
        lengths: dict[str, util.GlobalOp],
    ) -> None:
        super().__init__(entry, pairs, variables, capacity)
        self._row_count, self._lengths = rows, lengths
        self._paddings: dict[str, ir.Value] = {}
        ports = [(p.inputs.get(entry) or p.outputs[entry], p.batch_axis or 0) for p in pairs]
        self._batches = [entry.shapes.of(port.value)[axis] for port, axis in ports]
        self._batch_names = [*filter(None, (port.dim_name(axis) for port, axis in ports))]
        fixed = [size for size in self._batches if isinstance(size, int)]
        type = ir.TensorType((fixed[0] if fixed else ir.DYNAMIC,), ir.types.i64)
        self._rows = entry.function.body.add_argument(type)
        [self._batch] = sizes_of(self._top, self._rows)

    def _describe_ports(self) -> None:
        """Every name that a state has for its batch becomes that of the rows."""
        super()._describe_ports()
        entry, [name, *_] = self._entry, [*self._batch_names, ""]

        def renamed(attributes: Mapping[str, ir.Attribute]) -> dict[str, ir.Attribute]:
            names = [name if n in self._batch_names else n for n in attributes.get(tsm.DIMS, ())]
            return {**attributes, **({tsm.DIMS: tuple(names)} if names else {})}

        own: dict[str, ir.Attribute] = {tsm.NAME: ROWS_INPUT, tsm.DIMS: (name,)}
        inputs = [*map(renamed, entry.function.arg_attrs), own]
        if any(entry in pair.inputs for pair in self._pairs):  # An encoder takes no steps.
            for port, attributes in zip(entry.inputs.values(), inputs, strict=False):
                if port.dynamic_axes:
                    self._mark_batch(port, attributes)
            own[tsm.ROWS] = (self._row_count,)
        entry.function.arg_attrs = tuple(inputs)
        entry.function.res_attrs = tuple(map(renamed, entry.function.res_attrs))

    def _mark_batch(self, port: Port, attributes: dict[str, ir.Attribute]) -> None:
        """A first axis that seems to follow the length is likelier the batch, by another name."""
        shape, limits = self._entry.shapes.of(port.value), attributes.get(tsm.CAPACITY)
        axes = [n for n in port.dynamic_axes if shape[n] in self._batches]
        if axes := axes or ([0] if limits and limits[0] else []):
            attributes[tsm.ROWS] = tuple(self._row_count * (n in axes) for n in range(len(shape)))

    def _read(
        self, builder: ir.Builder, pair: Pair, whole: ir.Value, length: ir.Value | None
    ) -> ir.Value:
        padding = None if length is None else self._padding(pair)
        return self._picked(builder, pair, whole, length, padding)

    def _picked(
        self,
        builder: ir.Builder,
        pair: Pair,
        whole: ir.Value,
        length: ir.Value | None,
        padding: ir.Value | None,
    ) -> ir.Value:
        axis = self._variables[pair.name].axis
        source = whole if length is None else prefix(builder, whole, axis, length)
        read = builder.emit(
            tsm.ReadStateOp(source, whole.shaped.element, self._rows, padding, axis=axis)
        )
        order = permuting.inverse(pair.stored_order)
        return permuting.transposed(builder, self._entry.shapes, read, order)

    def _padding(self, pair: Pair) -> ir.Value:
        """By how much each row of the call is shorter than the longest."""
        variable, top = self._variables[pair.name], self._top
        if variable.length not in self._paddings:
            own = self._lengths[variable.length]
            lengths = top.emit(util.GlobalLoadOp(own.sym_name, own.type))
            longest = self._length(pair)

            def missing(row: Scalar) -> Scalar:
                length = top.emit(tensor.ExtractOp(lengths, [row.to(ir.types.index).value]))
                return Scalar(top, longest).to(ir.types.i64) - Scalar(top, length)

            output = empty(top, [self._batch], ir.types.i64)
            each = self._rows, ir.AffineMap.identity(1)
            self._paddings[variable.length] = computed(top, output, [each], missing)
        return self._paddings[variable.length]

    def _replaced(self, pair: Pair, whole: ir.Value, new: ir.Value) -> ir.Value:
        if pair.axis is not None and self._entry in pair.inputs:
            raise CompileError(
                f"with rows, the state {pair.name!r} must grow by a concatenation that starts with "
                "its old value; for a sliding window, keep the whole cache and mask it"
            )
        if pair.axis is not None:
            return super()._replaced(pair, whole, new)
        return self._write(self._end, pair, whole, new, None)

    def _write(
        self,
        builder: ir.Builder,
        pair: Pair,
        whole: ir.Value,
        part: ir.Value,
        start: ir.Value | None,
    ) -> ir.Value:
        def load(
            inner: ir.Builder, point: list[ir.Value], buffers: list[ir.Value], _: object
        ) -> ir.Value:
            return inner.emit(memref.LoadOp(buffers[0], point))

        grid = [as_value(builder, size) for size in sizes_of(builder, part)]
        op = self._scatter(builder, pair, whole, grid, [part], start, load)
        op.computes_input = (
            pair.axis is not None
        )  # Other state is computed from what it overwrites.
        return op.result

    def _scattered(
        self, pair: Pair, whole: ir.Value, pad: ir.Operation, parts: list[ir.Value], new: ir.Value
    ) -> ir.Value:
        """`GroupQueryAttention` knows each row's length, so it gets its rows without padding."""
        scatter, axis = new.op, pair.axis or 0
        assert isinstance(scatter, tsm.ProcedureOp)
        builder, start = ir.Builder.before(scatter), self._length(pair)
        end = builder.emit(arith.AddIOp(start, scatter.grid[axis]))
        problem = "the total length must be that of the longest row with the new positions, "
        require_equal(builder, problem, end, length_of(builder, pad.result, axis))
        self._note_length(builder, pair, end)
        source = partial(_element_of, scatter, axis)
        whole = self._scatter(
            builder, pair, whole, scatter.grid, scatter.inputs, start, source
        ).result
        scatter.replace_with(
            [cast_to(builder, self._picked(builder, pair, whole, end, None), new.type)]
        )
        return whole

    def _scatter(
        self,
        builder: ir.Builder,
        pair: Pair,
        whole: ir.Value,
        grid: Sequence[ir.Value],
        inputs: Sequence[ir.Value],
        start: ir.Value | None,
        source: _Source,
    ) -> tsm.ProcedureOp:
        """Writes the element for each point of `grid` to its row, from `start` of the batch on."""
        self._require_shape(builder, pair, grid, whole)
        is_padded = pair.axis is not None and self._entry in pair.inputs
        padding = [self._padding(pair)] if is_padded else []
        op = builder.insert(tsm.ProcedureOp(grid, [*inputs, self._rows, *padding], [whole]))
        rows, *paddings, target = op.buffers[len(inputs) :]
        with builder.inside(op.body):
            place = list(op.point)

            def of_row(buffer: ir.Value) -> Scalar:
                number = builder.emit(memref.LoadOp(buffer, [op.point[pair.batch_axis or 0]]))
                return Scalar(builder, number).to(ir.types.index)

            place[pair.batch_axis or 0], along = of_row(rows).value, None
            if pair.axis is not None and start is not None:
                first = Scalar(builder, start) - (of_row(*paddings) if paddings else 0)
                place[pair.axis] = along = (first + Scalar(builder, op.point[pair.axis])).value
            element = source(builder, op.point, op.buffers, along)
            builder.insert(memref.StoreOp(element, target, [place[n] for n in pair.stored_order]))
            builder.insert(tsm.YieldOp(()))
        return op

    def _require_shape(
        self, builder: ir.Builder, pair: Pair, sizes: Sequence[ir.Value], whole: ir.Value
    ) -> None:
        for axis, kept in zip(pair.stored_order, whole.shaped.shape, strict=True):
            if axis != pair.axis:
                wanted = as_value(builder, self._batch if axis == pair.batch_axis else kept)
                problem = f"axis {axis} of the state {pair.name!r} must have the size "
                require_equal(builder, problem, wanted, sizes[axis])


def _element_of(
    scatter: tsm.ProcedureOp,
    axis: int,
    builder: ir.Builder,
    point: list[ir.Value],
    buffers: list[ir.Value],
    along: ir.Value | None,
) -> ir.Value:
    """What `scatter` would store, with a check that it would do so at the end of the row."""
    copies = dict(zip(scatter.body.arguments[:-1], (*point, *buffers), strict=False))
    [store] = scatter.find(memref.StoreOp)
    for op in scatter.body.ops[:-1]:
        if scatter.buffers[-1] not in op.operands:
            builder.insert(op.clone(copies))
    assert along is not None
    is_next = builder.emit(arith.CmpIOp("eq", copies[store.indices[axis]], along))
    builder.insert(cf.assertion(is_next, "the length that is given for a row is not the row's own"))
    return copies.get(store.value, store.value)
