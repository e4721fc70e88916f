"""Builds the wheels of `tensmith` and of `tensmith-runtime`, for every platform, on this one."""

import os
from pathlib import Path

import click
from hatchling.builders.wheel import WheelBuilder

from tensmith.hal.drivers.dylib.build import PLATFORMS

ROOT = Path(__file__).resolve().parent.parent


@click.command(help=__doc__)
@click.argument("platforms", nargs=-1, type=click.Choice(list(PLATFORMS)))
@click.option("-o", "--output", type=click.Path(file_okay=False), default="dist", show_default=True)
def main(platforms: tuple[str, ...], output: str) -> None:
    for platform in platforms or PLATFORMS:
        os.environ["TENSMITH_PLATFORM"] = platform
        for project in (ROOT, ROOT / "tensmith-runtime"):
            for wheel in WheelBuilder(str(project)).build(directory=output, versions=["standard"]):
                click.echo(wheel)


if __name__ == "__main__":
    main()
