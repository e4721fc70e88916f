"""Calls into `libcuda`, with its errors turned into the HAL's."""

import sys
from ctypes import CDLL, c_char_p, c_int
from functools import cache
from typing import Any, NoReturn

from tensmith.hal.drivers.cuda import binding as cu
from tensmith.hal.errors import HalError, NotFoundError, OutOfMemoryError
from tensmith.hal.fork import call_after_fork

LEAST_VERSION = 12000
_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_INSTALL = "install NVIDIA's driver 525 or later, or start the container with `--gpus all`"
_FORKED = (
    "CUDA cannot be used in a fork of a process that has used it; "
    'start workers with the "spawn" method'
)
_FAULTS = {
    cu.ERROR_ILLEGAL_ADDRESS,
    cu.ERROR_LAUNCH_TIMEOUT,
    cu.ERROR_ASSERT,
    *range(cu.ERROR_HARDWARE_STACK_ERROR, cu.ERROR_LAUNCH_FAILED + 1),
}


class CudaError(HalError):
    """A failure that the HAL has no kind for."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Api:
    """CUDA's functions, as attributes. Each is looked up at first use. Thread-safe."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self.forked = False
        self.version = self.integer(self.cuDriverGetVersion)
        if self.version < LEAST_VERSION:
            raise NotFoundError(f"NVIDIA's driver is too old: it has {self.platform}; {_INSTALL}")
        try:
            self.cuInit(0)
        except CudaError as error:
            cause = {
                cu.ERROR_NOT_INITIALIZED: _FORKED,
                cu.ERROR_NO_DEVICE: "there is no CUDA device, or CUDA_VISIBLE_DEVICES hides all",
            }.get(error.code, "NVIDIA's driver did not start")
            raise NotFoundError(f"{cause}: {error}") from None
        call_after_fork(self)

    def __getattr__(self, name: str) -> Any:
        if name not in cu.FUNCTIONS:
            raise AttributeError(name)
        function = getattr(self._library, name)
        function.argtypes = cu.FUNCTIONS[name]
        if name != "cuGetErrorName":
            function.errcheck = lambda code, *_: code and self._raise(code, name)
        setattr(self, name, function)
        return function

    @property
    def platform(self) -> str:
        return f"CUDA {self.version // 1000}.{self.version % 1000 // 10}"

    @staticmethod
    def integer(function: Any, *arguments: object) -> int:
        """Calls a function whose first parameter is its result."""
        result = c_int()
        function(result, *arguments)
        return result.value

    def check_not_forked(self) -> None:
        if self.forked:
            raise HalError(_FORKED)

    def after_fork(self) -> None:
        self.forked = True

    def _raise(self, code: int, function: str) -> NoReturn:
        name = c_char_p()
        self.cuGetErrorName(code, name)
        cause = f"{function} gave {name.value.decode() if name.value else code}"
        if code == cu.ERROR_OUT_OF_MEMORY:
            raise OutOfMemoryError(f"out of memory: {cause}")
        if code in _FAULTS:
            cause = f"a kernel failed on the GPU, and only a new process can use it again: {cause}"
        raise CudaError(cause, code)


def is_installed() -> bool:
    """It does not start CUDA, so a process may still fork workers that use it."""
    try:
        CDLL(_LIBRARY)
    except OSError:
        return False
    return True


@cache
def shared_api() -> Api:
    try:
        library = CDLL(_LIBRARY)
    except OSError as error:
        raise NotFoundError(f"CUDA needs {_LIBRARY}; {_INSTALL} ({error})") from None
    return Api(library)
