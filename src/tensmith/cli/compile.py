"""Compile a model to a .tsm file."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from tensmith.cli.common.display import duration, size
from tensmith.cli.common.options import Shapes, shape_option
from tensmith.cli.common.outputs import check_folders, check_outputs
from tensmith.compiler import mlir, pipeline
from tensmith.compiler.families import PRECISIONS, TARGET_EXAMPLES
from tensmith.compiler.frontends.source_files import files_of
from tensmith.compiler.ir import Operation
from tensmith.compiler.ir.passes import Observer, PassReport
from tensmith.compiler.precision.compression import FORMATS
from tensmith.formats.atomic import atomic_write
from tensmith.formats.container import is_container

_LARGEST_DUMPED_CONSTANT = 64


def _parse_state(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    state: dict[str, str] = {}
    for text in texts:
        input, _equals, output = (part.strip() for part in text.partition("="))
        if not input or not output:
            raise click.BadParameter(
                f"expected INPUT=OUTPUT, such as past.*=present.*, got {text!r}"
            )
        if state.setdefault(input, output) != output:
            raise click.BadParameter(f"{input!r} is given twice")
    return state


def _parse_output(_: click.Context, __: click.Parameter, text: str | None) -> Path | None:
    if text is not None and not os.path.basename(text):  # `Path` would drop the last slash.
        raise click.BadParameter(f"expected a file, such as {os.path.join(text, 'model.tsm')}")
    return None if text is None else Path(text)


@click.command("compile")
@click.argument("model", type=click.Path(path_type=Path, readable=False))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False),
    callback=_parse_output,
    help="The file to write.  [default: MODEL's name with .tsm, in this folder]",
)
@click.option(
    "--target",
    "targets",
    multiple=True,
    default=["cpu"],
    metavar="TARGET",
    help=f"Such as {', '.join(TARGET_EXAMPLES)}. Repeat it for several. cpu is this machine.",
)
@shape_option("Pin or name the dimensions of an input.")
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="f32",
    help="What matrices are multiplied in: bf16 and int8 are for a CPU, and f16 for a GPU.",
)
@click.option(
    "--weights",
    type=click.Choice(FORMATS),
    help="Store the weights of matmuls and convolutions in fewer bits.",
)
@click.option(
    "--state",
    multiple=True,
    metavar="INPUT=OUTPUT",
    callback=_parse_state,
    help="Keep OUTPUT in the model, as the next call's INPUT. A * in both matches any text.",
)
@click.option(
    "--capacity",
    type=click.IntRange(min=1),
    default=2048,
    help="The most that a growing state holds along its growing axis.",
)
@click.option(
    "--dump-ir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the IR after each pass into this folder.",
)
@click.option("-q", "--quiet", is_flag=True, help="Print nothing but errors.")
def command(
    model: Path,
    output: Path | None,
    targets: Sequence[str],
    shapes: Shapes,
    precision: str,
    weights: str | None,
    state: dict[str, str],
    capacity: int,
    dump_ir: Path | None,
    quiet: bool,
) -> None:
    """Compile MODEL, an .onnx, .mlir or .pt2 file, to a .tsm file."""
    output = output or Path(f"{model.stem}.tsm")
    if is_container(model):
        raise click.ClickException(f"{model} is compiled already; use `tensmith run`")
    names = [step.name for step in pipeline.passes(targets, precision, weights)]
    numbered = (f"{number:02}-{name}.mlir" for number, name in enumerate(names, 1))
    dumps = [dump_ir / name for name in numbered] if dump_ir else []
    check_outputs([output, *dumps], files_of(model))
    check_folders([output])
    start = time.perf_counter()
    observers = [_dumper(dumps)] if dumps else []
    with _progress(["import", *names, "save"], quiet) as advance:
        observers.append(lambda _, report: advance(report.step.name))
        program = pipeline.compile_model(
            model,
            targets=targets,
            shapes=shapes or None,
            precision=precision,
            weights=weights,
            state=state,
            capacity=capacity,
            observers=observers,
        )
        program.save(output)
    if not quiet:
        seconds = duration(time.perf_counter() - start)
        click.echo(f"wrote {output} ({size(output.stat().st_size)}) in {seconds}", err=True)


def _dumper(paths: list[Path]) -> Observer:
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    remaining = iter(paths)

    def dump(module: Operation, _: PassReport) -> None:
        text = mlir.to_text(module, locations=True, elide_above=_LARGEST_DUMPED_CONSTANT)
        with atomic_write(next(remaining)) as file:
            file.write(text.encode())

    return dump


@contextmanager
def _progress(steps: list[str], quiet: bool) -> Iterator[Callable[[str], None]]:
    """Gives a function to call with the name of each step that has ended."""
    if quiet or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import console, progress  # Only terminals pay for this import.

    columns = (progress.BarColumn(), progress.TimeElapsedColumn(), "{task.description}")
    terminal = console.Console(stderr=True)
    with progress.Progress(*columns, console=terminal, transient=True) as bar:
        task = bar.add_task(steps[0], total=len(steps))

        def advance(name: str) -> None:
            done = steps.index(name, int(bar.tasks[0].completed)) + 1
            bar.update(task, completed=done, description=steps[done])

        yield advance
