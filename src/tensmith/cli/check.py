"""Run the check.* assertions of MLIR files."""

import sys
from pathlib import Path
from textwrap import indent

import click

from tensmith.cli.common.display import printable


@click.command("check")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--device", default="cpu", help="cpu, cuda[:N], vulkan[:N] or auto.")
def command(files: tuple[Path, ...], device: str) -> None:
    """Compile and run each public function of FILES that takes no arguments.

    The file's constants are hidden from folding, so that kernels do the work.
    The exit status is 1 if an assertion fails, or a function cannot be compiled.
    """
    from tensmith.runtime.devices import resolve
    from tensmith.tools.checking import run_file

    device = resolve(device)
    passed = failed = 0
    for path in files:
        for outcome in run_file(path, device):
            counts = f"assertions: {outcome.assertions}, dispatches: {outcome.dispatches}"
            verdict = "FAIL" if outcome.failures else "ok"
            click.echo(f"{verdict:4} {path}: {printable(outcome.name)} ({counts})")
            for failure in outcome.failures:
                click.echo(indent(failure, "     "))
            passed, failed = passed + (not outcome.failures), failed + bool(outcome.failures)
    click.echo(f"{passed} passed, {failed} failed")
    sys.exit(1 if failed else 0)
