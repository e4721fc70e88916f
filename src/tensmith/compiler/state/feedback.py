"""Turns inputs and outputs that are fed back into mutable globals.

A tensor that grows lies at the start of a global of its full capacity, and its length is another:

    %all = concat %past, %new     =>     %kept = insert_slice %new into %cache[%length]
                                         %all = extract_slice %kept[0][%length + %count]
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith, cf, linalg, tensor, tsm, util
from tensmith.compiler.dialects.idioms import cast_to, sizes_of
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.rewriting.symbols import Symbols
from tensmith.compiler.state.pairs import Entry, Pair
from tensmith.errors import CompileError


def feed_back(module: ir.Operation, entries: list[Entry], pairs: list[Pair], capacity: int) -> None:
    variables = declare(module, entries, pairs, capacity)
    for entry in entries:
        own = [pair for pair in pairs if entry in pair.inputs or entry in pair.outputs]
        Rewriter(entry, own, variables, capacity).run()


def declare(
    module: ir.Operation, entries: list[Entry], pairs: list[Pair], capacity: int, rows: int = 0
) -> dict[str, util.GlobalOp]:
    """The global of each pair, by its name."""
    symbols, builder = Symbols(module), ir.Builder.at_start(module.body)
    lengths: dict[Hashable, util.GlobalOp] = {}
    variables = {}
    for pair in pairs:
        variable = variables[pair.name] = symbols.define(builder, _global(pair, capacity, rows))
        if pair.axis is not None:
            # Tensors that all start empty and always grow alike have one length.
            alike = tuple(
                (e in pair.inputs, e in pair.outputs, pair.growth(e, pair.axis)) for e in entries
            )
            if alike not in lengths:
                length = util.GlobalOp("length", ir.types.index, mutable=True)
                lengths[alike] = symbols.define(builder, length)
            variable.axis = pair.stored_order.index(pair.axis)
            variable.length = lengths[alike].sym_name
    return variables


def _global(pair: Pair, capacity: int, rows: int) -> util.GlobalOp:
    type, limits = pair.declared.value.shaped, {pair.axis: capacity, pair.batch_axis: rows}
    shape = tuple(limits.get(axis, type.shape[axis]) for axis in pair.stored_order)
    if ir.DYNAMIC in shape:
        raise CompileError(
            f"the state {pair.name!r} has several dynamic sizes; pin some with shapes="
        )
    variable = util.GlobalOp(pair.name, ir.TensorType(shape, type.element), mutable=True)
    variable.state_name, variable.dtype = pair.name, pair.declared.attributes.get(tsm.DTYPE)
    return variable


def _sizes_that_follow(entry: Entry, pairs: list[Pair]) -> set[ir.expr.Var]:
    """The inputs' sizes that may grow with the state, as a mask's does. Only speed rests on it."""
    shapes = entry.shapes
    growing = [(p, p.axis) for p in pairs if p.axis is not None and entry in p.inputs]
    held = _variables([shapes.of(pair.inputs[entry].value)[axis] for pair, axis in growing])
    steady = _variables([pair.growth(entry, axis) for pair, axis in growing])
    if not growing or steady & held:  # The new length is given, and not how much is added.
        return steady
    for check in entry.function.find(cf.AssertOp):
        test = check.condition.op
        if isinstance(test, arith.CmpIOp) and test.lhs.type == ir.types.index:
            compared = _variables([shapes.index(side) for side in test.operands])
            if compared & steady and not compared & held:
                steady |= compared
    tensors = [port.value for port in entry.inputs.values() if port.dynamic_axes]
    return _variables([size for value in tensors for size in shapes.of(value)]) - steady


def _variables(indices: Sequence[ir.Index]) -> set[ir.expr.Var]:
    return {variable for index in indices for variable in ir.expr.variables(index)}


class Rewriter:
    """Makes one entry point keep its pairs. A subclass may lay them out otherwise in memory."""

    def __init__(
        self, entry: Entry, pairs: list[Pair], variables: dict[str, util.GlobalOp], capacity: int
    ) -> None:
        self._entry, self._pairs = entry, pairs
        self._variables, self._capacity = variables, capacity
        self._return = entry.function.returns[0]
        self._top = ir.Builder.at_start(entry.function.body, entry.function.location)
        self._end = ir.Builder.before(self._return)
        self._old_lengths: dict[str, ir.Value] = {}
        self._new_lengths: dict[str, ir.Value] = {}
        self._appended: list[str] = []
        self._named: dict[str, dict[ir.Value, None]] = defaultdict(dict)

    def run(self) -> None:
        self._describe_ports()
        for pair in self._pairs:
            self._keep(pair)
        for symbol, length in self._new_lengths.items():
            self._end.insert(util.GlobalStoreOp(length, symbol))
        self._require_equal_lengths()
        self._drop_ports()
        if self._appended:
            self._entry.function.appends = tuple(self._appended)

    def _describe_ports(self) -> None:
        """Marks the inputs' sizes that change with the state, so that they key no recording."""
        entry, attributes = self._entry, []
        following = _sizes_that_follow(entry, self._pairs)
        for port in entry.inputs.values():
            shape = entry.shapes.of(port.value) if port.dynamic_axes else ()
            limits = tuple(self._capacity if _variables([n]) & following else 0 for n in shape)
            attributes.append(
                {**port.attributes, **({tsm.CAPACITY: limits} if any(limits) else {})}
            )
        entry.function.arg_attrs = tuple(attributes)

    def _keep(self, pair: Pair) -> None:
        variable = self._variables[pair.name]
        self._top.location = self._end.location = ir.Location(layer=pair.name)
        old, new = pair.inputs.get(self._entry), pair.outputs.get(self._entry)
        whole = live = self._top.emit(util.GlobalLoadOp(variable.sym_name, variable.type))
        if old:
            length = None if pair.axis is None else self._length(pair)
            if pair.axis is not None and length is not None:
                self._named[old.dim_name(pair.axis)][length] = None
            live = cast_to(self._top, self._read(self._top, pair, whole, length), old.value.type)
            old.value.replace_with(live)
        if new and (value := self._return.values[new.position]) is not live:
            grown = self._grown(pair, whole, live, value, pair.axis) if old else None
            value = grown or self._replaced(pair, whole, value)
            self._end.insert(util.GlobalStoreOp(value, variable.sym_name))

    def _require_equal_lengths(self) -> None:
        """Axes of one name were taken to be equal, but a signature no longer has the state's."""
        self._named.pop("", None)
        states = {pair.name for pair in self._pairs}
        for port in (port for port in self._entry.inputs.values() if port.name not in states):
            for axis in port.dynamic_axes:
                for length in list(self._named.get(port.dim_name(axis), ()))[:1]:
                    problem = f"axis {axis} of input {port.name!r} must be as long as the state, "
                    require_equal(
                        self._top, problem, length, length_of(self._top, port.value, axis)
                    )
        for name, (first, *others) in self._named.items():
            for other in others:
                equal = self._top.emit(arith.CmpIOp("eq", first, other))
                problem = f"the state has two sizes for {name!r}: "
                self._top.insert(cf.assertion(equal, problem, first, " and ", other))

    def _drop_ports(self) -> None:
        entry, function = self._entry, self._entry.function
        gone = {pair.inputs[entry].position for pair in self._pairs if entry in pair.inputs}
        for position in sorted(gone, reverse=True):
            function.erase_input(position)
        gone = {pair.outputs[entry].position for pair in self._pairs if entry in pair.outputs}
        function.res_attrs = tuple(a for n, a in enumerate(function.res_attrs) if n not in gone)
        self._return.set_operands([v for n, v in enumerate(self._return.values) if n not in gone])
        function.update_type()

    def _length(self, pair: Pair) -> ir.Value:
        symbol = self._variables[pair.name].length
        if symbol not in self._old_lengths:
            load = util.GlobalLoadOp(symbol, ir.types.index)
            load.capacity = self._capacity
            self._old_lengths[symbol] = self._top.emit(load)
        return self._old_lengths[symbol]

    def _read(
        self, builder: ir.Builder, pair: Pair, whole: ir.Value, length: ir.Value | None
    ) -> ir.Value:
        """The state as the model sees it."""
        return whole if length is None else prefix(builder, whole, pair.axis or 0, length)

    def _write(
        self, builder: ir.Builder, pair: Pair, whole: ir.Value, part: ir.Value, start: ir.Value
    ) -> ir.Value:
        """`whole` with `part` in it, from `start` on."""
        axis = pair.axis or 0
        offsets, extents, strides = _window(whole, axis, start, sizes_of(builder, part)[axis])
        part = cast_to(builder, part, ir.types.tensor_type(extents, part.shaped.element))
        return builder.emit(tensor.InsertSliceOp(part, whole, offsets, extents, strides))

    def _replaced(self, pair: Pair, whole: ir.Value, new: ir.Value) -> ir.Value:
        """`whole` with `new` at its start."""
        if pair.axis is None:
            return cast_to(self._end, new, whole.type)
        return self._insert(self._end, pair, whole, [new], arith.constant(self._end, 0))[0]

    def _grown(
        self, pair: Pair, whole: ir.Value, live: ir.Value, new: ir.Value, axis: int | None
    ) -> ir.Value | None:
        """The new `whole`, if `new` starts by lengthening `live`. It does so where that lies."""
        first = new
        while isinstance(step := first.op, tsm.ProcedureOp | tsm.AlternativeOp):
            # Such as a scatter into the new rows.
            first = (step.outputs if isinstance(step, tsm.ProcedureOp) else step.usual)[first.index]
        op = first.op
        if (
            axis is None
            or not op
            or op.block is not self._return.block
            or op.operands[:1] != [live]
        ):
            return None
        if not (parts := _appended(ir.Builder.before(op), op, axis)):
            return None
        if new is not first and not _writes_last_rows(new, first, axis):
            return self._replaced(pair, self._lengthened(pair, whole, op, parts)[0], new)
        self._appended.append(self._variables[pair.name].sym_name)
        if new is first:
            return self._lengthened(pair, whole, op, parts)[0]
        return self._scattered(pair, whole, op, parts, new)

    def _lengthened(
        self, pair: Pair, whole: ir.Value, op: ir.Operation, parts: list[ir.Value]
    ) -> tuple[ir.Value, ir.Value]:
        """Replaces `op`, which appends `parts`. Returns the new `whole` and its length."""
        builder = ir.Builder.before(op)
        whole, end = self._insert(builder, pair, whole, parts, self._length(pair))
        op.replace_with([cast_to(builder, self._read(builder, pair, whole, end), op.result.type)])
        return whole, end

    def _scattered(
        self, pair: Pair, whole: ir.Value, pad: ir.Operation, parts: list[ir.Value], new: ir.Value
    ) -> ir.Value:
        """A call that writes more rows than it adds says so, by first cutting the length back."""
        assert isinstance(new.op, tsm.ProcedureOp)
        whole, end = self._lengthened(pair, whole, pad, parts)
        kept = self._end.emit(arith.SubIOp(end, new.op.grid[pair.axis or 0]))
        store = util.GlobalStoreOp(kept, self._variables[pair.name].length)
        self._end.insert(store).before_work = True
        return self._replaced(pair, whole, new)

    def _insert(
        self,
        builder: ir.Builder,
        pair: Pair,
        whole: ir.Value,
        parts: list[ir.Value],
        start: ir.Value,
    ) -> tuple[ir.Value, ir.Value]:
        """Returns the new `whole`, and where the last of `parts` ends in it."""
        sizes = [length_of(builder, part, pair.axis or 0) for part in parts]
        ends = [*accumulate(sizes, lambda a, b: builder.emit(arith.AddIOp(a, b)), initial=start)]
        self._note_length(builder, pair, ends[-1])
        for part, offset in zip(parts, ends, strict=False):
            whole = self._write(builder, pair, whole, part, offset)
        return whole, ends[-1]

    def _note_length(self, builder: ir.Builder, pair: Pair, length: ir.Value) -> None:
        """Checks that there is room, for the first of the tensors that grow alike."""
        if self._new_lengths.setdefault(self._variables[pair.name].length, length) is not length:
            return
        capacity = self._capacity
        fits = builder.emit(arith.CmpIOp("sle", length, arith.constant(builder, capacity)))
        problem = f"this call would grow the state {pair.name!r} past its capacity of {capacity}"
        advice = "reset the model, or compile it with a larger capacity"
        builder.insert(cf.assertion(fits, problem, ", to ", length, "; ", advice, input_error=True))


