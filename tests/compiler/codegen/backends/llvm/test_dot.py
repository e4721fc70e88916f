import itertools
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.aarch64 import EmulatedDevice, build_emulator
from support.instructions import least_target, mnemonic_of
from support.kernels import kernel, load

from tensmith.compiler.codegen.backends.llvm import assembly, compile_kernels
from tensmith.compiler.dialects import tsm, vector
from tensmith.compiler.dialects.quantized import DotOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import VectorType
from tensmith.compiler.ir.types import bf16, f32, i8, i32
from tensmith.compiler.targets.cpu_names import parse_target
from tensmith.compiler.targets.instructions import INSTRUCTIONS

ROWS = 64
signs = pytest.mark.parametrize(
    "unsigned", list(itertools.product([False, True], repeat=2)), ids=str
)


def dot_kernel(lanes, unsigned, element=i8):
    wide, depth = (i32, 4) if element == i8 else (f32, 2)
    with kernel([wide, element, element]) as (function, builder, buffers):
        row = Scalar(builder, builder.emit(tsm.WorkgroupIdOp(0)))
        loads = [
            vector.LoadOp(buffer, [(row * size).value], VectorType((size,), buffer.type.element))
            for buffer, size in zip(buffers, (lanes, depth, depth * lanes), strict=True)
        ]
        total = builder.emit(DotOp(*map(builder.emit, loads), *unsigned))
        builder.insert(vector.StoreOp(total, buffers[0], loads[0].indices))
    return function


def check(launch, lanes, unsigned):
    rng = np.random.default_rng(0)
    left, right = (rng.choice([0, 3, 127, 128, 255], (ROWS, n, 4)) for n in (1, lanes))
    left[:3], right[:3] = [[[255]], [[128]], [[127]]], [[[127]], [[128]], [[255]]]
    left, right = (
        x.astype("u1" if u else "i1") for x, u in zip((left, right), unsigned, strict=True)
    )
    total = rng.integers(-(2**31), 2**31, (ROWS, lanes), np.int32)
    total[0] = 2**31 - 1
    expected = total + (left.astype(np.int32) * right).sum(axis=2, dtype=np.int32)
    launch([total, left, right], grid=(ROWS, 1, 1))
    np.testing.assert_array_equal(total, expected)


@signs
@pytest.mark.parametrize(
    ("target", "lanes"),
    [
        ("cpu", 16),
        ("cpu", 8),
        ("cpu", 3),
        ("cpu:x86-64-v4", 16),
        ("cpu:x86-64-v3", 8),
        ("cpu:x86-64", 4),
    ],
)
def test_exact_on_x86(target, lanes, unsigned):
    check(load(dot_kernel(lanes, unsigned), target), lanes, unsigned)


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return EmulatedDevice(build_emulator(tmp_path_factory.mktemp("aarch64"), cpu="max"))


def with_features(name, *features):
    return replace(parse_target(name), features=(*parse_target(name).features, *features))


@signs
@pytest.mark.parametrize("features", [(), ("dotprod", "i8mm")])
def test_exact_on_aarch64(arm, features, unsigned):
    data = compile_kernels([dot_kernel(4, unsigned)], with_features("cpu:aarch64", *features))

    def launch(arrays, grid):
        commands = arm.create_command_buffer(validate=False)
        library = arm.create_executable_cache().prepare("DLIB", data)
        commands.dispatch(library, 0, grid, [(slot, 0, -1) for slot in range(3)], [])
        commands.run(arrays, [])

    check(launch, 4, unsigned)


@pytest.mark.parametrize(
    "instruction",
    [each for each in INSTRUCTIONS if each.rows == 1],
    ids=lambda each: each.intrinsic,
)
def test_each_instruction_is_used_where_a_target_has_it(instruction):
    target = least_target(instruction)
    unsigned = [kind == np.uint8 for kind in (instruction.left, instruction.right)]
    element = bf16 if instruction.left == bfloat16 else i8
    text = assembly([dot_kernel(instruction.lanes, unsigned, element)], target)
    assert mnemonic_of(instruction) in text
