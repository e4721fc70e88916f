"""Compile a model to a .tsm file."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import click

from tensmith.cli.common.calibration import read_samples, report, sample_files
from tensmith.cli.common.display import duration, size, table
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

_Show = Callable[[str, int, int], None]
"""Takes what is under way, how many steps are done, and how many there are."""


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
    "--max-error",
    type=float,
    help="Choose the fastest precisions that keep each output's relative L2 error within this.",
)
@click.option(
    "--calibration",
    multiple=True,
    type=click.Path(path_type=Path, readable=False),
    help="A .npz or .safetensors file with the inputs of one call, or a folder of such files.",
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
    max_error: float | None,
    calibration: Sequence[Path],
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
    files = sample_files(calibration)
    check_outputs([output, *dumps], [*files_of(model), *files])
    check_folders([output])
    start = time.perf_counter()
    observers = [_dumper(dumps)] if dumps else []
    options: dict[str, Any] = {"shapes": shapes or None, "state": state, "capacity": capacity}
    is_measured = bool(files) or max_error is not None
    with _progress(quiet, logs=is_measured) as show:
        show("import", 0, 1)
        if is_measured:
            from tensmith.tools.calibration.choosing import Budget, compile_within

            budget = Budget(max_error, read_samples(files) or None, targets, precision, weights)
            program = compile_within(budget, model, observers=observers, progress=show, **options)
        else:
            observers.append(_counter([*names, "save"], show))
            options |= {"targets": targets, "precision": precision, "weights": weights}
            program = pipeline.compile_model(model, observers=observers, **options)
        program.save(output)
    if not quiet:
        if program.calibration:
            click.echo(table([*report(program.calibration)], 0), err=True)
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


def _counter(steps: list[str], show: _Show) -> Observer:
    """After each pass, shows the next step."""
    numbers = count(1)
    return lambda *_: show(steps[done := next(numbers)], done, len(steps))


@contextmanager
def _progress(quiet: bool, logs: bool) -> Iterator[_Show]:
    """A terminal gets a bar. Elsewhere, work that `logs` prints a line for each of its stages."""
    if quiet or not sys.stderr.isatty():
        print_once = cache(lambda stage: click.echo(stage, err=True))
        yield lambda stage, *_: print_once(stage) if logs and not quiet else None
        return
    from rich import console, progress  # Only terminals pay for this import.

    columns = (progress.BarColumn(), progress.TimeElapsedColumn(), "{task.description}")
    terminal = console.Console(stderr=True)
    with progress.Progress(*columns, console=terminal, transient=True) as bar:
        task = bar.add_task("import")
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )
