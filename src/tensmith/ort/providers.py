"""Execution providers, as the devices that they stand for."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensmith import hal

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
Options: TypeAlias = Sequence[Mapping[str, Any]]

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def get_available_providers() -> list[str]:
    from tensmith.hal.drivers.cuda.api import is_installed

    return [_CUDA, _CPU] if is_installed() else [_CPU]


def get_device() -> str:
    return "GPU" if _CUDA in get_available_providers() else "CPU"


def choose_device(providers: Providers | None, options: Options | None) -> str:
    """That of the first provider that works. As in ONNX Runtime, the CPU stands in for the rest."""
    devices = []
    for n, each in enumerate([providers] if isinstance(providers, str) else providers or ()):
        name, own = (each, {}) if isinstance(each, str) else each
        if name == _CPU:
            devices.append("cpu")
        elif name != _CUDA:
            _warn(name, f"Tensmith has only {_CUDA} and {_CPU}")
        elif not devices:
            settings = options[n] if isinstance(options, Sequence) and n < len(options) else own
            try:
                with hal.create_device("cuda", int(settings.get("device_id", 0))) as device:
                    devices.append(f"cuda:{device.info.ordinal}")
            except (hal.HalError, ValueError) as error:
                _warn(name, error)
    return devices[0] if devices else "cpu"


def options_of(device: str) -> dict[str, dict[str, str]]:
    """For each provider that a session on that device has, best first."""
    ordinal = device.partition(":")[2]
    return {_CUDA: {"device_id": ordinal}, _CPU: {}} if ordinal else {_CPU: {}}


def _warn(name: str, cause: object) -> None:
    warnings.warn(f"Specified provider '{name}' is not available: {cause}", stacklevel=4)
