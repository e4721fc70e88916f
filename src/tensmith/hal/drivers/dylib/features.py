"""This CPU's features, under the names in `tensmith.formats.cpu_features`. `cpu.c` finds them."""

import ctypes
from functools import cache

from tensmith.formats import cpu_features
from tensmith.hal.drivers.dylib.build import ARCHITECTURE
from tensmith.hal.drivers.dylib.native import core

_BRAND_BYTES = 48


@cache
def host_features() -> tuple[str, ...]:
    """The features that this CPU has and that the operating system lets programs use."""
    has = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)(("tsm_cpu_has", core))
    return tuple(name for name in cpu_features.KNOWN.get(ARCHITECTURE, ()) if has(name.encode()))


def brand() -> str:
    text = ctypes.create_string_buffer(_BRAND_BYTES)
    core.tsm_cpu_brand(text)
    return text.value.decode(errors="replace").strip() or f"{ARCHITECTURE} CPU"
