"""Times TFLite files beside LiteRT's XNNPACK kernels, and holds both to its reference kernels."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tensmith

_OPEN_LENGTH = 1760  # for an axis that varies and is no batch
_SAMPLING_SECONDS = 0.5
_TURN_SECONDS = 0.05
_SETTLING_SECONDS = 0.03  # The other engine's threads spin for a while after its turn.


class LiteRt:
    """Is called like a model of Tensmith's, but always gives a list."""

    def __init__(
        self, source: bytes, kernels: OpResolverType = OpResolverType.BUILTIN_REF, threads: int = 1
    ) -> None:
        self.interpreter = Interpreter(
            model_content=source, experimental_op_resolver_type=kernels, num_threads=threads
        )
        self._inputs = [each["index"] for each in self.interpreter.get_input_details()]
        self._outputs = [each["index"] for each in self.interpreter.get_output_details()]
        self._shapes: list[tuple[int, ...]] | None = None

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        if self._shapes != (shapes := [x.shape for x in arrays]):
            self._shapes = shapes
            for number, shape in zip(self._inputs, shapes, strict=True):
                self.interpreter.resize_tensor_input(number, shape)
            self.interpreter.allocate_tensors()
        return self.call_again(*arrays)

    def call_again(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """With the shapes of the last call."""
        for number, x in zip(self._inputs, arrays):  # noqa: B905 (it is timed)
            self.interpreter.set_tensor(number, x)
        self.interpreter.invoke()
        return list(map(self.interpreter.get_tensor, self._outputs))


def as_list(results: object) -> list[np.ndarray]:
    return list(results) if isinstance(results, tuple | list) else [results]


def sample(model: tensmith.Model, seed: int, batch: int = 1) -> list[np.ndarray]:
    """Floats from 0 to 1, and bytes of any value."""
    random = np.random.default_rng(seed)

    def array(dtype: np.dtype, dims: Sequence[object]) -> np.ndarray:
        open_sizes = batch, *[_OPEN_LENGTH] * len(dims)
        shape = [n if isinstance(n, int) else open_sizes[axis] for axis, n in enumerate(dims)]
        if dtype.kind == "f":
            return random.random(shape).astype(dtype)
        return random.integers(0, 256, shape).astype(dtype)

    return [array(spec.dtype, spec.shape) for spec in model.inputs]


def errors(model: tensmith.Model, source: bytes, calls: int, batch: int = 1) -> list[float]:
    """The relative L2 errors of Tensmith and of XNNPACK, over a stream of calls."""
    engines = LiteRt(source), model, LiteRt(source, OpResolverType.AUTO)
    streams = [
        np.concatenate(
            [y.ravel() for n in range(calls) for y in as_list(engine(*sample(model, n, batch)))]
        ).astype(np.float64)
        for engine in engines
    ]
    expected, *others = streams
    return [np.linalg.norm(y - expected) / (np.linalg.norm(expected) or 1) for y in others]


def _seconds(call: Callable[[], object]) -> float:
    time.sleep(_SETTLING_SECONDS)
    times, end = [], time.perf_counter() + _TURN_SECONDS
    while (start := time.perf_counter()) < end or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _row(path: Path, threads: int, rounds: int) -> str:
    source = path.read_bytes()
    model = tensmith.load(tensmith.compile(path), threads=threads)
    peer, inputs = LiteRt(source, OpResolverType.AUTO, threads), sample(model, 0)
    peer(*inputs)
    calls = lambda: model(*inputs), lambda: peer.call_again(*inputs)
    turns = [list(map(_seconds, calls)) for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    model.reset()
    count = min(math.ceil(_SAMPLING_SECONDS / 100 / theirs), 200)  # The reference is that slow.
    try:
        accuracy = " | ".join(f"{error:.1e}" for error in errors(model, source, count))
    except RuntimeError:
        accuracy = "no reference kernels | "
    speed = f"{ours * 1e6:.1f} | {theirs * 1e6:.1f} | {theirs / ours:.2f}"
    return f"| {path.stem} | {speed} | {accuracy} |"


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--threads", default=1, show_default=True)
@click.option("--rounds", default=5, show_default=True, help="Turns that each engine takes.")
def main(files: tuple[Path, ...], threads: int, rounds: int) -> None:
    """Compare Tensmith with LiteRT on .tflite FILES, at a batch of 1."""
    click.echo("| Model | Tensmith, µs | XNNPACK, µs | Speed-up | Our error | XNNPACK's |")
    click.echo("|---|---|---|---|---|---|")
    for path in files:
        click.echo(_row(path, threads, rounds))


if __name__ == "__main__":
    main()
