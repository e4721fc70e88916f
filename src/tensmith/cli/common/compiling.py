"""The options of the commands that compile a model and write the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache, cached_property, wraps
from itertools import count
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tensmith.cli.common.calibration import read_samples, read_texts, report, sample_files
from tensmith.cli.common.display import table
from tensmith.cli.common.options import Shapes, shape_option, value_option
from tensmith.cli.common.outputs import check_outputs
from tensmith.cli.common.values import files_in, gather_named
from tensmith.compiler import mlir, pipeline, progress
from tensmith.compiler.families import PRECISIONS, TARGET_EXAMPLES
from tensmith.compiler.frontends.source_files import files_of
from tensmith.compiler.ir import Operation, Pass
from tensmith.compiler.ir.passes import Observer, PassReport
from tensmith.compiler.precision.compression import FORMATS
from tensmith.compiler.state.options import CACHE_TYPES, StateOptions
from tensmith.formats.atomic import atomic_write
from tensmith.formats.program import Program
from tensmith.tools import model_folders

_LARGEST_DUMPED_CONSTANT = 64


@dataclass(frozen=True)
class Compilation:
    """What to compile, and how."""

    model: Path
    targets: Sequence[str]
    shapes: Shapes
    values: Sequence[str]
    precision: str
    max_error: float | None
    calibration: Sequence[Path]
    weights: str | None
    state: dict[str, str]
    capacity: int
    rows: int | None
    cache: str | None
    dump_ir: Path | None
    quiet: bool

    @cached_property
    def folder(self) -> Path | None:
        """That of a language model. A name with no owner is more likely a mistyped file."""
        name = self.model.as_posix()
        if "/" in name and model_folders.is_hub_name(name) and not self.model.parent.exists():
            return model_folders.folder_of(name)
        return self.model if (self.model / "config.json").is_file() else None

    @property
    def files(self) -> list[Path]:
        """All that it reads."""
        if self.folder:
            return [*model_folders.files_in(self.folder), *self.calibration]
        return [*files_of(self.model), *sample_files(self.calibration), *files_in(self.values)]

    def check_outputs(self, outputs: Sequence[Path]) -> None:
        check_outputs([*outputs, *self._dumps()], self.files)

    @contextmanager
    def run(self, last_step: str) -> Iterator[Program]:
        """The terminal shows `last_step` during the block."""
        with progress.shown(at_once=True, quiet=self.quiet):
            program = self._language_model(self.folder) if self.folder else self._other_model()
            progress.announce(last_step)
            yield program
        if program.calibration and not self.quiet:
            click.echo(table([*report(program.calibration)], 0), err=True)

    @property
    def _choices(self) -> dict[str, Any]:
        return {"targets": self.targets, "precision": self.precision, "weights": self.weights}

    def _language_model(self, folder: Path) -> Program:
        from tensmith import llm
        from tensmith.llm.options import ROWS

        others = {
            "--shape": self.shapes,
            "--value": self.values,
            "--state": self.state,
            "--max-error": self.max_error is not None,
            "--dump-ir": self.dump_ir,
        }
        if flag := next((flag for flag, is_given in others.items() if is_given), None):
            raise click.UsageError(f"{self.model} is a language model, so it takes no {flag}")
        texts = read_texts(self.calibration) or None
        options: dict[str, Any] = {
            "capacity": self.capacity,
            "rows": self.rows or ROWS,
            "cache": self.cache,
        }
        if click.get_current_context().get_parameter_source("precision") is ParameterSource.DEFAULT:
            options["precision"] = None
        return llm.compile(folder, calibration=texts, **self._choices | options)

    def _other_model(self) -> Program:
        observers = [_dumper(self.dump_ir)] if self.dump_ir else []
        options: Any = {
            "shapes": self.shapes or None,
            "values": gather_named(self.values),
            "state": StateOptions(self.state, self.capacity, self.rows, self.cache),
        }
        files = sample_files(self.calibration)
        if not files and self.max_error is None:
            return pipeline.compile_model(
                self.model, observers=observers, **self._choices, **options
            )
        from tensmith.tools.calibration.choosing import Budget, compile_within

        budget = Budget(self.max_error, read_samples(files) or None, **self._choices)
        return compile_within(
            budget, self.model, observers=observers, progress=self._announcer(), **options
        )

    def _announcer(self) -> Callable[[str, int, int], None]:
        """Calibration takes long, so a log gets a line for each of its tasks."""
        if self.quiet or progress.has_terminal():
            return progress.announce
        print_once = cache(lambda task: click.echo(task, err=True))
        return lambda task, *_: print_once(task)

    def _dumps(self) -> list[Path]:
        """All that it may write. Calibration goes on with the passes of what it has chosen."""
        chosen = ("f32", "bf16", "int8") if self.calibration and not self.weights else ()
        paths = {
            _dump_path(self.dump_ir, number, step)
            for precision in (self.precision, *chosen)
            for number, step in enumerate(pipeline.passes(self.targets, precision, self.weights), 1)
            if self.dump_ir
        }
        return sorted(paths)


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


_OPTIONS = (
    click.argument("model", type=click.Path(path_type=Path, readable=False)),
    click.option(
        "--target",
        "targets",
        multiple=True,
        default=["cpu"],
        metavar="TARGET",
        help=f"Such as {', '.join(TARGET_EXAMPLES)}. Repeat it for several. cpu is this machine.",
    ),
    shape_option("Pin or name the dimensions of an input. A * in NAME matches any text."),
    value_option,
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="f32",
        help="What matrices are multiplied in: int8 is for a CPU, f16 for a GPU, bf16 for both.",
    ),
    click.option(
        "--max-error",
        type=float,
        help="Choose the fastest precisions that keep each output's relative L2 error within this.",
    ),
    click.option(
        "--calibration",
        multiple=True,
        type=click.Path(path_type=Path, readable=False),
        help="A .npz or .safetensors file with the inputs of one call, or a folder of such files. "
        "For a language model, a text file.",
    ),
    click.option(
        "--weights",
        type=click.Choice(FORMATS),
        help="Store the weights of matmuls and convolutions in fewer bits.",
    ),
    click.option(
        "--state",
        multiple=True,
        metavar="INPUT=OUTPUT",
        callback=_parse_state,
        help="Keep OUTPUT in the model, as the next call's INPUT. A * in both matches any text.",
    ),
    click.option(
        "--capacity",
        type=click.IntRange(min=1),
        default=2048,
        help="The most that a growing state holds along its growing axis.",
    ),
    click.option(
        "--rows",
        type=click.IntRange(min=1),
        help="Keep this many states, each of its own length. A last input, rows, names a call's.",
    ),
    click.option(
        "--cache",
        type=click.Choice(list(CACHE_TYPES)),
        help="Keep a float32 state that grows, such as a KV cache, in 16 bits.",
    ),
    click.option(
        "--dump-ir",
        type=click.Path(file_okay=False, path_type=Path),
        help="Write the IR after each pass into this folder.",
    ),
    click.option("-q", "--quiet", is_flag=True, help="Print nothing but errors."),
)


def takes_compilation(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of a `Compilation`, and passes that as the first argument."""

    @wraps(command)
    def wrapper(**options: Any) -> None:
        command(Compilation(*(options.pop(f.name) for f in fields(Compilation))), **options)

    decorated: Callable[..., None] = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _dump_path(folder: Path, number: int, step: Pass) -> Path:
    return folder / f"{number:02}-{step.name}.mlir"


def _dumper(folder: Path) -> Observer:
    folder.mkdir(parents=True, exist_ok=True)
    numbers = count(1)

    def dump(module: Operation, report: PassReport) -> None:
        text = mlir.to_text(module, locations=True, elide_above=_LARGEST_DUMPED_CONSTANT)
        with atomic_write(_dump_path(folder, next(numbers), report.step)) as file:
            file.write(text.encode())

    return dump
