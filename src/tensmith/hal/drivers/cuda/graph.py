"""A chain of launches as a CUDA graph, whose nodes change with the binding table."""

from __future__ import annotations

import ctypes
import struct
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

from tensmith.formats.ptx import ELEMENTS, PROMOTIONS, SWIZZLES, TensorMap
from tensmith.hal.buffer import Ref
from tensmith.hal.drivers.cuda import binding as cu
from tensmith.hal.drivers.cuda.api import Api, CudaError
from tensmith.hal.drivers.cuda.command_buffer import Launch
from tensmith.hal.drivers.cuda.context import Context, Handle
from tensmith.hal.drivers.cuda.mover import COPIES, mover
from tensmith.hal.drivers.gpu.memory import round_up
from tensmith.hal.errors import UsageError

Key: TypeAlias = int | str | tuple[str, int]
Values: TypeAlias = dict[Key, Any]
"""What may change between submissions: the address of each slot and of each of `AREAS`, and the
parameters that tensor maps name, under `("parameter", place)`; and the source, the target and the
size of the "upload" and the "download" of all that is small.

A graph takes the same dict for the same values, so it is replaced and never edited."""

AREAS = "statuses", "parameters", "scratch", "counters"

_MAP_BYTES = 128
_TRANSFER_WORKGROUPS = 32
_EARLY = cu.GraphEdgeData(
    from_port=cu.GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, type=cu.GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
)


def address_of(ref: Ref, values: Values) -> int:
    target, offset, _ = ref
    start: int = values[target] if type(target) is int else target.address  # type: ignore[union-attr]
    return start + offset


class Node:
    """One piece of a launch, and the memory that holds its arguments."""

    def __init__(self, launch: Launch, first: tuple[int, ...], grid: tuple[int, ...]) -> None:
        function, kernel = launch.function, launch.function.kernel
        self.launch, self.handle, self._first = launch, ctypes.c_void_p(), first
        self.keys: set[Key] = {*AREAS, *(ref[0] for ref in launch.bindings if type(ref[0]) is int)}
        self.keys.update(("parameter", launch.constants[number]) for number in function.watched)
        bindings, constants = len(launch.bindings), len(launch.constants)
        self._format = f"<4Q4I{bindings}Q{constants}q"
        *offsets, size = accumulate([8] * 4 + [4] * 4 + [8] * (bindings + constants), initial=0)
        self._memory = (ctypes.c_char * (size + _MAP_BYTES * (len(kernel.maps) + 1)))()
        start = ctypes.addressof(self._memory)
        first_map = round_up(start + size, _MAP_BYTES)
        self._maps = [first_map + _MAP_BYTES * number for number in range(len(kernel.maps))]
        self._mapped: list[object] = [None] * len(kernel.maps)
        places = [start + offset for offset in offsets] + self._maps
        self._places = (ctypes.c_void_p * len(places))(*places)
        self.parameters = cu.KernelNodeParams(
            function.handle,
            grid,
            (kernel.threads, 1, 1),
            kernel.shared_bytes,
            ctypes.addressof(self._places),
        )

    def bind(self, api: Api, values: Values) -> None:
        launch = self.launch
        addresses = [address_of(ref, values) for ref in launch.bindings]
        struct.pack_into(
            self._format,
            self._memory,
            0,
            values["statuses"] + 4 * (launch.status or 0),
            values["parameters"],
            values["scratch"],
            values["counters"] + 4 * launch.first_counter,
            *self._first,
            0,
            *addresses,
            *launch.constants,
        )
        if not self._maps:
            return
        named = {f"p{n}": values["parameter", launch.constants[n]] for n in launch.function.watched}
        for number, each in enumerate(launch.function.kernel.maps):
            if (source := (addresses[each.binding], named)) != self._mapped[number]:
                _encode(api, self._maps[number], launch, each, *source)
                self._mapped[number] = source


class Transfer(Node):
    """A small copy between host and card. A kernel starts it sooner than a copy engine would."""

    def __init__(self, context: Context, key: Key) -> None:
        launch = Launch(mover(context), ((0, 0, 0),) * 2, (0, COPIES), {}, None, 0, None)
        super().__init__(launch, (0, 0, 0), (_TRANSFER_WORKGROUPS, 1, 1))
        self.keys, self._key = {key}, key

    def bind(self, api: Api, values: Values) -> None:
        struct.pack_into(self._format, self._memory, 0, *[0] * 8, *values[self._key], COPIES)