def require_equal(builder: ir.Builder, problem: str, wanted: ir.Value, given: ir.Value) -> None:
    equal = builder.emit(arith.CmpIOp("eq", wanted, given))
    builder.insert(cf.assertion(equal, problem, wanted, ", got ", given, input_error=True))


def length_of(builder: ir.Builder, value: ir.Value, axis: int) -> ir.Value:
    return builder.emit(tensor.DimOp(value, arith.constant(builder, axis)))


def _appended(builder: ir.Builder, op: ir.Operation, axis: int) -> list[ir.Value]:
    """What `op` adds to the end of its first operand along `axis`, if that is all that it does."""
    if isinstance(op, tensor.ConcatOp) and op.axis == axis:
        return op.inputs[1:]
    if not isinstance(op, tensor.PadOp) or op.body.first is not op.body.last:
        return []
    [fill], shape = op.body.terminator.operands, op.source.shaped.shape
    others = (*op.low, *op.high[:axis], *op.high[axis + 1 :])
    if fill.block is op.body or any(width != 0 for width in others):
        return []
    sizes = [op.high[axis] if n == axis else size for n, size in enumerate(shape)]
    return [builder.emit(linalg.FillOp(fill, builder.emit(tensor.EmptyOp(sizes, fill.type))))]


def _writes_last_rows(new: ir.Value, grown: ir.Value, axis: int) -> bool:
    """Whether nothing but some rows at the end tells `new` from `grown`."""
    op = new.op
    return (
        isinstance(op, tsm.ProcedureOp) and op.outputs[new.index] is grown and op.last_rows == axis
    )


def _window(
    whole: ir.Value, axis: int, start: Mixed, size: Mixed
) -> tuple[list[Mixed], list[Mixed], list[Mixed]]:
    shape = whole.shaped.shape
    offsets = [start if n == axis else 0 for n in range(len(shape))]
    sizes = [size if n == axis else extent for n, extent in enumerate(shape)]
    return offsets, sizes, [1] * len(shape)


def prefix(builder: ir.Builder, whole: ir.Value, axis: int, length: ir.Value) -> ir.Value:
    return builder.emit(tensor.ExtractSliceOp(whole, *_window(whole, axis, 0, length)))
