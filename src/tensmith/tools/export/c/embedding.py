"""The one source file that holds a model: its tables, its weights and its kernels.

They are files that the assembler copies in, so their bytes never pass through the C parser.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tensmith.errors import CompileError
from tensmith.formats.blobs import Blob
from tensmith.formats.dlib import DylibExecutable
from tensmith.formats.manifest import Variant
from tensmith.formats.program import Program
from tensmith.runtime.tables import tables_of
from tensmith.tools.export.c import images
from tensmith.tools.export.c.text import fill, literal
from tensmith.tools.export.variants import cpu_family

MOST_WEIGHT_BYTES = 2 * 10**9
"""Code reaches its data by offsets of 32 bits, and the weights lie between the two."""

_FILE = "embedded.c"  # No file of the runtime may have this name.
_WEIGHT_ALIGNMENT = 64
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
    weights = source.add_weights([program.blobs[key] for key in tables.weights])
    variants = (cpu_family(program).executables[each] for each in tables.executables)
    rows = [source.add_executable(f"executable{n}", each) for n, each in enumerate(variants)]
    executables = source.add_array("tsm_linked_executable", "executables", rows)
    definitions = "\n".join(source.lines)
    text = fill(_FILE, name=name, definitions=definitions, weights=weights, executables=executables)
    (folder / _FILE).write_text(text)
    return folder / _FILE


class _Source:
    def __init__(self, program: Program, system: str, folder: Path) -> None:
        self.lines: list[str] = []
        self._program, self._system, self._folder = program, system, folder

    def embed(self, label: str, parts: Iterable[bytes | memoryview], is_code: bool = False) -> None:
        """The label is local to the object file."""
        with open(self._folder / f"{label}.bin", "wb") as file:
            file.writelines(parts)
        code, constants, end = _SECTIONS[self._system]
        start, alignment = (code, images.ALIGNMENT) if is_code else (constants, _WEIGHT_ALIGNMENT)
        directives = start, f".balign {alignment}", f"{label}:", f'.incbin "{label}.bin"', end
        assembly = "".join(f"{line}\n" for line in directives)
        self.lines += [f"__asm__({literal(assembly)});", f"EMBEDDED({label});"]

    def add_array(self, type: str, label: str, rows: Sequence[str]) -> str:
        """Returns what points to it. C has no empty arrays."""
        if rows:
            self.lines += [f"static const {type} {label}[] = {{", *(f"  {r}," for r in rows), "};"]
        return label if rows else "NULL"

    def add_weights(self, blobs: Sequence[Blob]) -> str:
        if (total := sum(blob.size for blob in blobs)) > MOST_WEIGHT_BYTES:
            raise CompileError(
                f"a C library holds {MOST_WEIGHT_BYTES:,} bytes of weights, but this model has "
                f"{total:,}; `weights` stores them in fewer bits"
            )
        rows, offset = [], 0
        for blob in blobs:
            rows.append(f"{{weight_bytes + {offset}, {blob.size}}}")
            offset += blob.size + -blob.size % _WEIGHT_ALIGNMENT
        if blobs:
            self.embed("weight_bytes", _padded(blobs))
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


def _padded(blobs: Iterable[Blob]) -> Iterator[bytes | memoryview]:
    """A last empty blob still gets an address within the section."""
    for blob in blobs:
        yield from (blob.data, bytes(-blob.size % _WEIGHT_ALIGNMENT))
    yield bytes(_WEIGHT_ALIGNMENT)
