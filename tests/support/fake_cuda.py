"""An imitation of `libcuda` with one H100, which checks how it is called.

Its memory is the host's. Streams do their work only when they are waited for, so a missing wait
gives a wrong result. A kernel runs as its twin in `TWINS`, and does nothing if it has none.

`python -m support.fake_cuda script.py ...` runs a script on it.
"""

import ctypes
import itertools
import re
import runpy
import sys
import threading
import traceback
from collections import Counter, deque
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from tensmith.hal.drivers.cuda import api
from tensmith.hal.drivers.cuda import binding as cu

TWINS = {}
CORES = 132
_ERROR_NAMES = {code: name for name, code in vars(cu).items() if name.startswith("ERROR_")}
_NEEDS_NO_CONTEXT = re.compile("cu(Init|Driver|GetError|Device|CtxPush)")
_MAKERS = {"cuStreamCreate": "stream", "cuEventCreate": "event", "cuGraphCreate": "graph"}
_DESTROYERS = {
    "cuMemFree_v2": "device",
    "cuMemFreeHost": "mapped",
    "cuMemHostUnregister": "pinned",
    "cuStreamDestroy_v2": "stream",
    "cuEventDestroy_v2": "event",
    "cuLibraryUnload": "module",
    "cuGraphDestroy": "graph",
    "cuGraphExecDestroy": "instance",
}


def memory(address, count, dtype=np.int32):
    size = int(count) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


class Launch(NamedTuple):
    status: int
    parameters: int
    scratch: int
    counters: int
    first: tuple
    grid: tuple
    cluster: tuple
    maps: list
    """The address and the sizes of each."""

    def workgroups(self):
        return [each + at for each, at in zip(np.indices(self.grid), self.first, strict=True)]


