"""A model as an npm package: WebAssembly, the weights, an ES module, and a page that calls it.

`core` is what the virtual machine needs in a browser, `runtime` loads and calls it, and `page` is
behind `index.html`. The last two are copied as they are.
"""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tensmith import __version__
from tensmith.errors import CompileError
from tensmith.formats.program import Program
from tensmith.runtime.tables import tables_of
from tensmith.tools.export.folders import write_sample
from tensmith.tools.export.text import fill
from tensmith.tools.export.variants import cpu_family
from tensmith.tools.export.web import declarations, modules, weight_file

_HERE = Path(__file__).parent
_EVERYWHERE, _RELAXED = "cpu:wasm32", "cpu:wasm32-relaxed"
# For each target: its key among the files that `runtime/load.js` takes, and the end of its name.
_MODULES = {_EVERYWHERE: ("code", "wasm"), _RELAXED: ("relaxedCode", "relaxed.wasm")}


def targets_for(given: Sequence[str]) -> Sequence[str]:
    if given and (_EVERYWHERE not in given or not set(given) <= set(_MODULES)):
        raise CompileError(
            f"the web takes the target {_EVERYWHERE}, with or without {_RELAXED}, "
            f"but got {', '.join(map(str, given))}"
        )
    return given or list(_MODULES)


def write(program: Program, name: str, folder: Path, targets: Sequence[str]) -> None:
    targets, tables = _targets_in(program), tables_of(program, pointer_bytes=4)
    files = {"weights": f"{name}.weights"}
    blobs = [program.blobs[key] for key in tables.weights]
    weights = weight_file.write(blobs, folder / files["weights"])
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        linker = modules.Linker(program, tables, weights, Path(scratch))
        for target in targets:
            key, suffix = _MODULES[target]
            files[key] = f"{name}.{suffix}"
            (folder / files[key]).write_bytes(linker.link(target))

    facts = {"name": name, "version": __version__}
    # Bundlers find a module's files by this spelling.
    urls = (f'    {key}: new URL("./{file}", import.meta.url),' for key, file in files.items())
    module = fill("web", "model.js", files="\n".join(urls), pages=modules.FIRST_PAGES, **facts)
    types = fill("web", "model.d.ts", **declarations.of(program.manifest.functions), **facts)
    (folder / f"{name}.js").write_text(module)
    (folder / f"{name}.d.ts").write_text(types)
    # The folder may be a project with its own. JSON has no comments, so npm ignores the key "//".
    package = json.dumps(_package(name), indent=2).removesuffix("\n}")
    write_sample(folder / "package.json", f"{package},\n", '  "//": "{}" }}')
    write_sample(folder / "index.html", fill("web", "index.html", **facts), "<!-- {} -->")
    for part in ("runtime", "page"):
        shutil.copytree(_HERE / part, folder / part, copy_function=shutil.copyfile)


def _targets_in(program: Program) -> list[str]:
    targets = list(_MODULES) if cpu_family(program).executables else [_EVERYWHERE]
    for variants in cpu_family(program).executables.values():
        present = [variant.target for variant in variants]
        if _EVERYWHERE not in present:
            raise CompileError(
                f"the model was not compiled for {_EVERYWHERE}, only for {', '.join(present)}"
            )
        targets = [target for target in targets if target in present]
    return targets


def _package(name: str) -> dict[str, object]:
    module = {"types": f"./{name}.d.ts", "default": f"./{name}.js"}
    return {
        "name": f"tensmith-{name.lower()}",  # Node's own `net` or `os` would hide a bare one.
        "version": "0.0.0",
        "type": "module",
        "exports": {".": module, "./*": "./*"},
        "engines": {"node": ">=20.16"},
    }