def _encode(
    api: Api, place: int, launch: Launch, it: TensorMap, address: int, named: dict[str, int]
) -> None:
    sizes, strides, (offset,), *corners = (
        [launch.evaluate(formula, named) for formula in formulas]
        for formulas in (it.sizes, it.strides, [it.offset], *(it.windows or ()))
    )
    if not all(sizes):
        return
    words, counts = ctypes.c_uint64 * len(sizes), ctypes.c_uint * len(sizes)
    tensor = (
        ELEMENTS.index(it.element),
        len(sizes),
        address + offset,
        words(*sizes),
        words(*strides),
    )
    steps = counts(*(it.steps or [1] * len(sizes)))
    layout = steps, 0, SWIZZLES.index(it.swizzle), PROMOTIONS.index(it.promotion), 0
    try:
        if it.windows:
            lower, upper = ((ctypes.c_int * len(corner))(*corner) for corner in corners)
            api.cuTensorMapEncodeIm2col(place, *tensor, lower, upper, *it.box, *layout)
        else:
            api.cuTensorMapEncodeTiled(place, *tensor, counts(*it.box), *layout)
    except CudaError as error:
        raise UsageError(
            f"{launch.function.kernel.name} has a tensor map that CUDA refuses, with the sizes "
            f"{sizes} and the strides {strides} at {address + offset:#x}: {it}; {error}"
        ) from None


class Graph:
    """One thread uses it at a time, inside its context."""

    def __init__(
        self,
        context: Context,
        launches: Sequence[Launch],
        values: Values,
        uploads: bool,
        downloads: bool,
        timed: bool,
    ) -> None:
        self._context, self._values = context, values
        api = self._api = context.api
        self._graph = context.create(api.cuGraphCreate, api.cuGraphDestroy, 0)
        self._last: ctypes.c_void_p | None = None
        self._users: dict[Key, list[Node]] = defaultdict(list)
        self.events: list[Handle] = []
        """If it is timed, those before and after each dispatch."""
        if uploads:
            self._add(Transfer(context, "upload"), starts_early=False)
        follows_event = False
        may_start_early = not (timed or uploads)  # A kernel may read parameters before it waits.
        for launch in launches:
            is_timed = timed and launch.status is not None
            if is_timed:
                self.events.append(self.events[-1] if follows_event else self._add_event())
            for piece in launch.pieces():
                self._add(Node(launch, *piece), launch.function.starts_early and may_start_early)
                may_start_early = not timed
            if follows_event := is_timed:
                self.events.append(self._add_event())
        if downloads:
            self._add(Transfer(context, "download"), mover(context).starts_early and not timed)
        instantiate = api.cuGraphInstantiateWithFlags
        self._ready = context.create(instantiate, api.cuGraphExecDestroy, self._graph, 0)

    def launch(self, stream: Handle, values: Values) -> None:
        if values is not self._values:
            self._update(values)
        self._api.cuGraphLaunch(self._ready, stream)

    def _update(self, values: Values) -> None:
        before, self._values = self._values, {}  # After a failure, every node is out of date.
        changed = [key for key, value in values.items() if before.get(key) != value]
        for node in {node for key in changed for node in self._users[key]}:
            node.bind(self._api, values)
            self._api.cuGraphExecKernelNodeSetParams_v2(self._ready, node.handle, node.parameters)
        self._values = values

    def _add(self, node: Node, starts_early: bool) -> None:
        api, function = self._api, node.launch.function
        node.bind(api, self._values)
        try:
            api.cuGraphAddKernelNode_v2(node.handle, self._graph, None, 0, node.parameters)
            if function.is_clustered:
                attribute = cu.LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
                value = cu.LaunchAttribute(value=function.kernel.cluster).value
                api.cuGraphKernelNodeSetAttribute(node.handle, attribute, value)
        except CudaError as error:
            raise CudaError(f"cannot launch {function.kernel.name}: {error}", error.code) from None
        self._chain(node.handle, starts_early)
        for key in node.keys:
            self._users[key].append(node)

    def _add_event(self) -> Handle:
        event, node = self._context.create_event(cu.EVENT_DEFAULT), ctypes.c_void_p()
        self._api.cuGraphAddEventRecordNode(node, self._graph, None, 0, event)
        self._chain(node, starts_early=False)
        return event

    def _chain(self, node: ctypes.c_void_p, starts_early: bool) -> None:
        if self._last and starts_early:
            self._api.cuGraphAddDependencies_v2(self._graph, self._last, node, _EARLY, 1)
        elif self._last:
            self._api.cuGraphAddDependencies(self._graph, self._last, node, 1)
        self._last = node
