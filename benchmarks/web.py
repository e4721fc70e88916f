"""Times exports for the web beside onnxruntime-web, under Node and in Chromium."""

import itertools
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np

import tensmith
from benchmarks import workloads
from conformance.web import engines
from conformance.web.remote import tensor_of

_CALL = "async (url, name, ...rest) => (await import(url))[name](...rest)"
# Its smallest builds, which have only the WebAssembly back end.
_THEIR_MODULES = {"node": "ort.node.min.mjs", "chromium": "ort.wasm.min.mjs"}
_SETTLING_SECONDS = 0.2  # for the last side's threads to stop spinning


class _Side:
    """One of the two, in a process of its own. `root` has links to all that it fetches."""

    def __init__(self, engine: engines.Engine, name: str, threads: int) -> None:
        self.engine, self.times, root = engine, [], engine.root
        [(inputs, expected)] = workloads.calls(root / "workload")
        files = sorted(root.glob(f"workload/{workloads.MODEL}*"))
        module = "ours/model.js" if name == "tensmith" else f"theirs/{_THEIR_MODULES[engine.name]}"
        options = {
            "module": engine.url(root / module),
            "threads": threads,
            "files": [(file.name, engine.served(file)) for file in files],
        }
        tensors = {key: tensor_of(array) for key, array in np.load(inputs).items()}
        started, wanted = self._call("start", name, options, tensors), np.load(expected)["output"]
        error = np.linalg.norm(started["output"] - wanted.ravel()) / np.linalg.norm(wanted)
        if not error <= workloads.TOLERANCE:
            raise click.ClickException(f"{name} answered wrongly in {engine.name}")
        self.first_ms = started["firstMs"]

    def take_turn(self, seconds: float, counts: bool) -> None:
        times = self._call("time", seconds)
        self.times += times if counts else []
        time.sleep(_SETTLING_SECONDS)

    def _call(self, *arguments: object) -> object:
        return self.engine(_CALL, self.engine.url(self.engine.root / "web.js"), *arguments)


def _measure(links: dict[str, Path], host: str, threads: int, rounds: int, seconds: float) -> str:
    """The first round is for the engine's optimising compiler."""
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, target in links.items():
            (root / name).symlink_to(target.resolve())
        sides = [
            _Side(stack.enter_context(engines.start(host, root)), name, threads)
            for name in ("tensmith", "onnxruntime")
        ]
        for number, side in itertools.product(range(1 + rounds), sides):
            side.take_turn(seconds, counts=number > 0)
    ours, theirs = (statistics.median(side.times) for side in sides)
    firsts = "".join(f"{side.first_ms:13.0f}" for side in sides)
    return f"{ours:13.1f}{theirs:13.1f}{theirs / ours:13.2f}{firsts}"


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(workloads.MAIN))
@click.option("--host", "hosts", multiple=True, type=click.Choice(engines.PROGRAMS))
@click.option("-t", "--threads", multiple=True, type=click.IntRange(1), default=(1, 2))
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--seconds", type=click.FloatRange(0.1), default=1.0, help="For each turn.")
@click.option("--models-dir", type=Path, default="build/models", help="Missing ones are exported.")
@click.option("--build-dir", type=Path, default="build/web", help="It has onnxruntime-web.")
@click.option("--reuse", is_flag=True, help="Time the exports that the last run made.")
def main(
    names: tuple[str, ...],
    hosts: tuple[str, ...],
    threads: tuple[int, ...],
    rounds: int,
    seconds: float,
    models_dir: Path,
    build_dir: Path,
    reuse: bool,
) -> None:
    """Give the median time of a call, and the time from nothing to a first result, in ms."""
    theirs = build_dir / "node_modules/onnxruntime-web/dist"
    if not theirs.is_dir():
        raise click.ClickException(f"{theirs} is missing; `make bench-web` installs it")
    for name in names or ("mobilenetv2", "minilm"):
        workload, ours = workloads.exported(models_dir / name), build_dir / name
        if not reuse:
            tensmith.export(workload / workloads.MODEL, ours, to="web")
        scripts = sum(
            file.stat().st_size for file in (ours / "model.js", *ours.glob("runtime/*.js"))
        )
        module = max(file.stat().st_size for file in ours.glob("*.wasm"))
        click.echo(
            f"{name}: {module / 1e3:.0f} kB of WebAssembly, {scripts / 1e3:.0f} kB of script"
        )
        titles = "threads", "Tensmith", "ORT", "speed-up", "first result", "ORT's"
        click.echo(f"{'':10}{''.join(f'{title:>13}' for title in titles)}")
        script = Path(__file__).with_suffix(".js")
        links = {"workload": workload, "ours": ours, "theirs": theirs, script.name: script}
        for host, count in itertools.product(hosts or engines.PROGRAMS, threads):
            click.echo(f"{host:10}{count:13}{_measure(links, host, count, rounds, seconds)}")


if __name__ == "__main__":
    main()
