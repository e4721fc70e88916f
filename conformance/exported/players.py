"""Links exported models into player.c, and runs that."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import tensmith
from conformance.exported.sessions import Session, script
from tensmith.hal.drivers.dylib import build
from tensmith.tools.export.toolchain import runtime_sources

CC = os.environ.get("CC", "cc")
SANITIZERS = "address,undefined", "thread"
_SOURCE = Path(__file__).with_name("player.c")
_SECONDS = 1200


@dataclass(frozen=True)
class Exported:
    """A session whose model is in a folder."""

    name: str
    folder: Path
    session: bytes

    @classmethod
    def of(
        cls, session: Session, number: int, folder: Path, other: tensmith.Program | None = None
    ) -> "Exported":
        """`other` is the same model for other targets, to be exported in its place."""
        tensmith.export(other or session.program, folder, name=f"model{number}")
        return cls(session.name, folder, session.encode(number, is_exact=other is None))


def link(
    exports: dict[int, Exported],
    player: Path,
    compiler: Sequence[str | Path] = (CC, "-pthread"),
    library: str = "lib{}.a",
) -> Path:
    """Each export has its number. The script lies beside the player."""
    folder = player.parent
    names = {number: f"model{number}" for number in exports}
    lines = [
        *(f'#include "{each.folder}/include/{names[n]}.h"' for n, each in exports.items()),
        "static tsm_status load(int64_t n, const tsm_options *options, tsm_model **model) {",
        *(f"  if (n == {n}) return {name}_load(options, model);" for n, name in names.items()),
        "  abort();\n}",
    ]
    (folder / "models.h").write_text("\n".join(lines))
    (folder / "script").write_bytes(script([each.session for each in exports.values()]))
    libraries = [each.folder / "lib" / library.format(names[n]) for n, each in exports.items()]
    command = [*compiler, "-std=c11", "-O1", f"-I{folder}", _SOURCE, *libraries, "-o", player]
    subprocess.run(command, check=True)
    return player


@cache
def sanitized(sanitizers: str, folder: Path) -> list[str | Path]:
    """A compiler for `link`. It brings its own runtime, so the libraries give only their models."""
    # The pool's one fence orders atomics alone, so ThreadSanitizer need not understand it.
    flags = ["-g", "-pthread", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-Wno-tsan"]
    (objects := folder / sanitizers.replace(",", "-")).mkdir()
    sources = [*build.include_flags(), *runtime_sources()]
    subprocess.run([CC, "-std=c11", "-O1", *flags, "-c", *sources], cwd=objects, check=True)
    starving = ["-DSTARVE", "-Wl,--wrap=tsm_allocate"] if "address" in sanitizers else []
    return [CC, *flags, *starving, *objects.iterdir()]


def play(
    exports: dict[int, Exported], player: Path, launcher: Sequence[str] = (), **variables: str
) -> dict[str, str]:
    """What went wrong, by session."""
    done = subprocess.run(
        [*launcher, player, "script"],
        cwd=player.parent,
        env=os.environ | variables,
        capture_output=True,
        errors="replace",
        timeout=_SECONDS,
    )
    played = re.findall(r"(?m)^PLAYED (.*)", done.stdout)
    problems = dict(reversed(re.findall(r"(?m)^FAILED (.*?): (.*)", done.stdout)))
    unplayed = [each.name for each in exports.values() if each.name not in played]
    problems |= dict.fromkeys(unplayed, "it was not reached")
    if done.returncode or "STARVED 0" in done.stdout:
        cause = f"the player ended with status {done.returncode}: {done.stderr[:4000]}"
        problems[next(iter(unplayed), "the player")] = cause
    return problems
