"""The one source file that holds a model: its tables, its weights and its kernels.

They are files that the assembler copies in, so their bytes never pass through the C parser.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tensmith.formats.blobs import Blob
from tensmith.formats.dlib import DylibExecutable
from tensmith.formats.manifest import Variant
from tensmith.formats.program import Program
from tensmith.runtime.tables import tables_of
from tensmith.tools.export import weights
from tensmith.tools.export.c import images
from tensmith.tools.export.text import Definitions, fill, literal
from tensmith.tools.export.variants import cpu_family

MOST_WEIGHT_BYTES = 2 * 10**9
"""Code reaches its data by offsets of 32 bits, and the weights lie between the two."""

_FILE = "embedded.c"  # No file of the runtime may have this name.
# The directives that start code, that start constants, and that end either.
_SECTIONS = {
    "linux": ('.pushsection .text.kernels,"ax"', '.pushsection .rodata.model,"a"', ".popsection"),
    "macos": (".text", ".const", ".text"),
    "windows": (".text", '.section .rdata,"dr"', ".text"),
}


def write_source(program: Program, name: str, system: str, folder: Path) -> Path:
    """The source file is to be compiled in `folder`, where its other files are."""
    tables, source = tables_of(program), _Source(program, system, folder)
    source.embed("tables", [tables.image])
    stored = source.add_weights([program.blobs[key] for key in tables.weights])
    variants = (cpu_family(program).executables[each] for each in tables.executables)
    rows = [source.add_executable(f"executable{n}", each) for n, each in enumerate(variants)]
    executables = source.add_array("tsm_linked_executable", "executables", rows)
    definitions = "\n".join(source.lines)
    fields = {"weights": stored, "executables": executables, "weight_count": len(tables.weights)}
    text = fill("c", _FILE, name=name, definitions=definitions, **fields)
    (folder / _FILE).write_text(text)
    return folder / _FILE


class _Source(Definitions):
    def __init__(self, program: Program, system: str, folder: Path) -> None:
        super().__init__()
        self._program, self._system, self._folder = program, system, folder

    def embed(self, label: str, parts: Iterable[bytes | memoryview], is_code: bool = False) -> None:
        """The label is local to the object file."""
        with open(self._folder / f"{label}.bin", "wb") as file:
            file.writelines(parts)
        code, constants, end = _SECTIONS[self._system]
        start, alignment = (code, images.ALIGNMENT) if is_code else (constants, weights.ALIGNMENT)
        directives = start, f".balign {alignment}", f"{label}:", f'.incbin "{label}.bin"', end
        assembly = "".join(f"{line}\n" for line in directives)
        self.lines += [f"__asm__({literal(assembly)});", f"EMBEDDED({label});"]

    def add_weights(self, blobs: Sequence[Blob]) -> str:
        weights.check_size(blobs, MOST_WEIGHT_BYTES, "a C library")
        rows = [f"{{weight_bytes + {offset}, {size}}}" for offset, size in weights.ranges(blobs)]
        if blobs:
            self.embed("weight_bytes", weights.padded(blobs))
        return self.add_array("tsm_weight", "weights", rows)

    def add_executable(self, label: str, variants: Sequence[Variant]) -> str:
        rows = [self._add_variant(f"{label}_{n}", each) for n, each in enumerate(variants)]
        return f"{{{self.add_array('tsm_variant', label, rows)}, {len(rows)}}}"

    def _add_variant(self, label: str, variant: Variant) -> str:
        executable = DylibExecutable.from_bytes(self._program.blobs[variant.blob].data)
        image = images.image_of(executable.library, executable.entry_points)
        self.embed(f"{label}_kernels", [image.data], is_code=True)
        scratch = executable.scratch_bytes or [0] * len(image.offsets)
        rows = [
            f"{{KERNEL({label}_kernels, {offset}), {size}}}"
            for offset, size in zip(image.offsets, scratch, strict=True)
        ]
        entry_points = self.add_array("tsm_entry_point", f"{label}_entry_points", rows)
        names = [*map(literal, executable.cpu_features), "NULL"]
        features = self.add_array("char *const", f"{label}_features", names)
        return f"{{{literal(variant.target)}, {features}, {entry_points}}}"
