"""Prepares PTXE executables."""

from __future__ import annotations

import ctypes
import math
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tensmith.errors import LoadError
from tensmith.formats import ptx
from tensmith.formats.ptx import Header, Kernel, PtxExecutable
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.cuda import binding as cu
from tensmith.hal.drivers.cuda.api import CudaError
from tensmith.hal.drivers.cuda.context import Card, Context, Handle
from tensmith.hal.errors import IncompatibleError, InvalidExecutableError, NotFoundError, UsageError
from tensmith.hal.executable import Caching, Executable, ExecutableCache, Prepared, check_identifier
from tensmith.hal.layout import Access, ExecutableLayout

_FIXED_PARAMETERS = 8
_PORTABLE_CLUSTER = 8
_LOG_BYTES = 2048


class Function:
    """A kernel that NVIDIA's driver has compiled, or has found in its own cache."""

    def __init__(self, context: Context, kernel: Kernel, layout: ExecutableLayout) -> None:
        header = ptx.read_header(kernel)
        self.kernel = kernel
        self.writes = tuple(Access.WRITE in each for each in layout.bindings)
        self.is_clustered = math.prod(kernel.cluster) > 1
        can_start_early = context.card.has_early_starts and header.architecture >= 90
        self.starts_early = kernel.starts_early and can_start_early
        self.watched = sorted({int(n) for n in re.findall(r"\bp(\d{1,9})\b", repr(kernel.maps))})
        """The constants that hold the places of the parameters which its tensor maps name."""
        self.handle = ctypes.c_void_p()
        self._library, module = _compile(context, kernel)
        with context as api:
            api.cuModuleGetFunction(self.handle, module, header.symbol.encode())
            try:
                self.resident = self._fit(context)
            except CudaError as error:
                raise IncompatibleError(f"{kernel.name} does not fit this card: {error}") from None
        if not self.resident:
            raise IncompatibleError(f"{kernel.name} does not fit this card")

    def _fit(self, context: Context) -> int:
        """Gives it its shared memory, and returns how many of its workgroups the card holds."""
        api, handle = context.api, self.handle
        _, _, threads, shared_bytes, cluster, *_ = self.kernel
        api.cuFuncSetAttribute(
            handle, cu.FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes
        )
        if not self.is_clustered:
            count = api.cuOccupancyMaxActiveBlocksPerMultiprocessor
            return context.card.cores * api.integer(count, handle, threads, shared_bytes)
        if math.prod(cluster) > _PORTABLE_CLUSTER:
            api.cuFuncSetAttribute(handle, cu.FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        shape = ctypes.pointer(
            cu.LaunchAttribute(cu.LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 0, cluster)
        )
        launch = cu.LaunchConfig(cluster, (threads, 1, 1), shared_bytes, None, shape, 1)
        return math.prod(cluster) * api.integer(api.cuOccupancyMaxActiveClusters, handle, launch)


def _compile(context: Context, kernel: Kernel) -> tuple[Handle, ctypes.c_void_p]:
    """Threads compile libraries side by side, where they would take turns with plain modules."""
    api, log = context.api, ctypes.create_string_buffer(_LOG_BYTES)
    options = (ctypes.c_int * 2)(cu.JIT_ERROR_LOG_BUFFER, cu.JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
    values = (ctypes.c_void_p * 2)(ctypes.addressof(log), _LOG_BYTES - 1)
    code, module = kernel.code.encode(), ctypes.c_void_p()
    arguments = code, options, values, len(options), None, None, 0
    try:
        library = context.create(api.cuLibraryLoadData, api.cuLibraryUnload, *arguments)
        library.keeps = log  # CUDA holds on to the options.
        with context:
            api.cuLibraryGetModule(module, library)
        return library, module
    except CudaError as error:
        if error.code == cu.ERROR_UNSUPPORTED_PTX_VERSION:
            raise IncompatibleError(
                f"{kernel.name} needs a newer driver from NVIDIA; this one has {api.platform}"
            ) from None
        if error.code in (cu.ERROR_INVALID_PTX, cu.ERROR_INVALID_IMAGE):
            cause = log.value.decode(errors="replace").strip() or error
            raise InvalidExecutableError(f"{kernel.name} does not compile: {cause}") from None
        raise


class CudaExecutable(Executable):
    def __init__(
        self,
        context: Context,
        kernels: Sequence[Kernel],
        headers: Sequence[Header],
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
    ) -> None:
        super().__init__([kernel.name for kernel in kernels], layouts)
        self.device = context
        for kernel, header, layout in zip(kernels, headers, self.layouts, strict=True):
            _check_fit(context.card, kernel, header)
            _check_layout(kernel, header, layout)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as threads:
            contexts = [context] * len(kernels)
            self.functions = list(threads.map(Function, contexts, kernels, self.layouts))


def _check_fit(card: Card, kernel: Kernel, header: Header) -> None:
    needed, own = header.architecture, card.architecture
    if own < needed or (header.is_exact and own != needed):
        later = "" if header.is_exact else " or later"
        raise IncompatibleError(f"{kernel.name} needs sm_{needed}{later}, and the card is sm_{own}")
    target = f"sm_{needed}{'a' * header.is_exact}"
    if target in os.environ.get("TENSMITH_CUDA_DISABLE", "").replace(",", " ").split():
        raise IncompatibleError(f"TENSMITH_CUDA_DISABLE leaves off {target}")
    if kernel.shared_bytes > card.shared_bytes:
        raise IncompatibleError(
            f"{kernel.name} needs {kernel.shared_bytes:,} bytes of shared memory, "
            f"and the card has {card.shared_bytes:,}"
        )


def _check_layout(kernel: Kernel, header: Header, layout: ExecutableLayout) -> None:
    """A kernel may leave out its last parameters."""
    bindings = len(layout.bindings)
    given = _FIXED_PARAMETERS + bindings + layout.push_constants + len(kernel.maps)
    if header.parameters > given or (kernel.maps and header.parameters != given):
        raise UsageError(
            f"{kernel.name} declares {header.parameters} parameters, "
            f"but its layout gives it {given}"
        )
    if any(each.binding >= bindings for each in kernel.maps):
        raise UsageError(f"{kernel.name} maps a binding past the {bindings} of its layout")


class CudaExecutableCache(ExecutableCache):
    def __init__(self, context: Context, tally: Tally) -> None:
        self._context = context
        self._prepared = Prepared(tally)

    def infer_format(self, data: bytes | memoryview) -> tuple[str, int]:
        check_identifier(data, ptx.IDENTIFIER)
        _parse(data)
        return ptx.FORMAT, len(data)

    def can_prepare_format(self, name: str) -> bool:
        return name == ptx.FORMAT

    def prepare(
        self,
        format: str,
        data: bytes | memoryview,
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
        caching: Caching = Caching.DEFAULT,
    ) -> Executable:
        if not self.can_prepare_format(format):
            raise NotFoundError(
                f"this device cannot prepare the format {format!r}; it takes {ptx.FORMAT}"
            )
        return self._prepared.get(format, data, layouts, lambda: self._load(data, layouts))

    def _load(
        self, data: bytes | memoryview, layouts: ExecutableLayout | Sequence[ExecutableLayout]
    ) -> Executable:
        source, headers = _parse(data)
        if source.abi_version != ptx.ABI_VERSION:
            raise IncompatibleError(
                f"the executable uses kernel ABI {source.abi_version}, "
                f"but this version of Tensmith runs ABI {ptx.ABI_VERSION}"
            )
        return CudaExecutable(self._context, source.kernels, headers, layouts)


def _parse(data: bytes | memoryview) -> tuple[PtxExecutable, list[Header]]:
    try:
        source = PtxExecutable.from_bytes(data)
        headers = list(map(ptx.read_header, source.kernels))
    except LoadError as error:
        raise InvalidExecutableError(str(error)) from None
    if not source.kernels:
        raise InvalidExecutableError("the executable has no entry points")
    return source, headers
