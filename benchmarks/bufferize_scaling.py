"""Shows that the analysis of One-Shot Bufferize takes time near linear in the number of ops.

    python -m benchmarks.bufferize_scaling

Exits 1 if ten times the ops cost more than 15 times the time.
"""

import gc
import sys
import time
from collections.abc import Callable
from itertools import pairwise

from tensmith.compiler.bufferize import OneShotBufferize
from tensmith.compiler.bufferize.options import HEURISTICS
from tensmith.compiler.dialects import func, tensor, tsm
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.ir import Builder, TensorType, Value, types
from tensmith.compiler.ir.passes import run_passes

SIZES = (2_000, 20_000)
LIMIT = 15
REPEATS = 2
TYPE = TensorType((64, 64), types.f32)

Program = Callable[[Builder, Value, Value, int], Value]


def dispatch(builder: Builder, inputs: list[Value], output: Value, **lists: list[int]) -> Value:
    op = tsm.DispatchOp(inputs, [output])
    op.updated, op.elementwise = (tuple(lists.get(key, ())) for key in ("updated", "elementwise"))
    op.body.insert(tsm.YieldOp(op.body.arguments[-1:]))
    return builder.emit(op)


def deep_model(builder: Builder, x: Value, weights: Value, ops: int) -> Value:
    """Residual blocks. One buffer runs through all of them, and each has one conflict."""
    for _ in range(ops // 5):
        hidden = dispatch(
            builder, [x, weights], builder.emit(tensor.EmptyOp(TYPE.shape, TYPE.element))
        )
        hidden = dispatch(builder, [hidden], hidden, elementwise=[0])
        hidden = dispatch(builder, [hidden, weights], hidden)
        x = dispatch(builder, [hidden], x, updated=[1], elementwise=[0])
    return x


def insertion_chain(builder: Builder, x: Value, other: Value, ops: int) -> Value:
    row = builder.emit(tensor.ExtractSliceOp(other, [0, 0], [1, 64], [1, 1]))
    for n in range(ops):
        x = builder.emit(tensor.InsertSliceOp(row, x, [n % 64, 0], [1, 64], [1, 1]))
    return x


def tile_chain(builder: Builder, x: Value, other: Value, ops: int) -> Value:
    """Takes a row, updates it and puts it back, again and again."""
    for n in range(ops // 3):
        window = [n % 64, 0], [1, 64], [1, 1]
        row = dispatch(
            builder, [other], builder.emit(tensor.ExtractSliceOp(x, *window)), updated=[1]
        )
        x = builder.emit(tensor.InsertSliceOp(row, x, *window))
    return x


def analysis_seconds(program: Program, ops: int, heuristic: str) -> float:
    module = ModuleOp()
    main = module.body.insert(func.FuncOp("main", [TYPE, TYPE], [TYPE]))
    builder = Builder(main.body)
    x, other = main.body.arguments
    builder.insert(func.ReturnOp([program(builder, x, other, ops)]))
    step = OneShotBufferize(
        analysis_heuristic=heuristic, bufferize_function_boundaries=True, test_analysis_only=True
    )
    runs = SIZES[-1] // ops  # equal work at each size, so that short runs have no more luck
    times = []
    for _ in range(REPEATS):
        gc.collect()
        start = time.process_time()
        for _ in range(runs):
            run_passes(module, [step])
        times.append((time.process_time() - start) / runs)
    return min(times)


def main() -> int:
    print(f"{'program':16}{'heuristic':28}", *(f"{size:>7} ops" for size in SIZES), " growth")
    worst = 0.0
    for program in (deep_model, insertion_chain, tile_chain):
        for heuristic in HEURISTICS[:3]:
            seconds = [analysis_seconds(program, size, heuristic) for size in SIZES]
            growth = max(more / fewer for fewer, more in pairwise(seconds))
            worst = max(worst, growth)
            times = (f"{1000 * each:8.1f} ms" for each in seconds)
            print(f"{program.__name__:16}{heuristic:28}", *times, f"{growth:6.1f}x", flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
