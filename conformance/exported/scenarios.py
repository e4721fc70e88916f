"""Sessions with control flow, state, failures and kernels that are large enough for threads."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import tensmith
from conformance.exported.sessions import Session, Witness
from tensmith.compiler import mlir, pipeline

CONTROL_FLOW = Path(__file__).parents[2] / "tests/compiler/host/cases/control_flow.mlir"
_TOKENS = 40_000  # enough for their table to be copied at load
_LARGE = 100_000  # elements of a state, which no call copies


@dataclass(frozen=True)
class Scenario:
    name: str
    compile: Callable[..., tensmith.Program]
    """Takes `targets`."""
    act: Callable[[Witness], None]

    def record(self, targets: str = "cpu") -> Session:
        session = Session(self.name, self.compile(targets=targets))
        self.act(session.load())
        return session


def control_flow() -> Iterator[Scenario]:
    for _, text in mlir.split_cases(CONTROL_FLOW.read_text()):
        [name, *_] = re.findall(r"func (?:public )?@(\w+)", text)
        yield Scenario(name, partial(_compile_mlir, text), _sweep)


def state() -> list[Scenario]:
    cache = """(int64[1, n] ids, float[1, 2, seen, 16] old)
            => (float[1, 2, n, 16] y, float[1, 2, total, 16] new) {
        rows = Gather(table, ids)  q = Transpose <perm = [0, 2, 1, 3]> (rows)
        new = Concat <axis = 2> (old, q)  y = Attention(q, new, new) }"""
    counter = """(int64[n] ids, float[SIZE] old) => (float[n] y, float[SIZE] new) {
        new = Add(old, one)  y = Gather(new, ids) }"""
    small, large = (_onnx(counter.replace("SIZE", str(n)), one=np.float32(1)) for n in (9, _LARGE))
    noisy = """(int64[n] ids) => (float[n] y) {
        row = Gather(table, ids)  hiss = RandomUniformLike(row)  y = Add(row, hiss) }"""
    peek = _onnx("(float[9] old) => (float[9] y) { y = Neg(old) }")
    kept = partial(partial, tensmith.compile, state={"old": "new"})
    batched = _onnx(cache.replace("[1,", "[batch,"), table=_normal(_TOKENS, 2, 16))
    return [
        Scenario(
            "cache", kept(_onnx(cache, table=_normal(_TOKENS, 2, 16)), capacity=12), _converse
        ),
        Scenario("small_state", kept(small), _count),
        Scenario("large_state", kept(large), _count),
        Scenario("entry_points", kept({"step": small, "peek": peek}), _alternate),
        Scenario("random", partial(tensmith.compile, _onnx(noisy, table=_normal(2))), _count),
        Scenario("rows", kept(batched, capacity=200, rows=3), _take_turns),
    ]


def layers() -> Scenario:
    """A kernel of each schedule, and a shape that only the data gives."""
    text = """(float[n, 8, 20, 20] x, float[n, 1, 1, 1] scale)
            => (float[n, 32, 18, 18] y, float[n, 32, 18, 18] sums, int64[4, found] places) {
        image = Conv(x, w)  scaled = Mul(image, scale)  q = Tanh(scaled)
        y = Attention(q, q, image)  sums = CumSum(y, axis)  places = NonZero(scale) }"""

    def act(model: Witness) -> None:
        for n in 2, 0, 5, 2:
            model(_normal(n, 8, 20, 20), _normal(n, 1, 1, 1).clip(0))
        x, scale = _normal(2, 8, 20, 20), _normal(2, 1, 1, 1)
        for wrong in (x, scale[:1]), (x[0], scale), (x[:, :7], scale), (x,), (x, scale, scale):
            model(*wrong)
        model(x, scale)

    source = _onnx(text, w=_normal(32, 8, 3, 3) / 8, axis=np.int64(3))
    return Scenario("layers", partial(tensmith.compile, source), act)


def _compile_mlir(text: str, targets: str) -> tensmith.Program:
    return pipeline.compile_module(mlir.parse(text), targets=targets)


def _onnx(text: str, **weights: Any) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> main {text}')
    tensors = (onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    model.graph.initializer.extend(tensors)
    return model


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _sweep(model: Witness) -> None:
    """Over the lengths of tensors, and over scalars, which count trips or pick branches."""
    rng = np.random.default_rng(0)
    for length, count in itertools.product([9, 0, 1, 9], [3, 0, 2]):
        inputs = []
        for spec in model.model.inputs:
            shape = [size if isinstance(size, int) else length for size in spec.shape]
            scalar = count % 2 if spec.dtype == bool else count
            inputs.append(
                np.array(scalar if spec.scalar else rng.integers(-9, 10, shape), spec.dtype)
            )
        model(*inputs)


def _converse(model: Witness) -> None:
    model([[1, 2, 3, 4, 5]])
    clone, saved = model.clone(), model.save_state()
    model([[_TOKENS - 1]])
    model([[_TOKENS]])  # no such token
    model([[7] * 7])  # past the capacity
    for length in 7, -1, 3:
        model.truncate(length)
    model([[8, 9]])
    model.restore_state(saved)
    model([[6]])
    model.reset()
    model([[1]])
    model.close()
    clone([[10, 11]])


def _take_turns(model: Witness) -> None:
    model([[1, 2, 3, 4, 5]], [2])
    model([[6], [7]], [0, 2])
    clone, saved = model.clone(), model.save_state()
    for rows in [0, 3], [1, 1], [1]:
        model([[8], [9]], rows)
    for row, length in (0, 2), (3, 0), (2, 3):
        model.truncate_row(row, length)
    for row in -1, 0:
        model.reset_row(row)
    model([[1], [2], [3]], [2, 1, 0])
    model.restore_state(saved)
    model([[4], [5]], [2, 0])
    model.close()
    clone([[10, 11]], [2])


def _count(model: Witness) -> None:
    model([0, 1])
    saved = model.save_state()
    for recover in partial(model.restore_state, saved), model.reset:
        model([_LARGE])  # It fails, and a large state is then lost.
        model([1])
        model.save_state()
        recover()
        model([0])
    model.clone()([1])


def _alternate(model: Witness) -> None:
    for _ in range(2):
        model([3], function="step")
        model(function="peek")
