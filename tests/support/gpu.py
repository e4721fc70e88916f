"""Compiles for Vulkan, validates every module, and runs the variant that a test asks for."""

import subprocess
from dataclasses import replace
from functools import cache

from support.compiled import compile_verified
from support.models import assert_matches, build
from support.tools import require
from support.vulkan import open_device, require_vulkan

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.codegen import kernels
from tensmith.formats.spirv import SpirvExecutable

_KNOWS_MATRICES = "v2023.4"  # the first spirv-val that does


def variants(program):
    """The kernels of each variant, by its name."""
    [family] = (family for family in program.manifest.families if family.name == "vulkan")
    return {
        variant.target: SpirvExecutable.from_bytes(bytes(program.blobs[variant.blob])).kernels
        for variant in family.executables.get("kernels", ())
    }


@cache
def _validator_version():
    words = subprocess.check_output([require("spirv-val"), "--version"], text=True).split()
    return "v" + words[1].removeprefix("v")


def validate(program):
    modules = variants(program)
    if _validator_version() < _KNOWS_MATRICES:
        modules.pop("vulkan:matrices", None)
    command = [require("spirv-val"), "--target-env", "vulkan1.2", "-"]
    for code in {kernel.code for variant in modules.values() for kernel in variant}:
        verdict = subprocess.run(command, input=code, capture_output=True, check=False)
        assert verdict.returncode == 0, verdict.stderr.decode()


def load(module, **options):
    require_vulkan()
    program = compile_verified(module, "vulkan", **options)
    validate(program)
    return tensmith.load(program, "vulkan")


def check_on_gpu(model, *arrays, dims=None, tolerance=2e-5, also=(), **options):
    module = build(model, *arrays, dims=dims)
    with load(module, **options) as loaded:
        for inputs in (arrays, *also):
            assert_matches(loaded(*inputs), interpreter.run(module, "main", inputs), tolerance)


def select_variant(name, monkeypatch):
    if name == "subgroups":  # Lavapipe's are narrower than those that files are compiled for.
        monkeypatch.setattr(kernels, "SUBGROUPS", replace(kernels.SUBGROUPS, subgroup=_subgroup()))
    else:
        monkeypatch.setenv("TENSMITH_VULKAN_DISABLE", "addresses")


@cache
def _subgroup():
    with open_device() as device:
        return device.logical.physical.properties11.subgroupSize
