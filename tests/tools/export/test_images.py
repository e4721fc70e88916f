import numpy as np
import pytest
from llvmlite import binding

from tensmith import CompileError
from tensmith.compiler.codegen.backends.llvm import linker, machine
from tensmith.compiler.targets.cpu_names import parse_target
from tensmith.tools.export.c.images import image_of

FUNCTIONS = """
define dllexport i32 @first() { ret i32 1 }
define dllexport ptr @second() { ret ptr @table }
"""
NUMBERS = "@table = private constant [2 x i64] [i64 1234567, i64 7654321], align 64"
POINTERS = "@table = private constant [1 x ptr] [ptr @first]"
each_system = pytest.mark.parametrize("system", ["linux", "macos", "windows"])


def compiled(text, system):
    target = parse_target(f"cpu:x86-64-{system}")
    code = machine.emit_object(f'target triple = "{target.triple}"\n{text}{FUNCTIONS}', target)
    return code, linker.link([code], target)


@each_system
def test_code_finds_its_constants_in_the_image(system):
    code, library = compiled(NUMBERS, system)
    data, (second, first) = image_of(library, ["second", "first"])
    sections = binding.ObjectFileRef.from_data(code).sections()
    assert data[first:][:6] == next(each.data() for each in sections if each.is_text())[:6]
    assert data[second:][:3] == b"\x48\x8d\x05"  # lea distance(%rip), %rax
    table = second + 7 + np.frombuffer(data, "<i4", 1, second + 3).item()
    assert (table % 64, np.frombuffer(data, "<i8", 2, table).tolist()) == (0, [1234567, 7654321])


@each_system
def test_a_library_with_addresses_to_fix_or_with_damage_is_refused(system):
    _, whole = compiled(NUMBERS, system)
    for library in compiled(POINTERS, system)[1], whole[:100], b"":
        with pytest.raises(CompileError, match="cannot take the kernels out"):
            image_of(library, ["first"])
