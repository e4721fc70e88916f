"""Which accesses to buffers have to wait for which."""

from collections.abc import Hashable, Iterator

from tensmith.compiler.analysis.flow import is_entry_point
from tensmith.compiler.dialects import hal_commands, memref, tsm, util
from tensmith.compiler.host.views import base_of
from tensmith.compiler.ir import Block, Value

_ANY_CARRIED, _ANY_ALLOCATION = "carried", "allocation"


class Accesses:
    """The bases that unfinished work reads and writes."""

    def __init__(self) -> None:
        self._touched: set[Hashable] = set()
        self._written: set[Hashable] = set()

    def add(self, launch: tsm.LaunchOp) -> None:
        for buffer, writes in accesses_of(launch):
            self.note(buffer, writes)

    def note(self, buffer: Value, writes: bool) -> None:
        names, _ = _aliasing(buffer)
        self._touched.update(names)
        if writes:
            self._written.update(names)

    def conflict_with(self, buffer: Value, writes: bool) -> bool:
        _, aliases = _aliasing(buffer)
        return not (self._touched if writes else self._written).isdisjoint(aliases)


def accesses_of(launch: tsm.LaunchOp) -> Iterator[tuple[Value, bool]]:
    """Each binding's base, and whether the kernel writes to it."""
    written = launch.written
    return ((base_of(buffer), n in written) for n, buffer in enumerate(launch.buffers))


def _aliasing(buffer: Value) -> tuple[list[Hashable], list[Hashable]]:
    """The names that a buffer goes by, and those of the buffers that it may be."""
    base = base_of(buffer)
    is_input = isinstance(base.owner, Block) and _is_entry_block(base.owner)
    if is_input or isinstance(base.op, hal_commands.ArenaSliceOp | memref.GetGlobalOp):
        return [base], [base]
    is_state = isinstance(base.op, util.GlobalLoadOp) and base.op.in_place
    if is_state or isinstance(base.op, memref.AllocLike):
        return [base, _ANY_ALLOCATION], [base, _ANY_CARRIED]
    return [_ANY_CARRIED], [_ANY_CARRIED, _ANY_ALLOCATION]


def _is_entry_block(block: Block) -> bool:
    function = block.parent_op
    return function is not None and is_entry_point(function) and block is function.body
