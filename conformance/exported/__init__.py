"""Exported C libraries against Python: the same bits, statuses and messages.

`run` takes a sample of ONNX's node cases, and the scenarios on other platforms.
`python -m conformance.exported` takes all node cases, and can add the sanitizers.
"""

import os
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tensmith
from conformance import Suite, onnx_nodes
from conformance.exported import players, scenarios
from conformance.exported.players import Exported
from conformance.exported.sessions import Session
from tensmith.hal.drivers.dylib.build import ARCHITECTURE, PLATFORMS, c_compiler

SAMPLE_EVERY = 40
_MODELS_IN_A_PLAYER = 250


@dataclass(frozen=True)
class Elsewhere:
    """A platform, and what stands in for it here. Without a launcher, the player is only linked."""

    title: str
    platform: str
    launcher: tuple[str, ...] = ()
    library: str = "lib{}.a"
    files: tuple[str, ...] = ()
    """That the launcher needs."""


_ARM_LIBRARIES = "/usr/aarch64-linux-gnu"  # Debian's libc6-arm64-cross
ELSEWHERE = (
    *(
        Elsewhere(
            f"AArch64 under QEMU, {cpu}",
            "aarch64-linux",
            ("qemu-aarch64", "-L", _ARM_LIBRARIES, "-cpu", cpu),
            files=(f"{_ARM_LIBRARIES}/lib/libc.so.6",),
        )
        for cpu in ("cortex-a53", "max,sve=off")
    ),
    Elsewhere("musl", f"{ARCHITECTURE}-linux-musl", (f"/lib/ld-musl-{ARCHITECTURE}.so.1",)),
    Elsewhere("Windows under Wine", "x86_64-windows", ("wine",)),
    Elsewhere("Windows under Wine, DLLs", "x86_64-windows", ("wine",), "{}.lib"),
    Elsewhere("macOS, only linked", "aarch64-macos"),
    Elsewhere("macOS, only linked, shared", "aarch64-macos", library="lib{}.dylib"),
)


def run(corpora: Path | None) -> Iterator[Suite]:
    yield from nodes(sample(SAMPLE_EVERY))
    yield from here([*scenarios.control_flow(), *scenarios.state(), scenarios.layers()])
    yield from elsewhere(ELSEWHERE)


def sample(every: int) -> list[int]:
    hashes = (zlib.crc32(case.name.encode()) for case in onnx_nodes.cases())
    return [n for n, each in enumerate(hashes) if each % every == 0]


def nodes(numbers: Sequence[int], sanitizers: Sequence[str] = ("",)) -> Iterator[Suite]:
    """Those that do not compile are skipped."""
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor() as pool:
        found = pool.map(partial(_export_node, folder=Path(name)), numbers, chunksize=4)
        exports = {n: each for n, each in zip(numbers, found, strict=True) if each}
        for suite in _play_here("ONNX nodes, exported", exports, Path(name), sanitizers):
            suite.skipped = len(onnx_nodes.cases()) - len(exports)
            yield suite


def here(
    chosen: Sequence[scenarios.Scenario], sanitizers: Sequence[str] = ("",)
) -> Iterator[Suite]:
    with tempfile.TemporaryDirectory() as name:
        exports = {n: Exported.of(each.record(), n, Path(name)) for n, each in enumerate(chosen)}
        yield from _play_here("control flow and state, exported", exports, Path(name), sanitizers)


def elsewhere(places: Sequence[Elsewhere]) -> Iterator[Suite]:
    chosen = [scenarios.layers(), *scenarios.state()[:1], next(scenarios.control_flow())]
    sessions = [scenario.record() for scenario in chosen]
    exports: dict[str, dict[int, Exported]] = {}
    with tempfile.TemporaryDirectory() as name:
        for place in places:
            suite, folder = Suite(f"exports for {place.title}"), Path(name, place.platform)
            if lack := _lacking(place):
                if os.environ.get("TENSMITH_REQUIRE_TOOLS") == "1":
                    suite.failed[place.title] = lack
                suite.note = f"absent: {lack}"
                yield suite
                continue
            if place.platform not in exports:
                programs = (
                    each.compile(targets=f"cpu:portable-{place.platform}") for each in chosen
                )
                exports[place.platform] = {
                    n: Exported.of(session, n, folder, program)
                    for n, (session, program) in enumerate(zip(sessions, programs, strict=True))
                }
            yield _judge(
                suite, exports[place.platform], _play_at(place, exports[place.platform], folder)
            )


def _lacking(place: Elsewhere) -> str | None:
    if place.launcher and not shutil.which(place.launcher[0]):
        return f"{place.launcher[0]} is not installed"
    if absent := [file for file in place.files if not os.path.exists(file)]:
        return f"there is no {absent[0]}"
    return "Wine needs x86-64" if "wine" in place.launcher and ARCHITECTURE != "x86_64" else None


def _play_at(place: Elsewhere, exports: dict[int, Exported], folder: Path) -> dict[str, str]:
    # With the flags of an export, Zig need not build the platform's C library again.
    compiler = [*c_compiler(PLATFORMS[place.platform]), "-O2", "-s", "-dynamic"]
    player = players.link(exports, folder / "lib" / "player.exe", compiler, place.library)
    if "wine" not in place.launcher:
        return players.play(exports, player, place.launcher) if place.launcher else {}
    # With no Mono, no Gecko and no menus, Wine fetches nothing and writes only in its prefix.
    wine = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
    }
    try:
        return players.play(exports, player, place.launcher, **wine)
    finally:
        subprocess.run(["wineserver", "--wait"], env=os.environ | wine, check=False)


def _export_node(number: int, folder: Path) -> Exported | None:
    case = onnx_nodes.cases()[number]
    try:
        session = Session(case.name, tensmith.compile(case.model))
    except tensmith.CompileError:
        return None
    model = session.load()
    for inputs, _ in case.data_sets:
        model(*map(onnx_nodes.as_array, inputs))
    return Exported.of(session, number, folder)


def _play_here(
    title: str, exports: dict[int, Exported], folder: Path, sanitizers: Sequence[str]
) -> Iterator[Suite]:
    items = list(exports.items())
    for each in sanitizers:
        compiler = players.sanitized(each, folder) if each else (players.CC, "-pthread")
        problems: dict[str, str] = {}
        for start in range(0, len(items), _MODELS_IN_A_PLAYER):
            some = dict(items[start : start + _MODELS_IN_A_PLAYER])
            problems |= players.play(some, players.link(some, folder / "player", compiler))
        yield _judge(Suite(title, note=each and f"-fsanitize={each}"), exports, problems)


def _judge(suite: Suite, exports: dict[int, Exported], problems: dict[str, str]) -> Suite:
    suite.failed = problems
    suite.passed = sum(each.name not in problems for each in exports.values())
    return suite
