import click

from conformance import web
from conformance.exported import sample


@click.command()
@click.option(
    "--every", type=click.IntRange(min=1), default=1, help="Take one node case in so many."
)
def main(every: int) -> None:
    """Run ONNX's node cases, exported for the web, under Node and in Chromium."""
    suites = list(web.nodes(sample(every)))
    for suite in suites:
        for name, why in suite.failed.items():
            click.echo(f"FAILED  {name}: {why}")
        click.echo(f"{suite.name}: {suite.passed} passed, {len(suite.failed)} failed")
    raise SystemExit(any(suite.failed for suite in suites))


if __name__ == "__main__":
    main()
