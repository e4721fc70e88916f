"""Compiles a kernel written in C, packs it as DLIB, and dispatches it through the HAL."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tensmith import hal
from tensmith.hal.drivers.dylib import INCLUDE_FOLDER, DylibExecutable

LENGTH = 1_000_000
WORKGROUPS = (64, 1, 1)


def compile_library(source: Path) -> bytes:
    """Any C compiler will do. Zig's comes with Tensmith's compiler."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        flags = ["-O2", "-shared", f"-I{INCLUDE_FOLDER}", "-o", str(library)]
        subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags, str(source)], check=True)
        return library.read_bytes()


def main() -> None:
    library = compile_library(Path(__file__).with_suffix(".c"))
    data = DylibExecutable(entry_points=("saxpy",), library=library).to_bytes()

    with hal.create_device("dylib") as device:
        bindings = device.create_descriptor_set_layout([hal.Access.READ, hal.Access.READ_WRITE])
        layout = device.create_executable_layout([bindings], push_constants=2)
        executable = device.create_executable_cache().prepare("DLIB", data, layout)

        # The recording names slots 0 and 1 of a binding table, so it serves any pair of arrays.
        slots = [hal.BufferRef(slot, offset=0, length=4 * LENGTH) for slot in (0, 1)]
        a_bits = int(np.float32(2).view(np.int32))
        commands = device.create_command_buffer()
        commands.dispatch(executable, 0, WORKGROUPS, slots, constants=[LENGTH, a_bits])
        commands.finish()

        x = np.arange(LENGTH, dtype=np.float32)
        y = np.ones(LENGTH, np.float32)
        queue = device.queues[0]
        queue.execute(commands, [x, y])
        print("2x + 1 =", y[:4], "...", y[-1])

        # The same again, without blocking.
        done = device.create_semaphore()
        queue.submit(waits=[], signals=[(done, 1)], commands=commands, table=[x, y])
        done.wait(1)
        print("4x + 1 =", y[:4], "...", y[-1])


if __name__ == "__main__":
    main()
