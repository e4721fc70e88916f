"""Which of a program's code an export takes."""

from collections.abc import Sequence
from dataclasses import replace

from tensmith.errors import CompileError
from tensmith.formats.dlib import DylibExecutable
from tensmith.formats.manifest import Family, Variant
from tensmith.formats.program import Program


def cpu_family(program: Program) -> Family:
    families = {family.name: family for family in program.manifest.families}
    if "cpu" not in families:
        raise CompileError(f"an export needs code for a CPU, not for {', '.join(families)}")
    return families["cpu"]


def narrowed(program: Program, targets: Sequence[str]) -> Program:
    """With only the CPU variants that `targets` name, in whatever spelling."""
    from tensmith.compiler.targets.cpu_names import parse_targets  # Little else needs the compiler.

    wanted = {
        (cpu.platform, frozenset(cpu.features)): cpu.name
        for name in targets
        for cpu in parse_targets(name)
    }

    def choose(variants: Sequence[Variant]) -> tuple[Variant, ...]:
        libraries = (DylibExecutable.from_bytes(program.blobs[v.blob].data) for v in variants)
        needs = ((library.platform, frozenset(library.cpu_features)) for library in libraries)
        present = dict(zip(needs, variants, strict=True))
        if absent := [name for key, name in wanted.items() if key not in present]:
            names = ", ".join(variant.target for variant in variants)
            raise CompileError(f"the model was not compiled for {absent[0]}, only for {names}")
        return tuple(replace(v, target=wanted[key]) for key, v in present.items() if key in wanted)

    family = cpu_family(program)
    family = replace(family, executables={n: choose(v) for n, v in family.executables.items()})
    return Program(replace(program.manifest, families=(family,)), program.blobs, program.sources)
