"""A stand-in for the CPU device, which runs each dispatch of an AArch64 program under QEMU.

The host program and its buffers stay in this process, so no AArch64 Python is needed.
"""

import io
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from elftools.elf.elffile import ELFFile
from support.tools import require

from tensmith import hal
from tensmith.formats.dlib import DylibExecutable
from tensmith.hal.buffer import as_bytes
from tensmith.hal.drivers.dylib.build import SOURCES
from tensmith.hal.drivers.dylib.device import DylibDevice

_BASE, _CAPACITY, _PAGE = 1 << 32, 1 << 28, 4096
_HEADER = struct.Struct("<6Q3I")  # the runner's `header`


def build_emulator(folder, cpu="cortex-a53"):
    """Returns the command that runs one dispatch. The default CPU has only the baseline."""
    qemu, zig = require("qemu-aarch64"), [sys.executable, "-m", "ziglang"]
    source, code, runner = (
        Path(__file__).with_name("aarch64_runner.c"),
        folder / "o.o",
        folder / "run",
    )
    flags = [
        "-O1",
        "-fno-stack-protector",
        f"-I{SOURCES}",
        f"-DBASE={_BASE}",
        f"-DCAPACITY={_CAPACITY}",
    ]
    subprocess.check_call(
        [*zig, "cc", "-target", "aarch64-freestanding", *flags, "-c", source, "-o", code]
    )
    subprocess.check_call([*zig, "ld.lld", code, "-o", runner])
    return [qemu, "-cpu", cpu, runner]


class EmulatedDevice(DylibDevice):
    def __init__(self, emulator):
        super().__init__(hal.get_driver("dylib").list_devices()[0])
        self.emulator = emulator
        self.dispatches = 0
        self.queues = [SimpleNamespace(execute=lambda commands, *call: commands.run(*call))]

    def create_executable_cache(self):
        return SimpleNamespace(
            prepare=lambda format, data, *_: _Library(data), can_prepare_format=lambda _: True
        )

    def create_command_buffer(self, validate):
        return _Commands(self)


class _Library:
    """Laid out as a loader would map it."""

    def __init__(self, data):
        self.source = DylibExecutable.from_bytes(data)
        elf = ELFFile(io.BytesIO(self.source.library))
        assert (self.source.platform, elf.get_machine_arch()) == ("linux-aarch64", "AArch64")
        assert not list(elf.iter_sections("SHT_RELA")), "there are relocations to apply"
        self.image = bytearray()
        for segment in elf.iter_segments("PT_LOAD"):
            self.image = self.image.ljust(segment["p_vaddr"], b"\0") + segment.data()
        symbols = {s.name: s["st_value"] for s in elf.get_section_by_name(".dynsym").iter_symbols()}
        self.entry_points = self.source.entry_points
        self.offsets = [symbols[name] for name in self.entry_points]


class _Commands:
    def __init__(self, device):
        self._device, self._dispatches = device, []

    def dispatch(self, *arguments):
        self._dispatches.append(arguments)

    def barrier(self):
        """Dispatches run one after another anyway."""

    finish = barrier

    def run(self, table, parameters, blank=()):
        for dispatch in self._dispatches:
            self._run(table, parameters, *dispatch)
            self._device.dispatches += 1

    def _run(self, table, parameters, library, ordinal, grid, bindings, constants):
        image = bytearray(_HEADER.size)

        def place(data):
            image.extend(bytes(-len(image) % _PAGE))
            address = _BASE + len(image)
            image.extend(bytes(data))
            return address

        def place_integers(numbers):
            return place(np.array(numbers, np.int64).data)

        buffers = {target: _memory(target, table) for target, _, _ in bindings}
        starts = {target: place(memory.data) for target, memory in buffers.items()}
        kernel = place(library.image) + library.offsets[ordinal]
        scratch, status = place(library.source.scratch_bytes[ordinal]), place(4)
        addresses = [starts[target] + offset for target, offset, _ in bindings]
        tables = [place_integers(numbers) for numbers in (addresses, constants, parameters)]
        _HEADER.pack_into(image, 0, kernel, scratch, *tables, status, *grid)

        result = np.frombuffer(
            subprocess.check_output(self._device.emulator, input=image), np.uint8
        )
        for target, memory in buffers.items():
            if memory.flags.writeable:
                memory[:] = result[starts[target] - _BASE :][: memory.size]
        if failure := struct.unpack_from("<i", result, status - _BASE)[0]:
            raise hal.KernelError(failure)


def _memory(target, table):
    held = table[target] if isinstance(target, int) else target
    return held.memory if isinstance(held, hal.Buffer) else as_bytes(held)
