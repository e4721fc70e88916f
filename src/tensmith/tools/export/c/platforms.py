"""Which platform a library is for. Its targets say so."""

from collections.abc import Iterable, Sequence

from tensmith.errors import CompileError
from tensmith.formats.dlib import DylibExecutable
from tensmith.formats.program import Program
from tensmith.hal.drivers.dylib.build import PLATFORMS, Platform, this_platform
from tensmith.tools.export.variants import cpu_family


def named_by(targets: Sequence[str]) -> Platform:
    from tensmith.compiler.targets.cpu_names import parse_targets  # Little else needs the compiler.

    return _only((cpu.name, cpu.platform) for name in targets for cpu in parse_targets(name))


def of_kernels(program: Program) -> Platform:
    """A program that has none runs anywhere, and is exported for this machine."""
    return _only(
        (variant.target, DylibExecutable.from_bytes(program.blobs[variant.blob].data).platform)
        for variants in cpu_family(program).executables.values()
        for variant in variants
    )


def _only(targets: Iterable[tuple[str, str]]) -> Platform:
    """Takes the name of each target, and its platform as executables spell it."""
    found = {_platform(name, spelling): name for name, spelling in targets}
    if len(found) > 1:
        several = " and ".join(f"{name} is for {platform}" for platform, name in found.items())
        raise CompileError(f"a C library is for one platform, but {several}; choose its targets")
    return next(iter(found), this_platform())


def _platform(target: str, spelling: str) -> Platform:
    """If a target is for this machine and names no system, it gets this machine's C library."""
    system, _, architecture = spelling.partition("-")
    here = this_platform()
    if (architecture, system) == here[:2] and not target.endswith(("-linux", "-musl")):
        return here
    platform = Platform(architecture, system, is_musl=target.endswith("-musl"))
    if platform not in PLATFORMS.values():
        raise CompileError(f"a C library cannot be for {target}")
    return platform
