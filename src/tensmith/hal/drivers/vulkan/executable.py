"""Prepares SPVE executables."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext

import xxhash

from tensmith.errors import LoadError
from tensmith.formats import spirv
from tensmith.formats.spirv import FIRST_BINDING, Abi, SpirvExecutable, Steps
from tensmith.formats.spirv_module import Requirements, read_requirements
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.vulkan.compatibility import shortfalls
from tensmith.hal.drivers.vulkan.logical import Handle, LogicalDevice
from tensmith.hal.drivers.vulkan.pipeline import Pipeline, PipelineLayout, compile_kernel
from tensmith.hal.drivers.vulkan.pipeline_cache import PipelineCache
from tensmith.hal.errors import IncompatibleError, InvalidExecutableError, NotFoundError, UsageError
from tensmith.hal.executable import Caching, Executable, ExecutableCache, Prepared, check_identifier
from tensmith.hal.layout import Access, ExecutableLayout


class VulkanExecutable(Executable):
    """Made only if the device can run every kernel. `compile` then gives it its pipelines."""

    def __init__(
        self,
        device: LogicalDevice,
        source: SpirvExecutable,
        requirements: Sequence[Requirements],
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
    ) -> None:
        super().__init__([kernel.name for kernel in source.kernels], layouts)
        self.device = device
        self.pipelines: list[Pipeline] = []
        for kernel, needs, layout in zip(source.kernels, requirements, self.layouts, strict=True):
            bindings = len(layout.bindings)
            if lacking := list(shortfalls(device.physical, source.abi, kernel, needs, bindings)):
                raise IncompatibleError(
                    f"{kernel.name} needs what this device lacks: {'; '.join(lacking)}"
                )
            if needs.descriptors > (given := _descriptors(source.abi, layout)):
                raise UsageError(
                    f"{kernel.name} declares {needs.descriptors} descriptors, "
                    f"but its layout gives it {given}"
                )
            counted = [n for term in kernel.steps for n in (*term.constants, *term.parameters)]
            if max(counted, default=-1) >= layout.push_constants:
                raise UsageError(
                    f"{kernel.name} counts its steps by constant {max(counted)}, "
                    f"but its layout gives it {layout.push_constants}"
                )

    def compile(
        self,
        source: SpirvExecutable,
        requirements: Sequence[Requirements],
        cache: Handle,
        optimize: bool,
        is_saved: bool,
    ) -> None:
        counts = [_descriptors(source.abi, layout) for layout in self.layouts]

        def create(ordinal: int) -> Pipeline:
            kernel, layout = source.kernels[ordinal], shared[counts[ordinal]]
            size = requirements[ordinal].workgroup_size
            handle = compile_kernel(self.device, cache, kernel, size, layout, optimize)
            on_failure.callback(handle.destroy)
            writes = tuple(Access.WRITE in each for each in self.layouts[ordinal].bindings)
            steps = kernel.steps or (Steps(len(kernel.code)),)  # a guess, with room for short loops
            pacing = math.prod(size), steps, bool(kernel.steps)
            return Pipeline(kernel.name, source.abi, writes, layout, handle, *pacing)

        # An error's traceback would keep what was made for as long as the caller keeps the error.
        with ExitStack() as on_failure:
            shared = {n: PipelineLayout(self.device, n, on_failure) for n in set(counts)}
            # A driver takes up to hundreds of milliseconds for a kernel, without the GIL.
            # One that it has saved takes less time than starting a thread.
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as threads:
                apply = map if is_saved else threads.map
                self.pipelines = list(apply(create, range(len(counts))))
            on_failure.pop_all()


class VulkanExecutableCache(ExecutableCache):
    def __init__(self, device: LogicalDevice, tally: Tally) -> None:
        device.instance.check_not_forked()
        self._device = device
        self._pipeline_cache = PipelineCache(device)
        self._prepared = Prepared(tally)

    def infer_format(self, data: bytes | memoryview) -> tuple[str, int]:
        check_identifier(data, spirv.IDENTIFIER)
        return _parse(data)[0].abi.value, len(data)

    def can_prepare_format(self, name: str) -> bool:
        return name in self._device.physical.abis

    def prepare(
        self,
        format: str,
        data: bytes | memoryview,
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
        caching: Caching = Caching.DEFAULT,
    ) -> Executable:
        if not self.can_prepare_format(format):
            enabled = " and ".join(sorted(self._device.physical.abis)) or "none"
            raise NotFoundError(
                f"this device cannot prepare the format {format!r}; it takes {enabled}"
            )
        return self._prepared.get(
            format, data, layouts, lambda: self._load(format, data, layouts, caching)
        )

    def _load(
        self,
        format: str,
        data: bytes | memoryview,
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
        caching: Caching,
    ) -> Executable:
        self._device.instance.check_not_forked()
        source, requirements = _parse(data)
        if source.abi != format:
            raise InvalidExecutableError(f"expected the format {format}, got {source.abi}")
        if source.abi_version != spirv.ABI_VERSION:
            raise IncompatibleError(
                f"the executable uses kernel ABI {source.abi_version}, "
                f"but this version of Tensmith runs ABI {spirv.ABI_VERSION}"
            )
        executable = VulkanExecutable(self._device, source, requirements, layouts)
        cache, persistent = self._pipeline_cache, Caching.ALLOW_PERSISTENT_CACHING in caching
        name = xxhash.xxh3_128_hexdigest(data)
        with cache.persisted(name) if persistent else nullcontext(False) as is_saved:
            optimize = Caching.ALLOW_OPTIMIZATION in caching
            executable.compile(source, requirements, cache.handle, optimize, is_saved)
        self._device.instance.raise_messages()
        return executable


def _descriptors(abi: Abi, layout: ExecutableLayout) -> int:
    return FIRST_BINDING + len(layout.bindings) if abi is Abi.DESCRIPTORS else 0


def _parse(data: bytes | memoryview) -> tuple[SpirvExecutable, list[Requirements]]:
    try:
        source = SpirvExecutable.from_bytes(data)
        requirements = list(map(read_requirements, source.kernels))
    except LoadError as error:
        raise InvalidExecutableError(str(error)) from None
    if not source.kernels:
        raise InvalidExecutableError("the executable has no entry points")
    return source, requirements
