"""The virtual machine's functions, which `core/python_model.c` adds to this module.

Each raises the error of its `tsm_status`, or whatever Python raised on its way. Arrays come with a
tuple of the types that they have, or are to get.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any, NewType, TypeAlias

import numpy as np

from tensmith.errors import InputError, LoadError, RunError
from tensmith.hal.drivers.dylib.native import core

MachineHandle = NewType("MachineHandle", object)
ModelHandle = NewType("ModelHandle", object)
_Arrays: TypeAlias = Sequence[np.ndarray[Any, Any]]
_Dtypes: TypeAlias = tuple[np.dtype[Any], ...]

start_machine: Callable[[bytes, object, int, bool, int, int], MachineHandle]
"""Takes an image, its `Resources`, the device's memory and whether that is the host's; and for the
CPU the addresses of its `tsm_queue` and of an array of `tsm_weight`, or else zeros."""

idle_arenas: Callable[[MachineHandle], tuple[int, int]]
create_model: Callable[[MachineHandle], ModelHandle]

call: Callable[..., Any]
"""Takes a model, an entry point's number, the inputs, their types, those of the outputs, and
perhaps an `Observer`. Returns an array or a tuple; or None if an input needs converting."""

call_placed: Callable[[ModelHandle, int, Sequence[object], _Dtypes, _Dtypes, bool], Any]
"""Like `call`, but an input may lie on the device: as its `hal.Buffer`, the bytes of its shape and
its address. The last argument leaves the outputs there, each as its buffer and its shape."""

check_inputs: Callable[[bytes, _Arrays, _Dtypes], None]
"""Against the first signature of an image."""

reset: Callable[..., None]
"""Takes a model, and perhaps a row."""

truncate: Callable[..., None]
"""Takes a model, a length, and perhaps a row."""

clone: Callable[[ModelHandle], ModelHandle]
lengths: Callable[[ModelHandle], tuple[int, ...]]
save_state: Callable[[ModelHandle, _Dtypes], _Arrays]

restore_state: Callable[[ModelHandle, _Arrays, _Dtypes, bytes], None]
"""The bytes are the `tsm_dtype` of each array."""

_define = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)(("tsm_python_runtime", core))
_define(sys.modules[__name__], np.ndarray, (None, LoadError, InputError, RunError))
