"""Links a model's tables, its kernels for one target, and the virtual machine into a module."""

import re
from pathlib import Path

from tensmith.formats.dlib import DylibExecutable
from tensmith.formats.program import Program
from tensmith.hal.drivers.dylib import build
from tensmith.runtime.tables import Tables
from tensmith.tools.export.text import Definitions, fill, literal
from tensmith.tools.export.toolchain import Toolchain
from tensmith.tools.export.variants import cpu_family
from tensmith.tools.export.web.weight_file import Stored

FIRST_PAGES = 512
"""Of 64 KiB. They hold the stack and the tables, and take no memory until they are used."""

_HERE = Path(__file__).parent
_LINKED = "linked.wasm"
_FLAGS = "-std=c11 -O2 -g0 -pthread -mcpu=mvp+atomics+bulk_memory+mutable_globals+sign_ext"
TOOLCHAIN = Toolchain(
    "wasm32-freestanding",
    [*_FLAGS.split(), "-DTSM_API=", "-DTSM_EXPORT="],
    extra_folders=[_HERE / "core"],
)
_LINKING = (
    *("--no-entry", "--strip-all", "--stack-first", "-z", f"stack-size={1 << 20}"),
    *("--import-memory", "--shared-memory"),
    *(f"--initial-memory={FIRST_PAGES << 16}", f"--max-memory={1 << 32}"),
)


class Linker:
    def __init__(self, program: Program, tables: Tables, weights: Stored, scratch: Path) -> None:
        self._program, self._tables, self._weights = program, tables, weights
        self._scratch, self._runtime = scratch, TOOLCHAIN.runtime_objects(scratch)

    def link(self, target: str) -> bytes:
        executables = [self._executable(name, target) for name in self._tables.executables]
        source = self._scratch / "embedded.c"
        source.write_text(self._source(executables, target))
        objects = [*TOOLCHAIN.compile([source], self._scratch), *self._runtime]
        for number, executable in enumerate(executables):
            objects.append(f"kernels{number}.o")
            (self._scratch / objects[-1]).write_bytes(executable.library)
        options = [*_LINKING, *(f"--export={name}" for name in _exports())]
        build.run(build.zig(), "wasm-ld", *options, *objects, "-o", _LINKED, folder=self._scratch)
        return (self._scratch / _LINKED).read_bytes()

    def _executable(self, name: str, target: str) -> DylibExecutable:
        [variant] = (v for v in cpu_family(self._program).executables[name] if v.target == target)
        return DylibExecutable.from_bytes(self._program.blobs[variant.blob].data)

    def _source(self, executables: list[DylibExecutable], target: str) -> str:
        c, weights = Definitions(), self._weights
        rows = [_add_executable(c, f"code{n}", each, target) for n, each in enumerate(executables)]
        ranges = [f"{{{offset}u, {size}u}}" for offset, size in weights.ranges]
        return fill(
            "web",
            "embedded.c",
            image=",".join(map(str, self._tables.image)),
            executables=c.add_array("tsm_linked_executable", "executables", rows),
            ranges=c.add_array("tsm_weight_range", "ranges", ranges),
            weight_count=len(ranges),
            weight_bytes=weights.size,
            checksum=", ".join(f"{word}ull" for word in weights.checksum),
            definitions="\n".join(c.lines),
        )


def _add_executable(c: Definitions, label: str, executable: DylibExecutable, target: str) -> str:
    """Its one variant lists no features, since JavaScript has chosen the module by them."""
    c.lines += [f"tsm_kernel {name};" for name in executable.entry_points]
    pairs = zip(executable.entry_points, executable.scratch_bytes, strict=True)
    kernels = c.add_array(
        "tsm_entry_point", f"{label}_kernels", [f"{{{k}, {n}}}" for k, n in pairs]
    )
    features = c.add_array("char *const", f"{label}_features", ["NULL"])
    variant = f"{{{literal(target)}, {features}, {kernels}}}"
    return f"{{{c.add_array('tsm_variant', label, [variant])}, 1}}"


def _exports() -> list[str]:
    """Those that the JavaScript declares."""
    declared = (_HERE / "runtime" / "internal.d.ts").read_text()
    return re.findall(r"(?m)^  ((?:tsm_|__)\w+)", declared)
