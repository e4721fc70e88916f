import sys

import ml_dtypes
import numpy as np
import pytest
from support.kernels import applying, elementwise, elementwise_kernel
from support.tools import require

from tensmith.compiler.codegen.backends.llvm import compile_kernels, linker, machine
from tensmith.compiler.dialects import math
from tensmith.compiler.ir import types
from tensmith.compiler.targets.cpu_names import parse_target
from tensmith.errors import CompileError
from tensmith.formats.dlib import DylibExecutable

KERNEL = elementwise_kernel(applying(math.TanhOp), [types.f32], types.f32, 4)


@pytest.mark.parametrize(
    ("name", "platform", "magic"),
    [
        ("cpu:aarch64-linux", "linux-aarch64", b"\x7fELF"),
        ("cpu:x86-64-v3-windows", "windows-x86_64", b"MZ"),
    ],
)
def test_links_for_other_platforms_and_repeatably(name, platform, magic):
    target = parse_target(name)
    data = compile_kernels([KERNEL], target)
    executable = DylibExecutable.from_bytes(data)
    assert executable.library.startswith(magic)
    assert (executable.platform, executable.cpu_features) == (platform, target.features)
    assert compile_kernels([KERNEL], target) == data


def test_an_undefined_symbol_is_refused():
    target = parse_target("cpu")
    source = "declare void @absent()\ndefine void @f() {\ncall void @absent()\nret void\n}"
    with pytest.raises(CompileError, match="absent"):
        linker.link([machine.emit_object(source, target)], target)


def test_without_zig_the_system_linker_is_used(monkeypatch):
    require("ld.lld", "ld")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    x = np.array([4, 9], ml_dtypes.bfloat16)
    assert elementwise(applying(math.SqrtOp), x).tolist() == [2, 3]


def test_without_any_linker_the_error_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CompileError, match="pip install ziglang"):
        compile_kernels([KERNEL], parse_target("cpu"))
