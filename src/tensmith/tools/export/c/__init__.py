"""A model as a C library: headers, a static and a shared library, and what builds look for."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensmith import __version__
from tensmith.errors import CompileError
from tensmith.formats.manifest import Signature
from tensmith.formats.program import Program
from tensmith.hal.drivers.dylib import build
from tensmith.hal.drivers.dylib.build import Platform
from tensmith.tools.export.c import embedding, libraries, platforms, sample
from tensmith.tools.export.folders import write_sample
from tensmith.tools.export.text import commented, fill


def targets_for(given: Sequence[str]) -> Sequence[str]:
    if others := [name for name in given if name.partition(":")[0] != "cpu"]:
        raise CompileError(f"a C library runs on a CPU, so it cannot be for {others[0]!r}")
    if given:
        platforms.named_by(given)
    return given or ["cpu"]


def write(program: Program, name: str, folder: Path, targets: Sequence[str]) -> None:
    platform = platforms.named_by(targets) if targets else platforms.of_kernels(program)
    include, lib = folder / "include", folder / "lib"
    for each in (include, lib / "pkgconfig", lib / "cmake" / name):
        each.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source = embedding.write_source(program, name, platform.system, Path(scratch))
        libraries.write_libraries(source, name, platform, lib)

    functions = program.manifest.functions
    signatures = "\n".join(f" * {commented(line)}" for line in _describe(functions))
    facts = {"name": name, "version": __version__, "platform": platform}
    [header] = build.source_files("tensmith.h")
    shutil.copyfile(header, include / header.name)
    (include / f"{name}.h").write_text(fill("c", "model.h", signatures=signatures, **facts))
    write_sample(folder / "main.c", sample.main_c(name, functions), "/* {} */")
    _write_packages(name, platform, lib)


def _write_packages(name: str, platform: Platform, lib: Path) -> None:
    """For CMake and for pkg-config."""
    shared = linked = libraries.shared_name(name, platform)
    detail = f'IMPORTED_SONAME "{"@rpath/" * (platform.system == "macos")}{shared}"'
    if platform.system == "windows":
        linked = f"{name}.lib"
        detail = f'IMPORTED_IMPLIB "${{_tensmith_prefix}}/lib/{linked}"'
    config = fill("c", "Config.cmake", name=name, shared=shared, shared_property=detail)
    (lib / "cmake" / name / f"{name}Config.cmake").write_text(config)
    for package, library in ((name, f"lib{name}.a"), (f"{name}-shared", linked)):
        text = fill(
            "c", "package.pc", name=name, package=package, library=library, version=__version__
        )
        (lib / "pkgconfig" / f"{package}.pc").write_text(text)


def _describe(functions: Sequence[Signature]) -> Iterator[str]:
    for function in functions:
        yield function.name
        yield from (f"  input   {spec}" for spec in function.inputs)
        yield from (f"  output  {spec}" for spec in function.outputs)
