"""Measures what the Vulkan driver itself costs, with a kernel that does nothing.

Given a compiled model, it also times the creation of its pipelines, cold and from the saved cache.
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
from tensmith.hal.drivers.vulkan import Abi, Kernel, SpirvExecutable
from tensmith.hal.drivers.vulkan.executable import VulkanExecutableCache

MANY = 200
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


def prepare(device: hal.Device, abi: Abi) -> hal.Executable:
    words = list(HEADER)
    for opcode, *operands in EMPTY_KERNEL:
        words += [len(operands) + 1 << 16 | opcode, *operands]
    data = SpirvExecutable(abi, (Kernel("empty", struct.pack(f"<{len(words)}I", *words)),))
    bindings = device.create_descriptor_set_layout([hal.Access.READ, hal.Access.WRITE])
    layout = device.create_executable_layout([bindings])
    return device.create_executable_cache().prepare(abi, data.to_bytes(), layout)


def median_us(action: Callable[[], object], repeat: int = 200) -> float:
    return statistics.median(timeit.repeat(action, number=1, repeat=repeat)) * 1e6


def overheads(device: hal.Device, abi: Abi) -> dict[str, float]:
    executable, queue = prepare(device, abi), device.queues[0]
    buffers = [device.allocator.allocate(1024) for _ in range(2)]
    small, large = np.zeros((2, 1000), np.uint8), np.zeros(400_000, np.uint8)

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
        "the same, 1 kB in and 400 kB out": execute(1, small[0], large),
        "each further dispatch and barrier": (many - one) / (MANY - 1),
        "recording a dispatch and barrier": (first - many) / MANY,
    }


def pipeline_seconds(model: str) -> float:
    spent, original = [], VulkanExecutableCache.prepare

    def timed(*arguments: Any) -> hal.Executable:
        start = time.perf_counter()
        try:
            return original(*arguments)
        finally:
            spent.append(time.perf_counter() - start)

    with mock.patch.object(VulkanExecutableCache, "prepare", timed):
        tensmith.load(model, device="vulkan")
    return sum(spent)


def compare_starts(model: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # NVIDIA's and Mesa's drivers keep caches of their own.
        os.environ.update(XDG_CACHE_HOME=folder, MESA_SHADER_CACHE_DISABLE="true")
        os.environ["__GL_SHADER_DISK_CACHE"] = "0"
        for label in ("pipelines, cold", "pipelines, in a second process"):
            with multiprocessing.get_context("spawn").Pool(1) as process:
                print(f"{label:40}{process.apply(pipeline_seconds, [model]) * 1e3:8.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a .tsm file with the target vulkan")
    model = parser.parse_args().model
    with hal.create_device("vulkan") as device:
        print(f"{device.info.name}, {device.info.platform}")
        for abi in filter(device.create_executable_cache().can_prepare_format, Abi):
            print(abi)
            for label, us in overheads(device, abi).items():
                print(f"  {label:38}{us:8.1f} µs")
    if model:
        compare_starts(model)


if __name__ == "__main__":
    main()
