"""Compiles for a GPU, and runs the variant that a test asks for. SPIR-V is validated too."""

import os
import subprocess
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

from support.compiled import compile_verified
from support.devices import has_cuda, require_device
from support.emulated_matrices import EmulatedMatrices
from support.models import assert_matches, build
from support.tools import missing, require
from support.vulkan import open_device

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.codegen.schedules.gpu.attention import on_matrices
from tensmith.compiler.codegen.schedules.gpu.contraction import workers
from tensmith.compiler.families import vulkan
from tensmith.compiler.targets.gpu import H100, MatrixAttention
from tensmith.formats.spirv import SpirvExecutable
from tensmith.hal.drivers.vulkan.physical import PhysicalDevice

_KNOWS_MATRICES = "v2023.4"  # the first spirv-val that does
_CUDA_VARIANTS = ("sm_90a", "sm_80", "sm_75")

chosen = SimpleNamespace(family="vulkan")
"""What `load` compiles for."""


def each_gpu():
    return ["vulkan", *([f"cuda:{name}" for name in _CUDA_VARIANTS] if has_cuda() else ["cuda"])]


def choose(name, monkeypatch):
    """Of CUDA's variants, the named one or else the best that the card can run."""
    require_device(name)
    family, _, variant = name.partition(":")
    monkeypatch.setattr(chosen, "family", family)
    if variant:
        better = _CUDA_VARIANTS[: _CUDA_VARIANTS.index(variant)]
        monkeypatch.setenv("TENSMITH_CUDA_DISABLE", ",".join(better))


def variants(program):
    """The kernels of each variant, by its name."""
    [family] = (family for family in program.manifest.families if family.name == "vulkan")
    return {
        variant.target: SpirvExecutable.from_bytes(bytes(program.blobs[variant.blob])).kernels
        for variant in family.executables.get("kernels", ())
    }


def _validator():
    return require(os.environ.get("SPIRV_VAL", "spirv-val"))


@cache
def _validator_version():
    words = subprocess.check_output([_validator(), "--version"], text=True).split()
    return "v" + words[1].removeprefix("v")


def require_validator_of_matrices():
    if _validator_version() < _KNOWS_MATRICES:
        missing(f"spirv-val {_KNOWS_MATRICES} or later")


def validate(program):
    modules = variants(program)
    if _validator_version() < _KNOWS_MATRICES:
        modules.pop("vulkan:matrices", None)
    command = [_validator(), "--target-env", "vulkan1.2", "-"]
    for code in {kernel.code for variant in modules.values() for kernel in variant}:
        verdict = subprocess.run(command, input=code, capture_output=True, check=False)
        assert verdict.returncode == 0, verdict.stderr.decode()


def load(module, **options):
    require_device(chosen.family)
    program = compile_verified(module, chosen.family, **options)
    if chosen.family == "vulkan":
        validate(program)
    return tensmith.load(program, chosen.family)


def check_on_gpu(model, *arrays, dims=None, tolerance=2e-5, also=(), **options):
    module = build(model, *arrays, dims=dims)
    with load(module, **options) as loaded:
        for inputs in (arrays, *also):
            assert_matches(loaded(*inputs), interpreter.run(module, "main", inputs), tolerance)


def select_variant(name, monkeypatch):
    if chosen.family != "vulkan":
        return
    if name == "subgroups":  # Lavapipe's are narrower than those that files are compiled for.
        monkeypatch.setattr(vulkan, "SUBGROUPS", replace(vulkan.SUBGROUPS, subgroup=_subgroup()))
    else:
        monkeypatch.setenv("TENSMITH_VULKAN_DISABLE", "addresses")


def use_least_device(monkeypatch):
    """One without f64, whose workgroups have only what Vulkan guarantees."""

    def query(device, query=PhysicalDevice._query_properties):
        query(device)
        device.limits.maxComputeWorkGroupInvocations = 128
        device.limits.maxComputeSharedMemorySize = 16 << 10

    monkeypatch.setattr(PhysicalDevice, "_query_properties", query)
    monkeypatch.setenv("TENSMITH_VULKAN_DISABLE", "shaderFloat64")


def use_matrix_units(monkeypatch):
    """The device's own, if it has them."""
    if chosen.family == "vulkan" and "cooperativeMatrix" not in _physical().features:
        size = _subgroup()
        # Each thread has more cells in a narrow subgroup, and long code is slow to compile.
        small = MatrixAttention(32, 16), MatrixAttention(16, 16, slices=2)
        card = replace(H100, attention=replace(H100.attention, for_matrix_units=small))
        emulated = replace(vulkan.MATRICES, subgroup=size, most_threads=16 * size)
        for name in ("USUAL", "LEAST"):
            monkeypatch.setattr(vulkan, name, replace(getattr(vulkan, name), card=card))
        emulated = replace(emulated, card=card)
        monkeypatch.setattr(vulkan, "MATRICES", emulated)
        for module in (on_matrices, workers):
            monkeypatch.setattr(module, "Matrices", EmulatedMatrices)


def _subgroup():
    return _physical().properties11.subgroupSize


@cache
def _physical():
    with open_device() as device:
        return device.logical.physical
