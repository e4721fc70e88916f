"""Times packages that were written for ONNX Runtime, under it and under `tensmith.ort`."""

import statistics

import click

from conformance import Absent
from conformance.applications import APPLICATIONS, LAUNCHERS, Application, largest_error

_BY_NAME = {application.name: application for application in APPLICATIONS}


def _compare(application: Application, rounds: int, seconds: float) -> str:
    """The engines take turns, so that a slow spell of the machine falls on both."""
    files = application.prepare()
    theirs, ours = (application.run(engine, files) for engine in LAUNCHERS)  # fills the cache
    largest_error(ours, theirs)
    starts, calls = ({engine: [] for engine in LAUNCHERS} for _ in range(2))
    for engine in [*LAUNCHERS] * rounds:
        starts[engine].append(application.run(engine, files).process_seconds)
        calls[engine].append(application.run(engine, files, seconds).call_seconds)
    cells = []
    for times in (calls, starts):
        before, after = map(statistics.median, times.values())
        cells += [f"{before * 1e3:.1f}", f"{after * 1e3:.1f}", f"{before / after:.2f}×"]
    return " | ".join(cells)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_BY_NAME)))
@click.option("--rounds", default=3, help="Processes for each figure.")
@click.option("--seconds", default=1.0, help="How long each process repeats its work.")
def main(names: tuple[str, ...], rounds: int, seconds: float) -> None:
    """Time the work of each package, with its own code around the model, and its own threads.

    A start is a whole process that does the work once, with the compile cache filled.
    """
    columns = (f"{what}, {engine} (ms)" for what in ("Work", "Start") for engine in LAUNCHERS)
    click.echo("| Package | {} | {} | Speed | {} | {} | Speed |".format(*columns))
    click.echo("|---" * 7 + "|")
    for name in names or _BY_NAME:
        try:
            click.echo(f"| {name} | {_compare(_BY_NAME[name], rounds, seconds)} |")
        except Absent as reason:
            click.echo(f"{name} is left out: {reason}", err=True)


if __name__ == "__main__":
    main()
