"""Times `tensmith compile`, from the start of its process to the end."""

import sys
import tempfile
from pathlib import Path

import click
import onnx
from onnx import helper

from benchmarks.measure import time_compile

_THIS = Path(__file__).parents[1]


def _concatenation(folder: Path, count: int = 1000) -> Path:
    """As many dispatches as a large model has, but no weights and no arithmetic."""
    names, f32 = [f"x{n}" for n in range(count)], onnx.TensorProto.FLOAT
    inputs = [helper.make_tensor_value_info(x, f32, ["n", 1 + n % 3]) for n, x in enumerate(names)]
    node = helper.make_node("Concat", names, ["y"], axis=1)
    graph = helper.make_graph([node], "main", inputs, [helper.make_empty_tensor_value_info("y")])
    path = folder / "concatenation.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


def _seconds(checkout: Path, model: Path, folder: Path) -> float:
    python = ["env", f"PYTHONPATH={checkout / 'src'}", sys.executable]
    figures = time_compile([[*python, "-m", "tensmith", "compile", model, "-o", folder / "m.tsm"]])
    if "failure" in figures:
        raise click.ClickException(f"{checkout} cannot compile {model}: {figures['failure']}")
    return figures["seconds"]


def _check_checkout(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path and not (path / "src" / "tensmith").is_dir():
        raise click.BadParameter(f"{path} has no src/tensmith")
    return path


@click.command(context_settings={"show_default": True})
@click.argument("models", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--against",
    type=click.Path(path_type=Path),
    callback=_check_checkout,
    help="Another checkout of Tensmith, which takes turns with this one.",
)
@click.option("--rounds", type=click.IntRange(1), default=3, help="The shortest counts.")
def main(models: tuple[Path, ...], against: Path | None, rounds: int) -> None:
    """Time the compilation of each of MODELS, or else of a concatenation of 1,000 inputs."""
    checkouts = [_THIS, against] if against else [_THIS]
    titles = ["Model", "Seconds", *(["The other's", "Share"] if against else [])]
    click.echo(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model in models or [_concatenation(folder)]:
            turns = [[_seconds(each, model, folder) for each in checkouts] for _ in range(rounds)]
            best = [min(times) for times in zip(*turns, strict=True)]
            cells = [str(model) if models else model.stem, *(f"{time:.1f}" for time in best)]
            cells += [f"{best[0] / best[1]:.0%}"] if against else []
            click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
