"""What the `device` of `load` stands for."""

from collections.abc import Collection
from typing import NamedTuple

from tensmith import hal
from tensmith.errors import LoadError

_DRIVERS = {"cuda": "cuda", "vulkan": "vulkan", "cpu": "dylib"}  # by family, the fastest first


class Choice(NamedTuple):
    family: str
    ordinal: int = 0

    def open(self, threads: int | None) -> hal.Device:
        return hal.create_device(_DRIVERS[self.family], self.ordinal, threads=threads)


def choose(device: str, families: Collection[str]) -> list[Choice]:
    """Where to try to load a program that has code for `families`, best first."""
    if device == "auto":
        return _automatic(families)
    family, colon, ordinal = str(device).partition(":")
    if family not in _DRIVERS or (colon and not (ordinal.isdecimal() and len(ordinal) < 10)):
        choices = ", ".join([*sorted(_DRIVERS), "cuda:N", "vulkan:N", "auto"])
        raise LoadError(f"unknown device {device!r}; the choices are {choices}")
    if family not in families:
        raise LoadError(f"it has no code for {family!r}, only for {', '.join(families)}")
    return [Choice(family, int(ordinal or 0))]


def families_for(device: str) -> list[str]:
    """What to compile a source model for, in order to run it on `device` of this machine."""
    return list(dict.fromkeys(choice.family for choice in choose(device, _DRIVERS)))


def resolve(device: str) -> str:
    """Such as "vulkan:0": where a program would first be tried that has code for every family."""
    return "{}:{}".format(*choose(device, _DRIVERS)[0])


def _automatic(families: Collection[str]) -> list[Choice]:
    """Each real GPU, and then the last family. A GPU in software is slower than the CPU's code."""
    *preferred, last = [family for family in _DRIVERS if family in families] or [*_DRIVERS][-1:]
    gpus = [
        Choice(family, info.ordinal)
        for family in preferred
        for info in hal.get_driver(_DRIVERS[family]).list_devices()
        if info.kind == "gpu"
    ]
    return [*gpus, *choose(last, families)]
