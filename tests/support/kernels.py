"""Builds kernels by hand, and runs them through the CPU back end and driver."""

from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

from tensmith import hal
from tensmith.compiler.codegen.backends.llvm import compile_kernels
from tensmith.compiler.dialects import arith, func, memref, tsm, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import DYNAMIC, Builder, MemRefType, VectorType, types
from tensmith.compiler.targets.cpu_names import parse_target


@contextmanager
def kernel(elements, constants=(), name="kernel"):
    """Gives the function, a builder at its end, and its arguments."""
    bindings = [MemRefType((DYNAMIC,), element) for element in elements]
    function = func.FuncOp(name, [*bindings, *constants], [])
    builder = Builder(function.body)
    yield function, builder, function.body.arguments
    builder.insert(func.ReturnOp())


@cache
def _device():
    return hal.create_device("dylib", threads=1)


def runnable_target(name):
    """The named target, or a skip if this machine cannot run its code."""
    target, host = parse_target(name), parse_target("cpu")
    if target.platform != host.platform or not set(target.features) <= set(host.features):
        pytest.skip(f"this machine cannot run code for {name}")
    return target


def load(function, target="cpu"):
    """Compiles a kernel to `launch(arrays, constants=(), grid=(1, 1, 1))`."""
    device = _device()
    bindings = sum(isinstance(type, MemRefType) for type in function.function_type.inputs)
    set_layout = device.create_descriptor_set_layout([hal.Access.READ_WRITE] * bindings)
    layout = device.create_executable_layout([set_layout], len(function.body.arguments) - bindings)
    data = compile_kernels([function], runnable_target(target))
    executable = device.create_executable_cache().prepare("DLIB", data, layout)

    def launch(arrays, constants=(), grid=(1, 1, 1)):
        commands = device.create_command_buffer()
        commands.dispatch(executable, 0, grid, list(map(hal.BufferRef, range(bindings))), constants)
        commands.finish()
        device.queues[0].execute(commands, [array.view(np.uint8) for array in arrays])

    return launch


def elementwise_kernel(formula, operands, result, lanes):
    """Each workgroup applies `formula` to one vector of each operand; to scalars for 0 lanes."""
    with kernel([*operands, result]) as (function, builder, (*inputs, output)):
        group = Scalar(builder, builder.emit(tsm.WorkgroupIdOp(0)))
        at = [(group * max(lanes, 1)).value]
        loads = [
            vector.LoadOp(x, at, VectorType((lanes,), element)) if lanes else memref.LoadOp(x, at)
            for x, element in zip(inputs, operands, strict=True)
        ]
        value = formula(*(Scalar(builder, builder.emit(op)) for op in loads)).value
        builder.insert((vector.StoreOp if lanes else memref.StoreOp)(value, output, at))
    return function


def elementwise(formula, *arrays, operands=None, result=None, lanes=16, target="cpu"):
    """Maps `formula` over arrays. Element types default to those of the arrays."""
    operands = operands or [types.element_for(array.dtype) for array in arrays]
    result = result or operands[0]
    size, step = len(arrays[0]), max(lanes, 1)
    padded = [np.resize(array, size + -size % step) for array in arrays]
    output = np.zeros(len(padded[0]), types.dtype_of(result))
    launch = load(elementwise_kernel(formula, operands, result, lanes), target)
    launch([*padded, output], grid=(len(output) // step, 1, 1))
    return output[:size]


def applying(op):
    return lambda x, *others: x.apply(op, *others)


def indices(builder, *numbers):
    return [arith.constant(builder, number) for number in numbers]
