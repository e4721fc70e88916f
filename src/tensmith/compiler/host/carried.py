"""Makes control flow pass a buffer's dynamic offset, sizes and strides along with it."""

from collections.abc import Iterator

from tensmith.compiler.analysis import flow
from tensmith.compiler.dialects import arith, memref, scf
from tensmith.compiler.host.views import Views, dynamic_fields
from tensmith.compiler.ir import Block, Builder, MemRefType, Operation, Value, types


def forward_unchanged_buffers(function: Operation) -> None:
    """Stops carrying the buffers that are updated in place, so that they stay known allocations."""
    for op in reversed(list(function.walk())):
        if isinstance(op, arith.SelectOp) and isinstance(op.result.type, MemRefType):
            op = _select_as_branch(op)
        if channels := flow.structured_channels(op):
            for position in reversed(range(len(channels[0].receivers[0].values))):
                _forward(op, channels, position)


def _select_as_branch(select: arith.SelectOp) -> scf.IfOp:
    branch = Builder.before(select).insert(scf.IfOp(select.condition, [select.result.type]))
    for region, value in zip(branch.regions, (select.if_true, select.if_false), strict=True):
        region.blocks[0].insert(scf.YieldOp([value]))
    select.replace_with(branch.results)
    return branch


def _forward(op: Operation, channels: list[flow.Channel], position: int) -> None:
    if any(position >= len(channel.receivers[0].values) for channel in channels):
        return
    received = [each.values[position] for channel in channels for each in channel.receivers]
    sent = {_uncast(each.uses[position].value) for channel in channels for each in channel.senders}
    outside = sent.difference(received)
    if len(outside) != 1 or not isinstance(received[0].type, MemRefType):
        return
    [buffer] = outside
    if buffer.block.parent_op is op:
        return
    for value in received:
        value.replace_with(Builder.before(op).emit(memref.CastOp(buffer, value.type)))
    for channel in channels:
        channel.remove(position)


def _uncast(value: Value) -> Value:
    while isinstance(value.op, memref.CastOp):
        value = value.op.source
    return value


def receive_layouts(channel: flow.Channel, views: Views) -> None:
    """Adds values for the dynamic fields of each buffer, and views the buffer through them."""
    for receiver in channel.receivers:
        owner = receiver.owner
        builder = Builder.at_start(owner) if isinstance(owner, Block) else Builder.after(owner)
        for buffer in receiver.values:
            if isinstance(buffer.type, MemRefType):
                fields = [receiver.append(types.index) for _ in dynamic_fields(buffer.type)]
                uses = list(buffer.uses)
                view = views.describe(builder, buffer, fields)
                for use in uses:
                    use.set(view)


def send_layouts(sender: flow.Sender, views: Views) -> None:
    """The other half of `receive_layouts`."""
    builder = Builder.before(sender.op)
    sent = [use.value for use in sender.uses]
    if any(isinstance(value.type, MemRefType) for value in sent):
        flat = [views.flattened(builder, value) for value in sent]
        sender.send([*flat, *_fields(flat)])


def _fields(values: list[Value]) -> Iterator[Value]:
    for value in values:
        if isinstance(view := value.op, memref.ReinterpretCastOp):
            assert isinstance(value.type, MemRefType)
            entries = [*view.offsets, *view.sizes, *view.strides]
            fields = (entries[position] for position in dynamic_fields(value.type))
            yield from (field for field in fields if isinstance(field, Value))
