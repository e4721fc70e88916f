"""The kernels of the HAL's tests. A driver joins the suite with an entry in `EXECUTABLES`."""

import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from support import ptx_kernels, spirv_kernels

from tensmith import hal
from tensmith.hal.drivers.dylib import INCLUDE_FOLDER, DylibExecutable, build

R, W, RW = hal.Access.READ, hal.Access.WRITE, hal.Access.READ_WRITE
SCRIBBLE_BYTES = 1 << 20

# Each kernel's bindings and its number of push constants. x is the workgroup's.
PORTABLE = {
    "add": ((R, R, W), 1),  # if x < constant: out[x] = a[x] + b[x], in int32
    "number": ((RW,), 0),  # out[id] += id + 1, where id counts workgroups, x fastest
    "mirror": ((R, W), 0),  # out[x] = source[width - 1 - x] + 1
    "constants": ((W,), 3),  # out[x] = constants[x], in int64
    "parameters": ((W,), 0),  # out[x] = parameters[x], in int64
    "fail": ((), 1),  # the last workgroup stores the constant as the status
}
CPU_ONLY = {
    # Counts itself, notes (thread, scratch, turn) in row x, and waits for a count of `constant`.
    "meet": ((RW, W), 1),
    "straggle": ((RW,), 1),  # workgroup `constant` waits until all others have counted themselves
    "nap": ((RW,), 1),  # counts itself, and sleeps for `constant` milliseconds
    "scribble": ((), 1),  # fails unless `constant` bytes of scratch keep what it wrote
}


@cache
def compile_c(source):
    """A shared library, from C text."""
    with tempfile.TemporaryDirectory() as folder:
        file, library = Path(folder, "kernels.c"), Path(folder, "kernels.so")
        file.write_text(source)
        flags = ["-O2", "-g0", "-shared", "-fPIC", f"-I{INCLUDE_FOLDER}"]
        subprocess.run([*build.c_compiler(), *flags, file, "-o", library], check=True)
        return library.read_bytes()


def dylib_library():
    return compile_c(Path(__file__).with_suffix(".c").read_text())


def _dylib(device, names):
    scratch = tuple(SCRIBBLE_BYTES if name == "scribble" else 0 for name in names)
    return "DLIB", DylibExecutable(tuple(names), dylib_library(), scratch_bytes=scratch).to_bytes()


EXECUTABLES = {"dylib": _dylib, "cuda": ptx_kernels.executable, "vulkan": spirv_kernels.executable}
"""For each driver, a function from a device and kernels' names to a format's name and bytes."""


class Kernels:
    """The named kernels on one device, with shorthands for using them."""

    def __init__(self, device, signatures=PORTABLE):
        self.device = device
        self.format, self.data = EXECUTABLES[device.info.driver](device, list(signatures))
        self.layouts = [
            device.create_executable_layout([device.create_descriptor_set_layout(accesses)], count)
            for accesses, count in signatures.values()
        ]
        cache = device.create_executable_cache()
        self.executable = cache.prepare(self.format, self.data, self.layouts)

    def dispatch(self, commands, name, grid, targets=(), constants=()):
        """`grid` may be only a width, and each target a whole buffer or slot."""
        grid = (grid, 1, 1) if isinstance(grid, int) else grid
        refs = [each if isinstance(each, tuple) else hal.BufferRef(each) for each in targets]
        commands.dispatch(self.executable, self.executable.ordinal(name), grid, refs, constants)

    def record(self, *dispatch, times=1):
        """A finished command buffer of one dispatch, repeated with barriers between."""
        commands = self.device.create_command_buffer()
        for _ in range(times):
            self.dispatch(commands, *dispatch)
            commands.barrier()
        commands.finish()
        return commands


def upload(device, data):
    data = data if isinstance(data, bytes) else np.asarray(data, np.int32).tobytes()
    buffer = device.allocator.allocate(len(data))
    buffer.write(data)
    return buffer


def download(buffer, dtype=np.int32):
    return np.frombuffer(buffer.read(), dtype).tolist()


def run(device, commands, table=()):
    commands.finish()
    device.queues[0].execute(commands, table)


def generous_deadline():
    """For a wait that should end at once: it turns a hang into a failure."""
    return time.monotonic() + 30


def short_deadline():
    """For a wait that should not end."""
    return time.monotonic() + 0.02
