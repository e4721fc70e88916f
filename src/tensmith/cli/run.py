"""Run a model once, and print, save or check its outputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from tensmith.cli.common.display import printable
from tensmith.cli.common.options import NonNegative, Request, takes_request
from tensmith.cli.common.tensor_files import WRITABLE_SUFFIXES, widen, write_tensors
from tensmith.cli.common.values import gather
from tensmith.formats.manifest import describe_tensor
from tensmith.runtime.inputs import is_inexact
from tensmith.runtime.tabular import arrays_of


def _parse_files(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> list[Path]:
    paths = [Path(text.removeprefix("@")).expanduser() for text in texts]
    for path in paths:
        if path.suffix.lower() not in WRITABLE_SUFFIXES:
            raise click.BadParameter(f"{path} must end in one of {', '.join(WRITABLE_SUFFIXES)}")
    return paths


@click.command("run")
@takes_request
@click.option(
    "-o",
    "--output",
    "files",
    multiple=True,
    metavar="FILE",
    callback=_parse_files,
    help="Save the outputs: all in one .npz or .safetensors file, or each in a .npy file.",
)
@click.option(
    "--expected-output",
    "--expected_output",
    "expectations",
    multiple=True,
    metavar="[NAME=]VALUE",
    help="Fail unless an output is close to this, written as for --input.",
)
@click.option("--atol", type=NonNegative(), default=1e-4)
@click.option(
    "--rtol",
    type=NonNegative(),
    default=1e-4,
    help="A float is close if it is within atol + rtol * |expected|.",
)
def command(
    request: Request, files: list[Path], expectations: Sequence[str], atol: float, rtol: float
) -> None:
    """Run MODEL once, and print, save or check its outputs.

    MODEL is a .tsm file, or a source model, which is compiled first.
    """
    if request.shapes and request.is_compiled:
        raise click.UsageError("--shape is for source models; a compiled one follows its inputs")
    request.check_outputs(files, expectations)
    with request.open() as function:
        names = [spec.name for spec in function.outputs]
        plan = _plan_files(files, names)
        expected = gather(expectations, function.outputs, "output")
        results = arrays_of(function.outputs, function(**request.given_inputs(function)))
    outputs = dict(zip(names, results, strict=True))
    for path, chosen in plan:
        write_tensors(path, {name: outputs[name] for name in chosen})
    for spec, array in zip(function.outputs, results, strict=True):
        keys = f", for the keys {list(spec.keys)}" if spec.keys else ""
        click.echo(printable(f"{spec.name}: {describe_tensor(array.dtype, array.shape)}{keys}"))
        if not files and not expectations:
            click.echo(np.array2string(widen(array), max_line_width=100))
    if expectations:
        _check(outputs, expected, atol, rtol)


def _plan_files(files: list[Path], names: list[str]) -> list[tuple[Path, list[str]]]:
    singles = [path for path in files if path.suffix.lower() == ".npy"]
    if singles and len(singles) != len(names):
        raise click.UsageError(
            f"the model has {len(names)} outputs ({', '.join(names)}): "
            "give a .npy file for each, or one .npz file"
        )
    pairs = zip(singles, names, strict=False)
    bundles = [(path, names) for path in files if path not in singles]
    return [*((path, [name]) for path, name in pairs), *bundles]


def _check(
    outputs: Mapping[str, NDArray[Any]],
    expected: Mapping[str, NDArray[Any]],
    atol: float,
    rtol: float,
) -> None:
    faults = [
        f"output {name!r} {fault}"
        for name, array in expected.items()
        if (fault := _difference(widen(outputs[name]), widen(array), atol, rtol))
    ]
    if faults:
        raise click.ClickException("\n".join(faults))
    click.echo(f"{len(expected)} of {len(outputs)} outputs checked: all match")


def _difference(actual: NDArray[Any], expected: NDArray[Any], atol: float, rtol: float) -> str:
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, expected {expected.shape}"
    if expected.dtype.kind not in ("U" if actual.dtype.kind == "U" else "biufc"):
        return f"cannot be compared with values of type {expected.dtype}"
    if is_inexact(actual.dtype):
        wrong = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return ""
    first = tuple(map(int, np.unravel_index(wrong.argmax(), actual.shape)))
    return (
        f"differs in {wrong.sum():,} of {actual.size:,} values; "
        f"at {list(first)} it is {actual[first]!s}, expected {expected[first]!s}"
    )
