"""Times Tensmith beside other engines."""

import json
import os
import platform
import re
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import click

import tensmith
from benchmarks import measure, report, workloads
from benchmarks.engines import ENGINES

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option(
    "-m", "--model", "names", multiple=True, type=click.Choice(workloads.ALL), default=workloads.ALL
)
@click.option(
    "-e",
    "--engine",
    "engines",
    multiple=True,
    type=click.Choice(ENGINES),
    show_default="all that suit the precision",
)
@click.option("-t", "--threads", multiple=True, type=click.IntRange(1), default=[2])
@click.option(
    "--precision",
    type=click.Choice(workloads.TOLERANCES),
    default="f32",
    help="Tensmith's. Peers are held to f32 with it, and otherwise run as they come.",
)
@click.option("--random-weights", is_flag=True, help="Export with seeded ones, and download none.")
@click.option("--rounds", type=click.IntRange(1), default=7, help="Turns that each engine takes.")
@click.option("--seconds", type=click.FloatRange(0), default=0.5, help="The length of a turn.")
@click.option(
    "--models-dir", type=_FOLDER, default="build/models", help="Missing ones are exported."
)
@click.option(
    "-o", "--output", type=_FOLDER, default="build/results", help="Gets results.{json,md,svg}."
)
def main(
    names: tuple[str, ...],
    engines: tuple[str, ...],
    threads: tuple[int, ...],
    precision: str,
    random_weights: bool,
    rounds: int,
    seconds: float,
    models_dir: Path,
    output: Path,
) -> None:
    """Time Tensmith beside other engines, and check every output. -m, -e and -t may be repeated.

    A time is the median of the rounds' medians, or the mean over a stream of unseen lengths.
    The exit status is 1 if Tensmith fails or answers wrongly.
    """
    engines = engines or tuple(name for name in ENGINES if precision in ENGINES[name].precisions)
    results: report.Results = {
        "machine": _machine(),
        "versions": {engine: _version(engine) for engine in engines},
        "rounds": rounds,
        "precision": precision,
        "compiles": {},
        "runs": {str(count): {} for count in threads},
    }
    output.mkdir(parents=True, exist_ok=True)
    for name in sorted(set(names), key=workloads.ALL.index):
        workload = workloads.exported(models_dir / name, random_weights)
        _measure_workload(workload, results, rounds, seconds, output)
        (output / "results.json").write_text(json.dumps(results, indent=1))
    text = report.markdown(results)
    (output / "results.md").write_text(text, encoding="utf-8")
    click.echo(text)
    report.chart(results, output / "results.svg")
    runs = [row for rows in results["runs"].values() for row in rows.values()]
    sys.exit(any(not row["tensmith"].get("correct") for row in runs if "tensmith" in row))


def _measure_workload(
    workload: Path, results: report.Results, rounds: int, seconds: float, output: Path
) -> None:
    source, engines = workload / workloads.MODEL, results["versions"]
    precision = results["precision"]
    compiles = results["compiles"][workload.name] = {}
    with tempfile.TemporaryDirectory(dir=output) as folder:
        models = dict.fromkeys(engines, source)
        for engine in engines:
            timed = ENGINES[engine](precision)
            compiled = Path(workload if timed.is_kept else folder, engine + timed.suffix)
            if compiled.exists():
                models[engine], compiles[engine] = compiled, {}
            elif commands := timed.compile_commands(source, compiled):
                click.echo(f"Compiling {workload.name} with {timed.title}", err=True)
                models[engine], compiles[engine] = compiled, measure.time_compile(commands)
        failed = {engine: figures for engine, figures in compiles.items() if "failure" in figures}
        models = {engine: path for engine, path in models.items() if engine not in failed}
        for threads, rows in results["runs"].items():
            for name, case in workloads.cases(workload).items():
                click.echo(f"Timing {name}, threads: {threads}", err=True)
                times = measure.time_case(models, case, int(threads), rounds, seconds, precision)
                rows[name] = times | failed


def _version(engine: str) -> str:
    if ENGINES[engine].distribution == "tensmith":
        return tensmith.__version__
    try:
        return metadata.version(ENGINES[engine].distribution)
    except metadata.PackageNotFoundError:
        raise click.ClickException(f"{engine} is not installed; use `make bench`") from None


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", info.read_text() if info.exists() else "", re.M))
    name = fields.get("model name", platform.processor() or platform.machine())
    if "cpu family" in fields:  # A virtual machine's name for its CPU says little.
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    return f"{name}, {os.cpu_count()} CPUs, {platform.system()}, Python {platform.python_version()}"


if __name__ == "__main__":
    main()