def _move(launch, source, target, size, pattern):
    repeated = np.tile(np.uint32([pattern % 2**32]).view(np.uint8), size // 4 + 1)
    data = memory(source, size, np.uint8) if pattern < 0 else repeated[:size]
    memory(target, size, np.uint8)[:] = data


TWINS["tensmith_move"] = _move


@contextmanager
def in_place_of_cuda(**loading):
    """The arguments are a mock's, for what loading the library does."""
    api.shared_api.cache_clear()
    try:
        with patch.object(api, "CDLL", **loading):
            yield
    finally:
        api.shared_api.cache_clear()


class FakeCuda:
    """`failures` gives a function an error to return, and `calls` counts the calls of each."""

    def __init__(self):
        self.version, self.architecture = 13000, 90
        self.failures, self.calls, self.objects = {}, Counter(), {}
        self.complaints, self.early_edges = [], 0
        self._handles, self._clock = itertools.count(0x1000), itertools.count()
        self._lock, self._thread = threading.RLock(), threading.local()
        self.legacy = self.objects[cu.STREAM_LEGACY] = SimpleNamespace(kind="legacy", work=deque())
        self.theirs = deque()
        """The work on a stream of another library's."""

    @contextmanager
    def installed(self):
        with in_place_of_cuda(return_value=self):
            yield self
        assert not self.complaints, "\n".join(self.complaints)

    def alive(self, *kinds):
        return sum(each.kind in kinds for each in list(self.objects.values()))

    def __getattr__(self, name):
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *cu.FUNCTIONS[name])
        return prototype(partial(self._call, name))

    def _call(self, name, *arguments):
        with self._lock:
            self.calls[name] += 1
            try:
                assert _NEEDS_NO_CONTEXT.match(name) or vars(self._thread).get("depth"), "context"
                if name in _MAKERS:
                    return self._make(arguments[0], _MAKERS[name], work=deque(), nodes=[])
                if name in _DESTROYERS:
                    assert self.objects.pop(arguments[0]).kind == _DESTROYERS[name]
                    return 0
                return self.failures.get(name) or getattr(self, f"_{name}")(*arguments) or 0
            except Exception:
                self.complaints.append(f"{name}: {traceback.format_exc()}")
                return 1

    def _make(self, result, kind, handle=None, **fields):
        result[0] = handle or next(self._handles)
        self.objects[result[0]] = SimpleNamespace(kind=kind, **fields)
        return 0

    # Devices

    def _cuInit(self, flags):
        assert flags == 0

    def _cuDriverGetVersion(self, result):
        result[0] = self.version

    def _cuGetErrorName(self, code, result):
        self._name = result[0] = f"CUDA_{_ERROR_NAMES.get(code, 'ERROR_UNKNOWN')}".encode()

    def _cuDeviceGetCount(self, result):
        result[0] = 1

    def _cuDeviceGet(self, result, ordinal):
        assert ordinal == 0

    def _cuDeviceGetName(self, result, size, device):
        ctypes.memmove(result, b"Imitated H100\0", 14)

    def _cuDeviceGetAttribute(self, result, number, device):
        major, minor = divmod(self.architecture, 10)
        result[0] = {16: CORES, 75: major, 76: minor, 97: 227 << 10}[number]

    def _cuDeviceTotalMem_v2(self, result, device):
        result[0] = 80 << 30

    def _cuDevicePrimaryCtxRetain(self, result, device):
        self._make(result, "context")

    def _cuCtxPushCurrent_v2(self, context):
        assert self.objects[context].kind == "context"
        self._thread.depth = vars(self._thread).get("depth", 0) + 1

    def _cuCtxPopCurrent_v2(self, result):
        self._thread.depth -= 1

    # Memory

    def _cuMemAlloc_v2(self, result, size, kind="device"):
        block = np.empty(size + 256, np.uint8)
        block[: 1 << 16] = 0xCD
        self._make(result, kind, -(-block.ctypes.data // 256) * 256, size=size, block=block)

    def _cuMemHostAlloc(self, result, size, flags):
        self._cuMemAlloc_v2(result, size, "mapped")

    def _cuMemHostRegister_v2(self, address, size, flags):
        assert address not in self.objects
        self._make([0], "pinned", address, size=size)

    def _holder(self, address):
        for start, each in list(self.objects.items()):
            if start <= address < start + getattr(each, "size", 0):
                return start, each
        return None

    def _cuPointerGetAttributes(self, count, numbers, places, address):
        start, block = self._holder(address) or (0, SimpleNamespace(kind=None, size=0))
        kind = {None: 0, "device": 2}.get(block.kind, 1)
        for n in range(count):
            memory(places[n], 1, np.int64)[0] = {2: kind, 11: start, 12: block.size}[numbers[n]]

    def _cuMemcpyAsync(self, target, source, size, stream):
        holders = [(at, found) for at in (target, source) if (found := self._holder(at))]
        assert any(block.kind == "device" for _, (_, block) in holders)
        assert all(at + size <= start + block.size for at, (start, block) in holders)
        self.objects[stream].work.append(partial(ctypes.memmove, target, source, size))

    # Streams

    def _cuStreamSynchronize(self, stream):
        self._advance(self.objects[stream].work)

    def _cuCtxSynchronize(self):
        self._advance(self.theirs)
        for each in list(self.objects.values()):
            self._advance(getattr(each, "work", ()))

    def _advance(self, work, until=None):
        while work and (until is None or until in work):
            work.popleft()()

    def _stamp(self, event):
        event.time = next(self._clock)

    def _cuEventRecord(self, event, stream):
        event, work = self.objects[event], self.objects[stream].work
        work.append(mark := partial(self._stamp, event))
        event.wait = partial(self._advance, work, mark)

    def _cuStreamWaitEvent(self, stream, event, flags):
        self.objects[stream].work.append(self.objects[event].wait)

    def _cuEventElapsedTime(self, result, start, end):
        result[0] = (self.objects[end].time - self.objects[start].time) / 1000

    # Kernels

    def _cuLibraryLoadData(self, result, code, *options):
        self._make(result, "module", code=re.sub("//.*", "", code.decode()))

    def _cuLibraryGetModule(self, result, library):
        result[0] = library

    def _cuModuleGetFunction(self, result, module, name):
        found = re.search(rf"\.entry {name.decode()}\s*\(([^)]*)", self.objects[module].code)
        bits = re.findall(r"\.param[^,]*?\.[a-z](\d+)", found[1])
        sizes = [128 if each == "8" else int(each) // 8 for each in bits]
        assert sizes[:8] == ([8] * 4 + [4] * 4)[: len(sizes)]
        self._make(result, "function", module=module, name=name.decode(), sizes=sizes, shared=0)

    def _cuFuncSetAttribute(self, function, number, value):
        if number == cu.FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            self.objects[function].shared = value

    def _cuOccupancyMaxActiveBlocksPerMultiprocessor(self, result, function, threads, shared):
        result[0] = min(32, 2048 // threads, (228 << 10) // (shared + 1024)) * (threads <= 1024)

    def _cuOccupancyMaxActiveClusters(self, result, function, launch):
        result[0] = CORES // int(np.prod(launch[0].attrs[0].value[:3]))

    def _cuTensorMapEncodeTiled(self, place, element, rank, address, sizes, strides, box, *layout):
        assert all(0 < size <= 256 for size in box[:rank])
        return self._encode(place, element, rank, address, sizes, strides, box[0], *layout)

    def _cuTensorMapEncodeIm2col(self, *arguments):
        *tensor, _, _, channels, pixels = arguments[:10]
        assert tensor[2] >= 3 and channels <= 256 and pixels <= 1024
        return self._encode(*tensor, channels, *arguments[10:])

    def _encode(self, place, element, rank, address, sizes, strides, width, steps, _, swizzle, *__):
        row = width * (1, 2, 4, 4, 8, 8, 2, 4, 8, 2)[element]
        assert place % 64 == 0 and rank <= 5 and all(0 < step <= 8 for step in steps[:rank])
        if any(n % 16 for n in (address, row, *strides[: rank - 1])) or not all(sizes[:rank]):
            return 1
        memory(place, 2 + rank, np.int64)[:] = address, rank, *sizes[:rank]
        return int(swizzle and row > 16 << swizzle)

    # Graphs

    def _kernel(self, it, cluster):
        """Copies the arguments now, as CUDA does."""
        function = self.objects[it.func]
        assert function.module in self.objects and it.sharedMemBytes <= function.shared
        assert min(it.gridDimX) > 0 and max(it.gridDimX[1:]) <= 65535
        values, maps = [], []
        places = memory(it.kernelParams, len(function.sizes), np.int64).tolist()
        for place, size in zip(places, function.sizes, strict=True):
            if size == 128:
                address, rank, *sizes = memory(place, 16, np.int64).tolist()
                maps.append((address, sizes[:rank]))
            else:
                values.append(int(memory(place, 1, f"i{size}")[0]))
        launch = Launch(*(values + [0] * 4)[:4], values[4:7], tuple(it.gridDimX), cluster, maps)
        return partial(self._launch, TWINS.get(function.name), launch, values[8:])

    def _launch(self, twin, launch, arguments):
        assert not np.any(np.mod(launch.grid, launch.cluster))
        if twin:
            twin(launch, *arguments)

    def _cuGraphAddKernelNode_v2(self, result, graph, dependencies, count, parameters):
        cluster = [1, 1, 1]
        self._add(result, graph, self._kernel(parameters[0], cluster), cluster)

    def _cuGraphAddEventRecordNode(self, result, graph, dependencies, count, event):
        self._add(result, graph, partial(self._stamp, self.objects[event]), None)

    def _add(self, result, graph, run, cluster):
        self._make(result, "node", run=run, cluster=cluster, after=None)
        self.objects[graph].nodes.append(result[0])

    def _cuGraphKernelNodeSetAttribute(self, node, number, value):
        assert number == cu.LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        self.objects[node].cluster[:] = value[:3]

    def _cuGraphAddDependencies(self, graph, earlier, later, count):
        self.objects[later[0]].after = earlier[0]

    def _cuGraphAddDependencies_v2(self, graph, earlier, later, edge, count):
        assert self.version >= 12030 and self.architecture >= 90
        assert self.objects[earlier[0]].cluster and self.objects[later[0]].cluster, "no kernels"
        self.early_edges += edge[0].type == edge[0].from_port == 1
        self._cuGraphAddDependencies(graph, earlier, later, count)

    def _cuGraphInstantiateWithFlags(self, result, graph, flags):
        nodes = self.objects[graph].nodes
        assert [self.objects[node].after for node in nodes] == [None, *nodes][:-1], "no chain"
        self._make(result, "instance", runs={node: self.objects[node].run for node in nodes})

    def _cuGraphExecKernelNodeSetParams_v2(self, instance, node, parameters):
        assert node in self.objects[instance].runs
        self.objects[instance].runs[node] = self._kernel(parameters[0], self.objects[node].cluster)

    def _cuGraphLaunch(self, instance, stream):
        self.objects[stream].work.extend(self.objects[instance].runs.values())


if __name__ == "__main__":
    from support import fake_cuda  # The module whose `TWINS` others add to.

    del sys.argv[0]
    with fake_cuda.FakeCuda().installed():
        runpy.run_path(sys.argv[0], run_name="__main__")
