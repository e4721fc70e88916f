import click

from conformance import exported
from conformance.exported import players, scenarios


@click.command()
@click.option(
    "--every", type=click.IntRange(min=1), default=1, help="Take one node case in so many."
)
@click.option("--sanitize", is_flag=True, help="Also run under the sanitizers. This needs GCC.")
def main(every: int, sanitize: bool) -> None:
    """Run ONNX's node cases, control flow and state through exported C libraries.

    Under AddressSanitizer, each allocation is also made to fail in turn.
    """
    sanitizers = ["", *players.SANITIZERS] if sanitize else [""]
    chosen = [*scenarios.control_flow(), *scenarios.state(), scenarios.layers()]
    failed = False
    for suite in (
        *exported.here(chosen, sanitizers),
        *exported.nodes(exported.sample(every), sanitizers),
    ):
        for name, why in suite.failed.items():
            click.echo(f"FAILED  {name}: {why}")
        click.echo(f"{suite.name}: {suite.passed} passed, {len(suite.failed)} failed  {suite.note}")
        failed |= bool(suite.failed)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
