"""Keeps caches in 16 bits. Only what is new is rounded, so a cache still grows where it lies:

%all = concat %past, %new     =>     %kept = concat %past, truncf(%new)
                                     %all = extf(%kept)
"""

from tensmith.compiler import ir
from tensmith.compiler.dialects import memref, tensor, tsm
from tensmith.compiler.dialects.idioms import computed, empty_like
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.state.pairs import Pair
from tensmith.errors import CompileError


def narrow_caches(pairs: list[Pair], element: ir.Type) -> None:
    """A tensor of a fixed size that each call updates would gather errors, so it is no cache."""
    caches = [
        pair
        for pair in pairs
        if pair.declared.value.shaped.element in (ir.types.f32, element)
        and (pair.axis is not None or not pair.updaters)
    ]
    if not caches:
        raise CompileError(f'cache="{element}" needs a cache of float32, but the state has none')
    for pair in caches:
        if pair.declared.value.shaped.element != element:
            _narrow(pair, element)


def _narrow(pair: Pair, element: ir.Type) -> None:
    narrowed: dict[ir.Value, ir.Value] = {}
    for entry, port in pair.inputs.items():
        top = ir.Builder.at_start(entry.function.body, ir.Location(layer=pair.name))
        narrowed[_retype(top, port.value, element)] = port.value
    for entry, port in pair.outputs.items():
        use = entry.function.returns[0].uses[port.position]
        end = ir.Builder.before(use.op)
        end.location = ir.Location(layer=pair.name)
        use.set(_extended(use.value, narrowed, element) or _converted(end, use.value, element))


def _extended(new: ir.Value, narrowed: dict[ir.Value, ir.Value], to: ir.Type) -> ir.Value | None:
    """If `new` is made by adding to the old tensor, that is done in the narrow type."""
    op = new.op
    if new in narrowed or op is None:
        return narrowed.get(new)
    is_scatter = isinstance(op, tsm.ProcedureOp) and op.last_rows is not None
    if not (is_scatter or isinstance(op, tensor.ConcatOp | tensor.PadOp | tensor.CastOp)):
        return None
    base = op.uses[-1 if is_scatter else 0]
    if (old := _extended(base.value, narrowed, to)) is None:
        return None
    base.set(old)
    if isinstance(op, tsm.ProcedureOp):
        _store_narrow(op.buffers[-1], to)
    elif isinstance(op, tensor.PadOp):
        [fill] = op.body.terminator.uses
        _round(fill, to, before=fill.op if fill.value.block is op.body else op)
    else:
        for use in op.uses[1:]:
            use.set(_converted(ir.Builder.before(op), use.value, to))
    _retype(ir.Builder.after(op), new, to)
    return new


def _store_narrow(buffer: ir.Value, element: ir.Type) -> None:
    buffer.type = buffer.shaped.with_element(element)
    for user in buffer.users:
        if isinstance(user, memref.StoreOp):
            _round(user.uses[0], element, before=user)
        else:  # A scatter that combines nothing has no use for the old element.
            user.erase()


def _round(use: ir.Use, element: ir.Type, before: ir.Operation) -> None:
    use.set(Scalar(ir.Builder.before(before), use.value).to(element).value)


def _retype(builder: ir.Builder, value: ir.Value, element: ir.Type) -> ir.Value:
    """Returns what its users get instead, which has the type that it had."""
    uses, wide = list(value.uses), value.shaped.element
    value.type = value.shaped.with_element(element)
    widened = _converted(builder, value, wide)
    for use in uses:
        use.set(widened)
    return widened


def _converted(builder: ir.Builder, value: ir.Value, element: ir.Type) -> ir.Value:
    output = empty_like(builder, value, value.shaped.with_element(element))
    whole = value, ir.AffineMap.identity(value.shaped.rank)
    return computed(builder, output, [whole], lambda x: x.to(element))
