"""The options of the commands that take a model."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any, TypeAlias

import click
from numpy.typing import NDArray

import tensmith
from tensmith.cli.common.outputs import check_folders, check_outputs
from tensmith.cli.common.samples import Recipe, make_up
from tensmith.cli.common.values import files_in, gather, gather_named
from tensmith.formats.container import is_container
from tensmith.formats.manifest import Signature
from tensmith.runtime.devices import families_for
from tensmith.runtime.function import Function

Shapes: TypeAlias = dict[str, tuple[int | str, ...]]


def _parse_shapes(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> Shapes:
    shapes: Shapes = {}
    for text in texts:
        name, _equals, sizes = (part.strip() for part in text.rpartition("="))
        sizes = sizes.strip("[]()")
        words = [word.strip() for word in sizes.split("," if "," in sizes else "x")]
        words = words[:-1] if sizes.endswith(",") or not sizes else words
        if not name or not all(word.isdecimal() or word.isidentifier() for word in words):
            raise click.BadParameter(f"expected NAME=1x3x224x224 or NAME=1,seq, got {text!r}")
        if name in shapes:
            raise click.BadParameter(f"the shape of {name!r} is given twice")
        shapes[name] = tuple(int(word) if word.isdecimal() else word for word in words)
    return shapes


def shape_option(help: str) -> Callable[[Any], Any]:
    return click.option(
        "--shape", "shapes", multiple=True, metavar="NAME=1x3xN", callback=_parse_shapes, help=help
    )


value_option = click.option(
    "--value",
    "values",
    multiple=True,
    metavar="NAME=VALUE",
    help='Make an input of a source model a constant: 16000, "[1, 2]" or @x.npy.',
)


class NonNegative(click.FloatRange):
    """Click's ranges let NaN through, and no error is greater than a tolerance of NaN."""

    def __init__(self) -> None:
        super().__init__(min=0)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@dataclass(frozen=True)
class Request:
    """Which function to call, where, and on what."""

    model: Path
    function: str | None
    inputs: tuple[str, ...]
    input_files: tuple[str, ...]
    shapes: Shapes
    values: tuple[str, ...]
    device: str
    threads: int | None

    @property
    def is_compiled(self) -> bool:
        return self.model.suffix.lower() == ".tsm" or is_container(self.model)

    @contextmanager
    def open(self) -> Iterator[Function]:
        """Loads the model, after compiling it if it is a source model."""
        source: Path | tensmith.Program = self.model
        if not self.is_compiled:
            from tensmith.tools.cache import compile_file  # A runtime-only install cannot.

            targets, values = families_for(self.device), gather_named(self.values)
            source = compile_file(self.model, values, targets=targets, shapes=self.shapes or None)
        elif self.values:
            raise click.UsageError("--value is for source models; give a compiled one --input")
        with tensmith.load(source, self.device, self.threads) as model:
            del source  # or the host would keep the weights that a GPU has taken
            yield model.functions[self.choose_function(list(model.functions))]

    def check_outputs(self, outputs: Sequence[Path], values: Sequence[str] = ()) -> None:
        """`values` are the tensors that the command takes besides the model's inputs."""
        models = [self.model]
        if outputs and not self.is_compiled:
            from tensmith.compiler.frontends.source_files import files_of

            models = files_of(self.model)
        check_outputs(outputs, [*models, *files_in([*self._input_texts, *self.values, *values])])
        check_folders(outputs)

    def choose_function(self, names: Sequence[str]) -> str:
        name = self.function or (names[0] if len(names) == 1 else "main")
        if name not in names:
            raise click.UsageError(
                f"{self.model} has no function {name!r}; "
                f"choose one with --function: {', '.join(names)}"
            )
        return name

    def given_inputs(self, function: Function | Signature) -> dict[str, NDArray[Any]]:
        return gather(self._input_texts, function.inputs, "input")

    def all_inputs(self, function: Function) -> list[NDArray[Any]]:
        """Ready for the call, with those that were not given made up."""
        return function.prepare(
            **make_up(function.inputs, self.given_inputs(function), self.shapes, Recipe())
        )

    @property
    def _input_texts(self) -> list[str]:
        return [*(f"@{path.removeprefix('@')}" for path in self.input_files), *self.inputs]


_REQUEST_OPTIONS = (
    click.argument("model", type=click.Path(path_type=Path, readable=False)),
    click.option("--function", metavar="NAME", help="The entry point, if there are several."),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="[NAME=]VALUE",
        help='One input: @x.npy, "2x2xf32=1 2 3 4" or "[[1, 2], [3, 4]]".',
    ),
    click.option(
        "--inputs",
        "input_files",
        multiple=True,
        metavar="FILE",
        help="Several inputs, in a .npz or .safetensors file.",
    ),
    shape_option("The shape of an input of a source model, or of one that is made up."),
    value_option,
    click.option("--device", default="cpu", help="cpu, cuda[:N], vulkan[:N] or auto."),
    click.option("--threads", type=click.IntRange(min=1), help="CPU threads.  [default: all]"),
)


def takes_request(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of a `Request`, and passes that as the first argument."""

    @wraps(command)
    def wrapper(**options: Any) -> None:
        request = Request(*(options.pop(field.name) for field in fields(Request)))
        command(request, **options)

    decorated: Callable[..., None] = wrapper
    for option in reversed(_REQUEST_OPTIONS):
        decorated = option(decorated)
    return decorated
