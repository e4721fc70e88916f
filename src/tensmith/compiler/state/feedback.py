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
from tensmith.compiler.dialects.idioms import cast_to
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.rewriting.symbols import Symbols
from tensmith.compiler.state.pairs import Entry, Pair
from tensmith.errors import CompileError


def feed_back(module: ir.Operation, entries: list[Entry], pairs: list[Pair], capacity: int) -> None:
    symbols, builder = Symbols(module), ir.Builder.at_start(module.body)
    lengths: dict[Hashable, util.GlobalOp] = {}
    variables = {}
    for pair in pairs:
        variable = variables[pair.name] = symbols.define(builder, _declare(pair, capacity))
        if pair.axis is not None:
            # Tensors that all start empty and always grow alike have one length.
            alike = tuple(
                (e in pair.inputs, e in pair.outputs, pair.growth(e, pair.axis)) for e in entries
            )
            if alike not in lengths:
                length = util.GlobalOp("length", ir.types.index, mutable=True)
                lengths[alike] = symbols.define(builder, length)
            variable.axis, variable.length = pair.axis, lengths[alike].sym_name
    for entry in entries:
        _mark_growing_inputs(entry, pairs, capacity)
        rewriter = _Rewriter(entry, capacity)
        for pair in pairs:
            if entry in pair.inputs or entry in pair.outputs:
                rewriter.keep(pair, variables[pair.name])
        rewriter.finish(pairs)


def _declare(pair: Pair, capacity: int) -> util.GlobalOp:
    type = pair.declared.value.shaped
    shape = tuple(capacity if n == pair.axis else size for n, size in enumerate(type.shape))
    if ir.DYNAMIC in shape:
        raise CompileError(
            f"the state {pair.name!r} has several dynamic sizes; pin some with shapes="
        )
    variable = util.GlobalOp(pair.name, ir.TensorType(shape, type.element), mutable=True)
    variable.state_name, variable.dtype = pair.name, pair.declared.attributes.get(tsm.DTYPE)
    return variable


def _mark_growing_inputs(entry: Entry, pairs: list[Pair], capacity: int) -> None:
    following, attributes = _sizes_that_follow(entry, pairs), []
    for port in entry.inputs.values():
        shape = entry.shapes.of(port.value) if port.dynamic_axes else ()
        limits = tuple(capacity if _variables([size]) & following else 0 for size in shape)
        attributes.append({**port.attributes, **({tsm.CAPACITY: limits} if any(limits) else {})})
    entry.function.arg_attrs = tuple(attributes)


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


