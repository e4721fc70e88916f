import re
import struct

import numpy as np
import pytest
from support.kernels import applying, elementwise, elementwise_kernel, indices, kernel, load

from tensmith import hal
from tensmith.compiler.codegen.backends.llvm import assembly, compile_kernels
from tensmith.compiler.dialects import arith, math, memref, scf, tsm, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import DenseElements, IntegerType, MemRefType, VectorType, types
from tensmith.compiler.ir.types import f32, i1, i32, i64, index
from tensmith.compiler.targets.cpu_names import parse_target
from tensmith.compiler.targets.llvm import LlvmTarget
from tensmith.formats.dlib import DylibExecutable


def dense(builder, array):
    type = VectorType(array.shape, types.element_for(array.dtype))
    return builder.emit(arith.ConstantOp(DenseElements(array, type)))


def matmul_tile(rows, columns, lanes):
    """`c = a @ b` for one register tile; the depth is a push constant."""
    type = VectorType((lanes,), f32)
    with kernel([f32] * 3, [index]) as (function, builder, (a, b, c, depth)):
        zero, one = indices(builder, 0, 1)
        zeros = [arith.constant(builder, 0, type)] * (rows * columns)
        loop = builder.insert(scf.ForOp(zero, depth, one, zeros))
        with builder.inside(loop.body) as (step, *sums):
            k = Scalar(builder, step)
            places = [(k * (columns * lanes) + j * lanes).value for j in range(columns)]
            row = [builder.emit(vector.LoadOp(b, [place], type)) for place in places]
            builder.insert(memref.PrefetchOp(b, [(k * 10**9).value], 3))
            for i in range(rows):
                x = builder.emit(memref.LoadOp(a, [(k * rows + i).value]))
                x = builder.emit(vector.BroadcastOp(x, type))
                for j, y in enumerate(row, i * columns):
                    sums[j] = builder.emit(math.FmaOp(x, y, sums[j]))
            builder.insert(scf.YieldOp(sums))
        for n, total in enumerate(loop.results):
            builder.insert(vector.StoreOp(total, c, indices(builder, n * lanes)))
    return function


def instructions(function, target):
    return re.findall(r"^\t([a-z].*)", assembly([function], parse_target(target)), re.MULTILINE)


@pytest.mark.parametrize("target", ["cpu", "cpu:x86-64"])
def test_loop_carries_a_register_tile(target):
    launch = load(matmul_tile(3, 2, 8), target)
    a, b = np.arange(15, dtype="f").reshape(5, 3), np.arange(80, dtype="f").reshape(5, 16)
    for depth in (5, 1, 0):
        c = np.full((3, 16), np.nan, "f")
        launch([a, b, c], [depth])
        np.testing.assert_array_equal(c, a[:depth].T @ b[:depth])


def test_28_accumulators_stay_in_registers():
    code = instructions(matmul_tile(14, 2, 16), "cpu:x86-64-v4")
    assert sum(line.startswith("vfmadd") and "zmm" in line for line in code) == 28
    assert not any("%rsp" in line for line in code)


@pytest.mark.parametrize(("op", "mnemonic"), [("maximum", "vmaxps"), ("minimum", "vminps")])
@pytest.mark.parametrize("bound", [0, 6])
def test_extremum_with_a_constant_is_one_instruction_and_keeps_nan(op, mnemonic, bound):
    def formula(x):
        return getattr(x, op)(bound)

    code = instructions(elementwise_kernel(formula, [f32], f32, 16), "cpu:x86-64-v4")
    arithmetic = [line for line in code if "zmm" in line and not re.match("vmov|vbroad", line)]
    assert [line.split()[0] for line in arithmetic] == [mnemonic]
    x = np.array([np.nan, -np.inf, -1, 3, 7, np.inf], "f")
    np.testing.assert_array_equal(elementwise(formula, x), getattr(np, op)(x, bound))


def test_while_and_if_count_collatz_steps():
    with kernel([i64]) as (function, builder, (numbers,)):
        at = [builder.emit(tsm.WorkgroupIdOp(1))]
        start = [builder.emit(memref.LoadOp(numbers, at)), arith.constant(builder, 0, i64)]
        loop = builder.insert(scf.WhileOp(start, [i64, i64]))
        with builder.inside(loop.before) as state:
            builder.insert(scf.ConditionOp((Scalar(builder, state[0]) > 1).value, state))
        with builder.inside(loop.after) as state:
            n, steps = (Scalar(builder, value) for value in state)
            branch = builder.insert(scf.IfOp((n & 1).equals(1).value, [i64]))
            with builder.inside(branch.body):
                builder.insert(scf.YieldOp([(n * 3 + 1).value]))
            with builder.inside(branch.else_body):
                builder.insert(scf.YieldOp([(n / 2).value]))
            builder.insert(scf.YieldOp([branch.result, (steps + 1).value]))
        builder.insert(memref.StoreOp(loop.results[1], numbers, at))
    numbers = np.array([1, 6, 27])
    load(function)([numbers], grid=(1, 3, 1))
    assert numbers.tolist() == [0, 8, 111]


def test_a_division_stays_in_a_loop_that_never_runs():
    with kernel([i64], [i64]) as (function, builder, (output, count)):
        zero, one = (arith.constant(builder, n, i64) for n in (0, 1))
        loop = builder.insert(scf.ForOp(zero, count, one, [one]))
        with builder.inside(loop.body) as (_, total):
            share = 100 / Scalar(builder, count)
            builder.insert(scf.YieldOp([(share + Scalar(builder, total)).value]))
        builder.insert(memref.StoreOp(loop.result, output, indices(builder, 0)))
    launch, output = load(function), np.zeros(1, np.int64)
    for count, expected in [(0, 1), (3, 100)]:
        launch([output], [count])
        assert output[0] == expected


