"""Compile a model to a .tsm file."""

import os
import time
from pathlib import Path

import click

from tensmith.cli.common.compiling import Compilation, takes_compilation
from tensmith.cli.common.display import duration, size
from tensmith.cli.common.outputs import check_folders
from tensmith.formats.container import is_container


def _parse_output(_: click.Context, __: click.Parameter, text: str | None) -> Path | None:
    if text is not None and not os.path.basename(text):  # `Path` would drop the last slash.
        raise click.BadParameter(f"expected a file, such as {os.path.join(text, 'model.tsm')}")
    return None if text is None else Path(text)


@click.command("compile")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False),
    callback=_parse_output,
    help="The file to write.  [default: MODEL's name with .tsm, in this folder]",
)
@takes_compilation
def command(compilation: Compilation, output: Path | None) -> None:
    """Compile MODEL, an .onnx, .tflite, .mlir or .pt2 file, to a .tsm file.

    MODEL may also be a language model: its folder, or its name on the Hugging Face Hub.
    """
    model = compilation.model
    name = os.path.basename(os.path.abspath(model)) if compilation.folder else model.stem
    output = output or Path(f"{name}.tsm")
    if is_container(model):
        raise click.ClickException(f"{model} is compiled already; use `tensmith run`")
    compilation.check_outputs([output])
    check_folders([output])
    start = time.perf_counter()
    with compilation.run("save") as program:
        program.save(output)
    if not compilation.quiet:
        seconds = duration(time.perf_counter() - start)
        click.echo(f"wrote {output} ({size(output.stat().st_size)}) in {seconds}", err=True)
