"""Measures what a GPU's driver itself costs, with a kernel that does nothing.

Given a compiled model, it also times the preparation of its kernels, cold and from a saved cache.
"""

import argparse
import multiprocessing
import os
import statistics
import struct
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import tensmith
from tensmith import hal
from tensmith.hal.drivers import cuda
from tensmith.hal.drivers.vulkan import Abi, Kernel, SpirvExecutable
from tensmith.runtime.resources import Resources

MANY = 200
FORMATS = cuda.FORMAT, *Abi
EMPTY_PTX = """.version 6.3 .target sm_75 .address_size 64
.visible .entry empty(.param .u64 status) { ret; }"""
HEADER = (0x07230203, 0x10500, 0, 5, 0)
EMPTY_KERNEL = (
    (17, 1),  # OpCapability Shader
    (14, 0, 1),  # OpMemoryModel Logical GLSL450
    (15, 5, 1, int.from_bytes(b"main", "little"), 0),  # OpEntryPoint GLCompute
    (16, 1, 17, 1, 1, 1),  # OpExecutionMode LocalSize 1 1 1
    (19, 2),  # OpTypeVoid
    (33, 3, 2),  # OpTypeFunction
    (54, 2, 1, 0, 3),  # OpFunction
    (248, 4),  # OpLabel
    (253,),  # OpReturn
    (56,),  # OpFunctionEnd
)


def empty_executable(format: str) -> bytes:
    if format == cuda.FORMAT:
        return cuda.PtxExecutable((cuda.Kernel("empty", EMPTY_PTX, 1),)).to_bytes()
    words = list(HEADER)
    for opcode, *operands in EMPTY_KERNEL:
        words += [len(operands) + 1 << 16 | opcode, *operands]
    kernel = Kernel("empty", struct.pack(f"<{len(words)}I", *words))
    return SpirvExecutable(Abi(format), (kernel,)).to_bytes()


def prepare(device: hal.Device, format: str) -> hal.Executable:
    bindings = device.create_descriptor_set_layout([hal.Access.READ, hal.Access.WRITE])
    layout = device.create_executable_layout([bindings])
    return device.create_executable_cache().prepare(format, empty_executable(format), layout)


def median_us(action: Callable[[], object], repeat: int = 200) -> float:
    return statistics.median(timeit.repeat(action, number=1, repeat=repeat)) * 1e6


def overheads(device: hal.Device, format: str) -> dict[str, float]:
    executable, queue = prepare(device, format), device.queues[0]
    buffers = [device.allocator.allocate(1024) for _ in range(2)]
    small, image = np.ones((2, 1000), np.uint8), np.ones(20_000_000, np.uint8)
    result = partial(device.allocator.empty_result, dtype=np.uint8)

    def record(count: int) -> hal.CommandBuffer:
        commands = device.create_command_buffer(validate=False)
        for _ in range(count):
            commands.dispatch(executable, 0, (1, 1, 1), [(0, 0, 1000), (1, 0, 1000)])
            commands.barrier()
        commands.finish()
        return commands

    def execute(count: int, *table: Any) -> float:
        return median_us(partial(queue.execute, record(count), table, (), {1}))

    first = median_us(lambda: queue.execute(record(MANY), buffers), repeat=20)
    one, many = execute(1, *buffers), execute(MANY, *buffers)
    return {
        "execute, 1 dispatch on device buffers": one,
        "the same, 1 kB in and 1 kB out": execute(1, *small),
        "the same, 1 kB in and 400 kB out": execute(1, small[0], result((400_000,))),
        "the same, 1 kB in and 12 MB out": execute(1, small[0], result((12_000_000,))),
        "the same, 20 MB in and 1 kB out": execute(1, image, small[1]),
        "each further dispatch and barrier": (many - one) / (MANY - 1),
        "recording a dispatch and barrier": (first - many) / MANY,
    }


def preparing_seconds(driver: str, model: str) -> float:
    spent, original = [], Resources.prepare

    def timed(*arguments: Any) -> hal.Executable:
        start = time.perf_counter()
        try:
            return original(*arguments)
        finally:
            spent.append(time.perf_counter() - start)

    with mock.patch.object(Resources, "prepare", timed):
        tensmith.load(model, driver)
    return sum(spent)


def compare_starts(driver: str, model: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # NVIDIA's and Mesa's drivers keep caches of their own.
        os.environ.update(XDG_CACHE_HOME=folder, MESA_SHADER_CACHE_DISABLE="true")
        os.environ.update(CUDA_CACHE_PATH=folder, __GL_SHADER_DISK_CACHE="0")
        for label in ("kernels, cold", "kernels, in a second process"):
            with multiprocessing.get_context("spawn").Pool(1) as process:
                print(
                    f"{label:40}{process.apply(preparing_seconds, [driver, model]) * 1e3:8.1f} ms"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver", choices=["cuda", "vulkan"])
    parser.add_argument("model", nargs="?", help="a .tsm file with that target")
    arguments = parser.parse_args()
    with hal.create_device(arguments.driver) as device:
        print(f"{device.info.name}, {device.info.platform}")
        for format in filter(device.create_executable_cache().can_prepare_format, FORMATS):
            print(format)
            for label, us in overheads(device, format).items():
                print(f"  {label:38}{us:8.1f} µs")
    if arguments.model:
        compare_starts(arguments.driver, arguments.model)


if __name__ == "__main__":
    main()