def test_push_constants_of_every_type():
    elements = [f32, types.f64, types.f16, types.i8, i1, index]
    with kernel(elements, elements) as (function, builder, arguments):
        for output, constant in zip(arguments[:6], arguments[6:], strict=True):
            builder.insert(memref.StoreOp(constant, output, indices(builder, 0)))
    numbers = [1.5, -2.25, 0.5, -3, True, -(2**40)]
    outputs = [np.zeros(1, types.dtype_of(element)) for element in elements]
    load(function)(outputs, struct.unpack("<6q", struct.pack("<f4xde6xb7x?7xq", *numbers)))
    assert [output[0] for output in outputs] == numbers


def test_fail_reports_its_id():
    with kernel([], [i1, i32]) as (function, builder, (fails, failure)):
        branch = builder.insert(scf.IfOp(fails, has_else=False))
        with builder.inside(branch.body):
            builder.insert(tsm.FailOp(failure))
            builder.insert(scf.YieldOp())
    launch = load(function)
    launch([], [0, 7])
    with pytest.raises(hal.KernelError) as caught:
        launch([], [1, 7])
    assert caught.value.status == 7


def test_each_alloca_has_its_own_scratch():
    with kernel([i32]) as (function, builder, (output,)):
        type, at = VectorType((17,), i32), indices(builder, 0)
        buffers = [builder.emit(memref.AllocaOp(MemRefType((17,), i32))) for _ in range(2)]
        for n, buffer in enumerate(buffers):
            builder.insert(vector.StoreOp(arith.constant(builder, n + 1, type), buffer, at))
        builder.insert(
            vector.StoreOp(builder.emit(vector.LoadOp(buffers[0], at, type)), output, at)
        )
    output = np.zeros(17, np.int32)
    load(function)([output])
    assert (output == 1).all()
    data = compile_kernels([function], parse_target("cpu"))
    assert DylibExecutable.from_bytes(data).scratch_bytes == (256,)


@pytest.mark.parametrize("target", ["cpu", "cpu:x86-64-v3", "cpu:x86-64"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.bool_])
def test_masked_lanes_touch_no_memory(dtype, target):
    keep, offsets = np.array([False, True, True, False, True]), np.array([2**40, 2, 0, -(2**40), 3])
    with kernel([types.element_for(np.dtype(dtype))] * 3) as (function, builder, (x, y, z)):
        mask, places, ones = (dense(builder, a) for a in (keep, offsets, np.ones(5, dtype)))
        before, start = indices(builder, -1, 0)
        loaded = builder.emit(vector.MaskedLoadOp(x, [before], mask, ones))
        gathered = builder.emit(vector.GatherOp(x, [start], places, mask, ones))
        builder.insert(vector.ScatterOp(y, [start], places, mask, loaded))
        builder.insert(vector.MaskedStoreOp(z, [start], mask, gathered))
    x, y, z = np.array([0, 5, 6, 7]).astype(dtype), np.ones(4, dtype), np.zeros(5, dtype)
    load(function, target)([x, y, z])
    np.testing.assert_array_equal(y, np.array([5, 1, 0, 7]).astype(dtype))
    np.testing.assert_array_equal(z, np.array([0, 6, 0, 0, 7]).astype(dtype))


def test_shuffle_of_vectors_of_two_lengths():
    with kernel([i64]) as (function, builder, (output,)):
        short, long = dense(builder, np.arange(2)), dense(builder, np.arange(10, 15))
        mixed = builder.emit(vector.ShuffleOp(short, long, [6, 1, 2]))
        builder.insert(vector.StoreOp(mixed, output, indices(builder, 0)))
    output = np.zeros(3, np.int64)
    load(function)([output])
    assert output.tolist() == [14, 1, 10]


@pytest.mark.parametrize("lanes", [0, 5])
def test_odd_widths_wrap_and_are_stored_sign_extended(lanes):
    x = np.array([1000, -1024, 1023], np.int16)
    i11 = IntegerType(11)
    total = elementwise(applying(arith.AddIOp), x, x, operands=[i11, i11], lanes=lanes)
    assert total.tolist() == [-48, 0, -2]


def test_any_nonzero_byte_is_true():
    x = np.array([0, 1, 2, 255], np.uint8)
    assert elementwise(lambda x: x.to(i32), x, operands=[i1], result=i32).tolist() == [0, 1, 1, 1]


def test_a_kernel_name_stays_text():
    with kernel([i32], name='a "b" \\0A {é}') as (function, builder, (output,)):
        builder.insert(memref.StoreOp(arith.constant(builder, 3, i32), output, indices(builder, 0)))
    output = np.zeros(1, np.int32)
    load(function)([output])
    assert output[0] == 3


def test_a_target_with_four_byte_pointers():
    with kernel([f32, f32]) as (function, builder, (source, sink)):
        place = [builder.emit(tsm.WorkgroupIdOp(0))]
        builder.insert(memref.StoreOp(builder.emit(memref.LoadOp(source, place)), sink, place))
    flags = dict.fromkeys(
        ["has_fma", "has_rounding", "has_f16_conversion", "has_nan_maximum"], False
    )
    target = LlvmTarget("wasm32-unknown-unknown", "generic", "generic", ("simd128",), 16, **flags)
    offsets = re.findall(r"i32.load\s+(\d+)", assembly([function], target))
    assert sorted(offsets) == ["0", "0", "4"]  # of the bindings' table, and of each binding in it
