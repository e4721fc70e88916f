"""Export a model to run without Python."""

import time
from dataclasses import replace
from pathlib import Path

import click
from click.core import ParameterSource

from tensmith.cli.common.compiling import Compilation, takes_compilation
from tensmith.cli.common.display import duration, size
from tensmith.tools.export import FORMATS, Export, is_compiled

_FOR_COMPILED = ("model", "output", "to", "name", "targets", "quiet")


@click.command("export")
@click.option("--to", type=click.Choice(FORMATS), default="c", help="What to write.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path, readable=False),
    help="The folder to write into.  [default: the name, in this folder]",
)
@click.option("--name", help="What to call the files and functions.  [default: from MODEL's]")
@takes_compilation
def command(compilation: Compilation, to: str, output: Path | None, name: str | None) -> None:
    """Export MODEL, a .tsm file or anything that `compile` takes, with the runtime that it needs.

    Of a .tsm file's variants, --target chooses those to export.
    """
    start, given, model = time.perf_counter(), _given_flags(), compilation.model
    export = Export.of(model, output, to, name, compilation.targets if "targets" in given else ())
    if is_compiled(model):
        if late := [flag for option, flag in given.items() if option not in _FOR_COMPILED]:
            raise click.UsageError(f"{model} is compiled already, so it takes no {late[0]}")
        outcome = export.write_compiled(model)
    else:
        compilation = replace(compilation, targets=export.targets)
        compilation.check_outputs([])
        with compilation.run("export") as program:
            outcome = export.write(program, compilation.files)
    if not compilation.quiet:
        for file in outcome.kept:
            click.echo(f"kept {file}, which has been edited", err=True)
        total = size(sum(file.stat().st_size for file in outcome.written))
        seconds = duration(time.perf_counter() - start)
        click.echo(f"wrote {export.folder} ({total}) in {seconds}", err=True)


def _given_flags() -> dict[str, str]:
    """By the names of their parameters."""
    context = click.get_current_context()
    return {
        each.name: each.opts[-1]
        for each in context.command.params
        if each.name and context.get_parameter_source(each.name) is ParameterSource.COMMANDLINE
    }
