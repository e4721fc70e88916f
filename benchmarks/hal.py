"""Measures what the CPU driver itself costs, with a kernel that only watches the clock."""

import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tensmith import hal
from tensmith.hal.drivers.dylib import INCLUDE_FOLDER, DylibExecutable, build

MANY = 500
WORK_US = 10
KERNEL = """
#include <time.h>
#include "kernel.h"
static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}
TSM_EXPORT void spin(const tsm_dispatch *d, uint32_t x, uint32_t y, uint32_t z, void *scratch) {
  if (d->constants[0]) for (int64_t end = now() + d->constants[0]; now() < end;) {}
}
"""


def prepare(device: hal.Device) -> hal.Executable:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "spin.c"), Path(folder, "spin.so")
        source.write_text(KERNEL)
        flags = ["-O2", "-shared", "-fPIC", f"-I{INCLUDE_FOLDER}", "-o", str(library)]
        subprocess.run([*build.c_compiler(), *flags, str(source)], check=True)
        data = DylibExecutable(("spin",), library.read_bytes()).to_bytes()
    bindings = device.create_descriptor_set_layout([hal.Access.READ_WRITE] * 3)
    layout = device.create_executable_layout([bindings], push_constants=1)
    return device.create_executable_cache().prepare("DLIB", data, layout)


def best_us(action: Callable[[], object], number: int = 1) -> float:
    return min(timeit.repeat(action, number=number, repeat=50)) / number * 1e6


def main() -> None:
    device = hal.create_device("dylib")
    executable, threads = prepare(device), device.info.threads
    table = [np.zeros(32, np.float32) for _ in range(3)]
    slots = [(slot, 0, 128) for slot in range(3)]

    def record(count: int, width: int, us: int = 0, validate: bool = False) -> hal.CommandBuffer:
        commands = device.create_command_buffer(validate=validate)
        for _ in range(count):
            commands.dispatch(executable, 0, (width, 1, 1), slots, (us * 1000,))
            commands.barrier()
        commands.finish()
        return commands

    def execute(commands: hal.CommandBuffer, number: int = 1) -> float:
        return best_us(partial(device.queues[0].execute, commands, table), number)

    rows = {
        "execute, 3 arrays and 3 dispatches": execute(record(3, 1), number=1000),
        "a dispatch of one workgroup": execute(record(MANY, 1)) / MANY,
        "a dispatch on all threads": execute(record(MANY, threads, WORK_US)) / MANY - WORK_US,
        "recording a dispatch, unvalidated": best_us(lambda: record(MANY, 1)) / MANY,
        "recording a dispatch, validated": best_us(lambda: record(MANY, 1, validate=True)) / MANY,
    }
    print(f"{device.info.name}, {threads} threads")
    for label, us in rows.items():
        print(f"{label:36}{us:6.2f} µs")


if __name__ == "__main__":
    main()
