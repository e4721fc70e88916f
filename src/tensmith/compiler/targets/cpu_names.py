"""From a name, such as `cpu:znver4` or `cpu:aarch64-macos`, to the CPUs that it stands for."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from llvmlite import binding

from tensmith import hal
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.processors import BASELINES, PORTABLE, PROCESSORS, Processor
from tensmith.compiler.targets.web import WEB
from tensmith.errors import CompileError
from tensmith.formats.cpu_features import X86_64_V4

_TRIPLES = {
    ("linux", "x86_64"): "x86_64-unknown-linux-gnu",
    ("linux", "aarch64"): "aarch64-unknown-linux-gnu",
    ("macos", "x86_64"): "x86_64-apple-macosx11.0.0",
    ("macos", "aarch64"): "arm64-apple-macosx11.0.0",
    ("windows", "x86_64"): "x86_64-pc-windows-msvc",
    ("windows", "aarch64"): "aarch64-pc-windows-msvc",
}
_SYSTEMS = tuple(dict.fromkeys(system for system, _ in _TRIPLES))
_ARCHITECTURES = {"x86-64": "x86_64", "x86_64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


def parse_targets(name: str) -> list[CpuTarget]:
    """`cpu:portable` stands for several, and any other name for one."""
    body, _ = _split_system(name)
    kind, dash, spelling = body.partition("-")
    if kind != "portable" or (dash and spelling not in _ARCHITECTURES):
        return [parse_target(name)]
    architecture = _ARCHITECTURES.get(spelling) or this_cpu().architecture
    suffix = name.removeprefix("cpu:").removeprefix(body)
    return [parse_target(f"cpu:{each}{suffix}") for each in PORTABLE[architecture]]


@cache
def parse_target(name: str) -> CpuTarget:
    """Unless told, a processor runs its usual system, or else this one if it can, or else Linux."""
    if name == "cpu":
        return this_cpu()
    if name in WEB:
        return WEB[name]
    cpu, system = _split_system(name)
    if cpu in _ARCHITECTURES:
        is_apple = (_ARCHITECTURES[cpu], system) == ("aarch64", "macos")
        cpu = "apple-m1" if is_apple else BASELINES[_ARCHITECTURES[cpu]]
    if cpu not in PROCESSORS:
        raise CompileError(
            f"unknown target {name!r}; the choices are cpu, cpu:portable and cpu:PROCESSOR, which "
            f"may end in -{', -'.join(_SYSTEMS)} or -linux-musl. The processors are "
            f"{', '.join(PROCESSORS)}. For the web, there are {' and '.join(WEB)}"
        )
    processor, here = PROCESSORS[cpu], this_cpu()
    likely = here.system if processor.architecture == here.architecture else "linux"
    tuning = "generic" if cpu in BASELINES.values() else cpu
    return _describe(name, system or processor.system or likely, tuning, processor)


@cache
def this_cpu() -> CpuTarget:
    """The driver finds its features, so the compiler uses just those that loading checks."""
    [device] = hal.get_driver("dylib").list_devices()
    system, _, architecture = device.platform.partition("-")
    if (system, architecture) not in _TRIPLES:
        platforms = ", ".join(map("-".join, _TRIPLES))
        raise CompileError(f"cannot generate code for {device.platform}, only for {platforms}")
    processor = replace(PROCESSORS[BASELINES[architecture]], features=device.features)
    cpu = binding.get_host_cpu_name()
    l2_kib = _reported_l2_kib() or PROCESSORS.get(cpu, processor).l2_kib
    return _describe("cpu", system, cpu, replace(processor, l2_kib=l2_kib))


@cache
def cores_here() -> int:
    """How many cores this process may keep busy."""
    [device] = hal.get_driver("dylib").list_devices()
    return device.threads


def _split_system(name: str) -> tuple[str, str | None]:
    """Kernels use no C library, so the ending -musl means more than Linux only to an export."""
    body = name.removeprefix("cpu:")
    if body.endswith("-musl"):
        return body.removesuffix("-musl").removesuffix("-linux"), "linux"
    rest, _, last = body.rpartition("-")
    return (rest, last) if last in _SYSTEMS else (body, None)


def _describe(name: str, system: str, cpu: str, processor: Processor) -> CpuTarget:
    features, is_arm = processor.features, processor.architecture == "aarch64"
    has_avx512 = set(X86_64_V4) <= set(features)
    return CpuTarget(
        name=name,
        system=system,
        architecture=processor.architecture,
        triple=_TRIPLES[system, processor.architecture],
        baseline="generic" if is_arm else "x86-64",
        cpu=cpu,
        features=features,
        vector_bytes=64 if has_avx512 else 32 if "avx2" in features else 16,
        vector_registers=32 if has_avx512 or is_arm else 16,
        has_masks="avx" in features,
        has_fma=is_arm or "fma" in features,
        has_rounding=is_arm or "sse4.1" in features,
        has_f16_conversion=is_arm or "f16c" in features,
        has_nan_maximum=is_arm,
        l2_bytes=processor.l2_kib << 10,
    )


def _reported_l2_kib() -> int | None:
    """Only Linux tells it."""
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError, ValueError):
            if int((folder / "level").read_text()) == 2:
                return int((folder / "size").read_text().strip().removesuffix("K"))
    return None
