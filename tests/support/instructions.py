"""Runs the kernels of any matrix instruction: natively, under QEMU, or by its plain meaning."""

import re
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from support.aarch64 import EmulatedDevice, build_emulator
from support.emulated_registers import WITH_AMX, use_amx

from tensmith import hal
from tensmith.compiler.codegen.backends.llvm import assembly, compile_kernel, link_kernels
from tensmith.compiler.families import cpu
from tensmith.compiler.families.cpu import backend, packing
from tensmith.compiler.targets.cpu_names import parse_target, this_cpu
from tensmith.compiler.targets.instructions import INSTRUCTIONS

_X86_LEVELS = {4: "cpu:x86-64", 8: "cpu:x86-64-v3", 16: "cpu:x86-64-v4"}


def mnemonic_of(instruction):
    return re.sub(r"(\.d|\.wd)?(\.\d+)?$", "", instruction.intrinsic).split(".")[-1]


def least_target(instruction):
    """One whose vectors the instruction fills, and which has no better one."""
    architecture = instruction.intrinsic.split(".")[0]
    names = {"aarch64": "cpu:aarch64-linux", "wasm": "cpu:wasm32"}
    base = parse_target(names.get(architecture) or _X86_LEVELS[instruction.lanes])
    return replace(base, features=tuple(dict.fromkeys((*base.features, *instruction.features))))


def named(mnemonic):
    return next(each for each in INSTRUCTIONS if mnemonic_of(each) == mnemonic)


@cache
def _arm():
    folder = TemporaryDirectory()
    return build_emulator(Path(folder.name), cpu="max"), folder


@contextmanager
def using(instruction, monkeypatch):
    """Gives a target whose programs then run here. One of them must have the instruction."""
    if instruction.has_registers:
        listings = use_amx(monkeypatch)
        yield WITH_AMX
    else:
        target = least_target(instruction)
        monkeypatch.setattr(cpu, "parse_targets", lambda _: [target])
        monkeypatch.setattr(packing, "parse_target", lambda _: target)
        listings = _run_here(target, monkeypatch)
        yield target.name
    assert any(re.search(rf"\bv?{mnemonic_of(instruction)}", text) for text in listings)


def _run_here(target, monkeypatch):
    """Returns the list that gets each kernel's assembly."""
    listings, here = [], this_cpu()
    if target.architecture == "aarch64":
        device, here = EmulatedDevice(_arm()[0]), target
        monkeypatch.setattr(hal, "create_device", lambda *_, **__: device)
    elif target.platform == here.platform and set(target.features) <= set(here.features):
        here = target

    def compile_and_list(kernel, _):
        listings.append(assembly([kernel], target))
        return compile_kernel(kernel, here)

    monkeypatch.setattr(backend, "compile_kernel", compile_and_list)
    monkeypatch.setattr(backend, "link_kernels", lambda kernels, _: link_kernels(kernels, here))
    return listings
