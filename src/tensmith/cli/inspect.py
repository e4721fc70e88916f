"""Describe a compiled file, without running any of it."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from textwrap import indent, wrap
from typing import Any

import click

from tensmith.cli.common import calibration
from tensmith.cli.common.display import printable, size, table
from tensmith.cli.common.options import Shapes, json_option, shape_option
from tensmith.formats import dlib, formulas, patterns, ptx, spirv
from tensmith.formats.manifest import Family, Manifest, TensorSpec, Variant, describe_tensor
from tensmith.formats.program import Program
from tensmith.formats.spirv_module import read_requirements

_TEXT_COLUMNS = 86
_BRIEF_COLUMNS = 60


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@shape_option("Work out the arena's size for an input of this shape.")
@click.option("--dispatches", "lists", is_flag=True, help="List each dispatch, with its layers.")
@json_option
def command(file: Path, shapes: Shapes, lists: bool, as_json: bool) -> None:
    """Show the signatures, targets, sizes, dispatches, arenas and copies of FILE, a .tsm file.

    None of the file's code is run.
    """
    program = Program.open(file)
    manifest = program.manifest
    sizes = _sizes(manifest, shapes)
    families = [_family(program, family, sizes) for family in manifest.families]
    total, weights = file.stat().st_size, _weight_bytes(program)
    if as_json:
        plain = manifest.to_json()
        report = {"bytes": total, "weight_bytes": weights, "functions": plain["functions"]}
        report |= {"state": plain["state"], "calibration": plain.get("calibration")}
        report |= {"metadata": plain["metadata"], "families": families}
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(f"{file}: {size(total)}, with {size(weights)} of weights")
    for function in manifest.functions:
        rows = [["in", _port(spec)] for spec in function.inputs]
        _section(f"function {function.name}", rows + [["out", _port(s)] for s in function.outputs])
    if manifest.state:
        _section("state", [[s.name, describe_tensor(s.dtype, s.shape)] for s in manifest.state])
    if manifest.metadata:
        _section("metadata", [[key, _brief(text)] for key, text in manifest.metadata.items()])
    if manifest.calibration:
        _section("calibration", [*calibration.report(manifest.calibration)])
        if lists and manifest.calibration.layers:
            _section("precisions", [[how, name] for name, how in manifest.calibration.layers])
    for family in families:
        _section(f"family {family['name']}", [*_wrapped(_summary(family))])
        if lists:
            _section(f"dispatches of {family['name']}", [*_dispatch_rows(family["dispatches"])])


def _port(spec: TensorSpec) -> str:
    table = [*spec.keys, *dict(spec.strings)]
    return f"{spec}, of {_brief(', '.join(map(repr, table)))}" if table else str(spec)


def _sizes(manifest: Manifest, shapes: Shapes) -> dict[str, int]:
    specs = [spec for function in manifest.functions for spec in function.inputs]
    shapes = patterns.expand(shapes, [spec.name for spec in specs])
    for name, shape in shapes.items():
        if not any(spec.name == name and len(spec.shape) == len(shape) for spec in specs):
            known = ", ".join(map(str, specs))
            raise click.UsageError(f"no input {name!r} has rank {len(shape)}; they are ({known})")
    return formulas.sizes_of(specs, shapes)


def _weight_bytes(program: Program) -> int:
    families = program.manifest.families
    code = {family.host_program for family in families}
    code |= {variant.blob for family in families for variant in _variants(family)}
    return sum(blob.size for key, blob in program.blobs.items() if key not in code)


def _variants(family: Family) -> list[Variant]:
    return [variant for variants in family.executables.values() for variant in variants]


def _family(program: Program, family: Family, sizes: Mapping[str, int]) -> dict[str, Any]:
    return {
        "name": family.name,
        "host_program_bytes": program.blobs[family.host_program].size,
        "targets": [_target(each, program.blobs[each.blob].data) for each in _variants(family)],
        "dispatches": [asdict(site) for site in family.sites],
        "arenas": [
            {
                "function": arena["function"],
                "formula": arena["bytes"],
                "bytes": formulas.evaluate(arena["bytes"], sizes),
                "buffers": len(arena["buffers"]),
            }
            for arena in family.notes.get("arenas", ())
        ],
        "copies": family.notes.get("copies", []),
    }


def _target(variant: Variant, code: memoryview) -> dict[str, Any]:
    needs: Sequence[str] = ()
    if variant.format == dlib.FORMAT:
        library = dlib.DylibExecutable.from_bytes(code)
        needs = [*filter(None, [library.platform]), *library.cpu_features]
    elif variant.format in list(spirv.Abi):
        wanted = [*map(read_requirements, spirv.SpirvExecutable.from_bytes(code).kernels)]
        needs = sorted({str(need) for each in wanted for need in each.features | each.matrices})
    elif variant.format == ptx.FORMAT:
        needs = _needs_of_card(ptx.PtxExecutable.from_bytes(code).kernels)
    return {"target": variant.target, "format": variant.format, "bytes": len(code), "needs": needs}


def _needs_of_card(kernels: Sequence[ptx.Kernel]) -> list[str]:
    headers = [*map(ptx.read_header, kernels)]
    cards = {f"sm_{each.architecture}{'' if each.is_exact else ' or later'}" for each in headers}
    shared = max((kernel.shared_bytes for kernel in kernels), default=0)
    memory = [f"{size(shared)} of shared memory"] if shared else []
    return [*sorted(cards), *memory]


def _summary(family: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for each in family["targets"]:
        yield "target", f"{each['target']}: {size(each['bytes'])} of {each['format']}"
        if each["needs"]:
            yield "  needs", ", ".join(each["needs"])
    yield "host", f"{size(family['host_program_bytes'])} of bytecode"
    sites = family["dispatches"]
    kernels = len({site["kernel"] for site in sites})
    schedules = Counter(site["schedule"] or "other" for site in sites).most_common()
    counts = "".join(f"; {name}: {count}" for name, count in schedules)
    yield "dispatches", f"{len(sites)}; kernels: {kernels}{counts}"
    for arena in family["arenas"]:
        amount = f"{arena['formula']} bytes" if arena["bytes"] is None else size(arena["bytes"])
        yield "arena", f"{arena['function']}: {amount}; buffers: {arena['buffers']}"
    yield "copies", str(len(family["copies"]) or "none")
    for reason, count in Counter(family["copies"]).items():
        yield f"  {count} x", reason


def _wrapped(entries: Iterator[tuple[str, str]]) -> Iterator[list[str]]:
    for label, text in entries:
        lines = wrap(printable(text), _TEXT_COLUMNS, break_long_words=False, break_on_hyphens=False)
        yield from ([label if n == 0 else "", line] for n, line in enumerate(lines))


def _brief(text: str) -> str:
    return text if len(text) <= _BRIEF_COLUMNS else f"{text[:_BRIEF_COLUMNS]}..."


def _dispatch_rows(sites: list[dict[str, Any]]) -> Iterator[list[str]]:
    yield ["kernel", "schedule", "layers"]
    yield from ([site["kernel"], site["schedule"], ", ".join(site["layers"])] for site in sites)


def _section(title: str, rows: list[list[str]]) -> None:
    click.echo(f"\n{printable(title)}\n{indent(table(rows, 0), '  ')}")
