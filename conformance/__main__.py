"""Runs every runner, or those that are named, and prints one table."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from conformance import Absent, Suite

Runner = Callable[[Path | None], Iterator[Suite]]


def _modules() -> list[str]:
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [module.name for module in found if not module.name.startswith("_")]


def _suites(name: str, corpora: Path | None) -> Iterator[Suite]:
    runner: Runner | None = getattr(importlib.import_module(f"conformance.{name}"), "run", None)
    try:
        yield from runner(corpora) if runner else ()
    except Absent as reason:
        yield Suite(name, note=f"absent: {reason}")


def _table(suites: list[Suite]) -> Table:
    counts = (Column(title, justify="right") for title in ("Passed", "Failed", "Known", "Skipped"))
    table = Table("Suite", *counts, "Note")
    for suite in suites:
        numbers = suite.passed, len(suite.failed), len(suite.known), suite.skipped
        table.add_row(Text(suite.name), *map(str, numbers), Text(suite.note))
    return table


@click.command()
@click.argument("runners", nargs=-1, type=click.Choice(_modules()))
@click.option("--known", is_flag=True, help="Also list the expected failures, with their reasons.")
def main(runners: tuple[str, ...], known: bool) -> None:
    """Run the conformance suites. Corpora are looked for in $TENSMITH_CORPORA."""
    folder = os.environ.get("TENSMITH_CORPORA")
    corpora = Path(folder) if folder else None
    suites = [suite for name in runners or _modules() for suite in _suites(name, corpora)]
    for suite in suites:
        for case, reason in suite.known.items() if known else ():
            click.echo(f"known   {suite.name}: {case}: {reason}")
        for case, reason in suite.failed.items():
            click.echo(f"FAILED  {suite.name}: {case}: {reason}")
    Console().print(_table(suites))
    sys.exit(1 if any(suite.failed for suite in suites) else 0)


if __name__ == "__main__":
    main()
