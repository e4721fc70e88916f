"""Prepares DLIB executables."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.errors import LoadError
from tensmith.formats import dlib
from tensmith.hal.counters import Tally
from tensmith.hal.device import DeviceInfo
from tensmith.hal.drivers.dylib.loader import Library
from tensmith.hal.errors import IncompatibleError, InvalidExecutableError, NotFoundError
from tensmith.hal.executable import Caching, Executable, ExecutableCache, Prepared, check_identifier
from tensmith.hal.layout import ExecutableLayout

_MAX_SCRATCH_BYTES = 1 << 32


class LoadedExecutable(Executable):
    def __init__(
        self,
        source: dlib.DylibExecutable,
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
        caching: Caching,
    ) -> None:
        super().__init__(source.entry_points, layouts)
        self._library = Library(source.library, Caching.ALLOW_PERSISTENT_CACHING in caching)
        addresses = map(self._library.address, source.entry_points)
        scratch_bytes = source.scratch_bytes or [0] * len(source.entry_points)
        self.kernels = tuple(zip(addresses, scratch_bytes, strict=True))


class DylibExecutableCache(ExecutableCache):
    def __init__(self, info: DeviceInfo, tally: Tally) -> None:
        self._info = info
        self._prepared = Prepared(tally)

    def infer_format(self, data: bytes | memoryview) -> tuple[str, int]:
        check_identifier(data, dlib.FORMAT)
        _parse(data)
        return dlib.FORMAT, len(data)

    def can_prepare_format(self, name: str) -> bool:
        return name == dlib.FORMAT

    def prepare(
        self,
        format: str,
        data: bytes | memoryview,
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
        caching: Caching = Caching.DEFAULT,
    ) -> Executable:
        if not self.can_prepare_format(format):
            raise NotFoundError(
                f"the dylib driver cannot prepare the format {format!r}, only {dlib.FORMAT!r}"
            )

        def load() -> Executable:
            source = _parse(data)
            _check_compatible(source, self._info)
            return LoadedExecutable(source, layouts, caching)

        return self._prepared.get(format, data, layouts, load)


def _parse(data: bytes | memoryview) -> dlib.DylibExecutable:
    try:
        source = dlib.DylibExecutable.from_bytes(data)
    except LoadError as error:
        raise InvalidExecutableError(str(error)) from None
    if not source.entry_points:
        raise InvalidExecutableError("the executable has no entry points")
    if not source.library:
        raise InvalidExecutableError("the executable has no library")
    if len(source.scratch_bytes) not in (0, len(source.entry_points)):
        raise InvalidExecutableError(
            f"the executable has {len(source.scratch_bytes)} scratch sizes "
            f"for {len(source.entry_points)} entry points"
        )
    if (scratch := max(source.scratch_bytes, default=0)) > _MAX_SCRATCH_BYTES:
        raise InvalidExecutableError(
            f"a kernel may have {_MAX_SCRATCH_BYTES:,} bytes of scratch, but one wants {scratch:,}"
        )
    return source


def _check_compatible(source: dlib.DylibExecutable, info: DeviceInfo) -> None:
    if source.abi_version != dlib.ABI_VERSION:
        raise IncompatibleError(
            f"the executable uses kernel ABI {source.abi_version}, "
            f"but this version of Tensmith runs ABI {dlib.ABI_VERSION}"
        )
    if source.platform and source.platform != info.platform:
        raise IncompatibleError(
            f"the executable is for {source.platform}, but this machine is {info.platform}"
        )
    if missing := [name for name in source.cpu_features if name not in info.features]:
        raise IncompatibleError(
            f"the executable needs features that this CPU lacks: {', '.join(missing)}"
        )
