"""The checks on where a command writes, which come before its slow work."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from tensmith.formats.atomic import is_same_file


def check_outputs(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """No output may land on one of `inputs`, or on another output, by any link or spelling."""
    for input in filter(os.path.exists, inputs):
        for output in outputs:
            if is_same_file(output, input):
                raise click.UsageError(
                    f"writing {output} would overwrite {input}, which this command reads"
                )
    for place, output in enumerate(outputs):
        for other in outputs[:place]:
            if is_same_file(output, other):
                raise click.UsageError(f"the outputs {other} and {output} are the same file")


def check_folders(outputs: Iterable[Path]) -> None:
    for output in outputs:
        if not output.parent.is_dir():
            raise click.ClickException(f"cannot write {output}: there is no folder {output.parent}")
