"""Tensmith behind ONNX Runtime's Python interface.

    import tensmith.ort as onnxruntime

Or, for code that imports `onnxruntime` itself, call `install` first, or start it with
`python -m tensmith.ort script.py`.
"""

import sys

import tensmith
from tensmith.ort import capi
from tensmith.ort.binding import IOBinding
from tensmith.ort.interface import ModelMetadata, NodeArg
from tensmith.ort.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtMemType,
    RunOptions,
    SessionOptions,
)
from tensmith.ort.programs import set_seed
from tensmith.ort.providers import get_available_providers, get_device
from tensmith.ort.session import InferenceSession
from tensmith.ort.values import OrtValue
from tensmith.tools import stand_in

__version__ = "1.32.0"
"""That of the interface, since packages compare it with ONNX Runtime's."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


def install() -> None:
    """Later imports of `onnxruntime` get this module, here and in `multiprocessing`'s workers."""
    inner = {f"{stand_in.NAME}.{name}": capi for name in capi.NAMES}
    stand_in.put_in_place({stand_in.NAME: sys.modules[__name__], **inner})


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Tensmith {tensmith.__version__}"


def _do_nothing(*arguments: object, **named: object) -> None:
    """Tensmith has no telemetry, no log, no libraries to load, and nothing that sessions share."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = _do_nothing
set_default_logger_severity = set_default_logger_verbosity = _do_nothing
OrtArenaCfg = OrtMemoryInfo = create_and_register_allocator = _do_nothing
set_global_thread_pool_sizes = _do_nothing
