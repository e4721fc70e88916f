"""Attention through each kind of bf16 instruction: natively, under QEMU or by its plain meaning."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.aarch64 import EmulatedDevice, build_emulator
from support.attention import poisoned_masks
from support.compiled import compile_verified
from support.emulated_registers import WITH_AMX, use_amx
from support.models import build, normal

import tensmith
from tensmith import hal
from tensmith.compiler import interpreter
from tensmith.compiler.codegen.backends.llvm import assembly, compile_kernels
from tensmith.compiler.families.cpu import backend
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.targets.cpu_names import this_cpu


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return build_emulator(tmp_path_factory.mktemp("aarch64"), cpu="max")


@pytest.fixture(params=["vdpbf16ps", "bfdot", "tdpbf16ps"])
def target(request, monkeypatch):
    """Fails the test unless its kernels are meant for the instruction."""
    used = []

    def compile_and_note(kernels, target):
        used.append(assembly(kernels, target))
        return compile_kernels(kernels, target if target.architecture == "aarch64" else this_cpu())

    if request.param == "tdpbf16ps":
        used = use_amx(monkeypatch)
    else:
        monkeypatch.setattr(backend, "compile_kernels", compile_and_note)
    if request.param == "bfdot":
        device = EmulatedDevice(request.getfixturevalue("arm"))
        monkeypatch.setattr(hal, "create_device", lambda *_, **__: device)
    yield {"vdpbf16ps": "cpu:znver4", "bfdot": "cpu:neoverse-v2-linux"}.get(request.param, WITH_AMX)
    assert any(request.param in text for text in used)


def check(model, calls, target, dims=None):
    """The operands are exact in bf16, so only the rounding of the weights shows."""
    module = build(model, *calls[0], dims=dims)
    loaded = tensmith.load(compile_verified(module, target, precision="bf16"))
    for arrays in calls:
        [expected] = interpreter.run(module, "main", arrays)
        np.testing.assert_allclose(loaded(*arrays), expected, rtol=0, atol=2**-7)


def rounded(*arrays):
    return [x.astype(bfloat16).astype(np.float32) for x in arrays]


def test_sizes_around_the_blocks(target):
    def model(query, key, value, mask):
        return tb.attention(-query, -key, -value, mask, 0.2)

    def operands(q, k):
        return rounded(normal(2, q, 38), normal(2, k, 38) + 1, normal(2, k, 40), normal(q, k))

    calls = [operands(*sizes) for sizes in [(5, 7), (1, 9), (34, 289), (17, 64), (9, 0)]]
    check(model, calls, target, {5: "q", 7: "k"})


def test_masks_and_lengths_hide_what_they_do_in_f32(target):
    def model(query, key, value, keep, bias, lengths):
        return tb.attention(-query, -key, -value, bias, 1.0, keep=keep, fill=-1e9, lengths=lengths)

    *operands, keep, bias = poisoned_masks(34, (34, 9))
    lengths = np.int64([[9, 9, 9, 9, 9], [4, 5, 5, 5, 1]])
    check(model, [(*rounded(*operands), keep, bias, each) for each in lengths], target)