class _Rewriter:
    def __init__(self, entry: Entry, capacity: int) -> None:
        self._entry, self._capacity = entry, capacity
        self._return = entry.function.returns[0]
        self._top = ir.Builder.at_start(entry.function.body, entry.function.location)
        self._end = ir.Builder.before(self._return)
        self._old_lengths: dict[str, ir.Value] = {}
        self._new_lengths: dict[str, ir.Value] = {}
        self._appended: list[str] = []
        self._named: dict[str, dict[ir.Value, None]] = defaultdict(dict)

    def keep(self, pair: Pair, variable: util.GlobalOp) -> None:
        self._top.location = self._end.location = ir.Location(layer=pair.name)
        old, new = pair.inputs.get(self._entry), pair.outputs.get(self._entry)
        whole = self._top.emit(util.GlobalLoadOp(variable.sym_name, variable.type))
        live = whole
        if old and pair.axis is not None:
            length = self._length(variable)
            self._named[old.dim_name(pair.axis)][length] = None
            live = _prefix(self._top, whole, pair.axis, length)
        if old:
            live = cast_to(self._top, live, old.value.type)
            old.value.replace_with(live)
        if new:
            value = self._return.values[new.position]
            if pair.axis is None:
                value = cast_to(self._end, value, whole.type)
            else:
                value = self._grown(variable, whole, live, value, pair.axis)
            self._end.insert(util.GlobalStoreOp(value, variable.sym_name))

    def finish(self, pairs: list[Pair]) -> None:
        for symbol, length in self._new_lengths.items():
            self._end.insert(util.GlobalStoreOp(length, symbol))
        self._require_equal_lengths()
        self._drop_ports(pairs)
        if self._appended:
            self._entry.function.appends = tuple(self._appended)

    def _require_equal_lengths(self) -> None:
        self._named.pop("", None)
        for name, (first, *others) in self._named.items():
            for other in others:
                equal = self._top.emit(arith.CmpIOp("eq", first, other))
                problem = f"the state has two sizes for {name!r}: "
                self._top.insert(cf.assertion(equal, problem, first, " and ", other))

    def _drop_ports(self, pairs: list[Pair]) -> None:
        entry, function = self._entry, self._entry.function
        gone = {pair.inputs[entry].position for pair in pairs if entry in pair.inputs}
        for position in sorted(gone, reverse=True):
            function.erase_input(position)
        gone = {pair.outputs[entry].position for pair in pairs if entry in pair.outputs}
        function.res_attrs = tuple(a for n, a in enumerate(function.res_attrs) if n not in gone)
        self._return.set_operands([v for n, v in enumerate(self._return.values) if n not in gone])
        function.update_type()

    def _length(self, variable: util.GlobalOp) -> ir.Value:
        symbol = variable.length
        if symbol not in self._old_lengths:
            load = util.GlobalLoadOp(symbol, ir.types.index)
            load.capacity = self._capacity
            self._old_lengths[symbol] = self._top.emit(load)
        return self._old_lengths[symbol]

    def _grown(
        self, variable: util.GlobalOp, whole: ir.Value, live: ir.Value, new: ir.Value, axis: int
    ) -> ir.Value:
        """`whole` with `new` at its start. What only lengthens `live` does so where that lies."""
        first = new
        while isinstance(first.op, tsm.ProcedureOp):  # such as a scatter into the new rows
            first = first.op.outputs[first.index]
        op, rows = first.op, _last_rows(new, first, axis)
        if op and op.block is self._return.block and op.operands[:1] == [live]:
            builder = ir.Builder.before(op)
            if parts := _appended(builder, op, axis):
                whole, end = self._insert(builder, variable, whole, parts, self._length(variable))
                op.replace_with([cast_to(builder, _prefix(builder, whole, axis, end), first.type)])
                if new is first:
                    self._appended.append(variable.sym_name)
                    return whole
                if rows is not None:
                    self._note_rewinding(variable, end, rows)
        return self._insert(self._end, variable, whole, [new], arith.constant(self._end, 0))[0]

    def _note_rewinding(self, variable: util.GlobalOp, end: ir.Value, rows: ir.Value) -> None:
        """A call that writes more `rows` than it adds says so, by first cutting the length back."""
        kept = self._end.emit(arith.SubIOp(end, rows))
        self._end.insert(util.GlobalStoreOp(kept, variable.length)).before_work = True
        self._appended.append(variable.sym_name)

    def _insert(
        self,
        builder: ir.Builder,
        variable: util.GlobalOp,
        whole: ir.Value,
        parts: list[ir.Value],
        start: ir.Value,
    ) -> tuple[ir.Value, ir.Value]:
        """Returns the new `whole`, and where the last of `parts` ends in it."""
        axis, symbol = variable.axis, variable.length
        sizes = [builder.emit(tensor.DimOp(part, arith.constant(builder, axis))) for part in parts]
        ends = [*accumulate(sizes, lambda a, b: builder.emit(arith.AddIOp(a, b)), initial=start)]
        if symbol not in self._new_lengths:
            self._new_lengths[symbol] = ends[-1]
            self._require_room(builder, ends[-1], variable.state_name)
        for part, offset, size in zip(parts, ends, sizes, strict=False):
            static = part.shaped.shape[axis]
            offsets, extents, strides = _window(
                whole, axis, offset, size if static == ir.DYNAMIC else static
            )
            part = cast_to(builder, part, ir.types.tensor_type(extents, part.shaped.element))
            whole = builder.emit(tensor.InsertSliceOp(part, whole, offsets, extents, strides))
        return whole, ends[-1]

    def _require_room(self, builder: ir.Builder, length: ir.Value, name: str) -> None:
        fits = builder.emit(arith.CmpIOp("sle", length, arith.constant(builder, self._capacity)))
        problem = f"this call would grow the state {name!r} past its capacity of {self._capacity}"
        advice = "reset the model, or compile it with a larger capacity"
        builder.insert(cf.assertion(fits, problem, ", to ", length, "; ", advice, input_error=True))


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


def _last_rows(new: ir.Value, grown: ir.Value, axis: int) -> ir.Value | None:
    """How many rows at the end of `grown` are replaced, if nothing else tells `new` from it."""
    op = new.op
    if isinstance(op, tsm.ProcedureOp) and op.outputs[new.index] is grown:
        return op.grid[axis] if op.last_rows == axis else None
    return None


def _window(
    whole: ir.Value, axis: int, start: Mixed, size: Mixed
) -> tuple[list[Mixed], list[Mixed], list[Mixed]]:
    shape = whole.shaped.shape
    offsets = [start if n == axis else 0 for n in range(len(shape))]
    sizes = [size if n == axis else extent for n, extent in enumerate(shape)]
    return offsets, sizes, [1] * len(shape)


def _prefix(builder: ir.Builder, whole: ir.Value, axis: int, length: ir.Value) -> ir.Value:
    return builder.emit(tensor.ExtractSliceOp(whole, *_window(whole, axis, 0, length)))
