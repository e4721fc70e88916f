"""What programs import from the modules under `onnxruntime.capi`. This one is each of them."""

# ruff: noqa: F401, F403

import sys

from tensmith.ort.binding import IOBinding
from tensmith.ort.errors import *
from tensmith.ort.interface import ModelMetadata, NodeArg
from tensmith.ort.options import *
from tensmith.ort.providers import get_available_providers, get_device
from tensmith.ort.session import InferenceSession
from tensmith.ort.values import OrtValue

_INNER = ("_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state")
NAMES = ("capi", *(f"capi.{name}" for name in _INNER))

__path__: list[str] = []  # so that ONNX Runtime's own library is never found
for _name in _INNER:
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
