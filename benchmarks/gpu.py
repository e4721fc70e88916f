"""Times Tensmith on a GPU, beside PyTorch if that has CUDA. It needs no network.

Models are timed from host array to host array. Large matmuls are timed on the device alone.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch

import tensmith
from benchmarks import gpu_workloads
from benchmarks.worker import relative_error
from benchmarks.workloads import MAIN, MODEL, TOLERANCE
from tensmith import hal
from tensmith.runtime.profiler import profile_call

PRECISIONS = {"f32": torch.float32, "f16": torch.float16}
MATMUL_SIZE = 4096

Call = Callable[[], np.ndarray]


def median_ms(call: Callable[[], object], repeat: int = 100) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=repeat)[repeat // 5 :]) * 1e3


def prepare(name: str, root: Path) -> None:
    folder = root / name
    if not folder.exists():
        folder.mkdir(parents=True)
        gpu_workloads.export(name, folder)
    for precision in PRECISIONS:
        program = tensmith.compile(folder / MODEL, targets="vulkan", precision=precision)
        program.save(folder / f"{precision}.tsm")


def torch_calls(module: torch.nn.Module, inputs: list[torch.Tensor]) -> tuple[Call, Call]:
    """Eager, and as a CUDA graph."""
    dtype = next(module.parameters()).dtype
    placed = [x.to("cuda", dtype if x.is_floating_point() else x.dtype) for x in inputs]

    def call(run: Callable[[], torch.Tensor]) -> np.ndarray:
        for target, source in zip(placed, inputs, strict=True):
            target.copy_(source)
        return run().float().cpu().numpy()

    def replay() -> torch.Tensor:
        graph.replay()
        return output

    eager, graph = partial(call, lambda: module(*placed)), torch.cuda.CUDAGraph()
    median_ms(eager, repeat=3)
    with torch.cuda.graph(graph):
        output = module(*placed)
    return eager, partial(call, replay)


def model_rows(name: str, folder: Path) -> Iterator[tuple[list[str], bool]]:
    """For each precision: the cells of a row, and whether our result is right."""
    inputs, expected = dict(np.load(folder / "inputs.npz")), np.load(folder / "expected.npz")
    module = gpu_workloads.restore(name, folder)[0]
    tensors = [*map(torch.from_numpy, inputs.values())]
    for precision, dtype in PRECISIONS.items():
        with tensmith.load(folder / f"{precision}.tsm", "vulkan") as model:
            error = relative_error([model(**inputs)], expected.values())
            ours = median_ms(partial(model, **inputs))
        if torch.cuda.is_available():
            calls = torch_calls(module.to("cuda", dtype), tensors)
            output, theirs = calls[0](), [f"{median_ms(call):.2f}" for call in calls]
        else:
            cast = [x.to(dtype) if x.is_floating_point() else x for x in tensors]
            output, theirs = module.to(dtype)(*cast).float().numpy(), ["", ""]
        their_error = relative_error([output], expected.values())
        cells = [name, precision, f"{ours:.2f}", *theirs, f"{error:.0e}", f"{their_error:.0e}"]
        yield cells, error <= (TOLERANCE if precision == "f32" else their_error)


def matmul_row(precision: str) -> tuple[list[str], bool]:
    """Beyond `TOLERANCE`, the only error allowed is that of rounding the result once."""
    torch.manual_seed(0)
    a, b = torch.randn(2, MATMUL_SIZE, MATMUL_SIZE).to(PRECISIONS[precision])
    expected = (a.float() @ b.float()).numpy()
    allowed = TOLERANCE + relative_error([expected.astype(a.numpy().dtype)], [expected])
    matrix = f"{'float' if precision == 'f32' else 'float16'}[{MATMUL_SIZE}, {MATMUL_SIZE}]"
    source = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        main ({matrix} a, {matrix} b) => ({matrix} c) {{ c = MatMul(a, b) }}""")
    program = tensmith.compile(source, targets="vulkan", precision=precision)
    with tensmith.load(program, "vulkan") as model:
        function = model.functions["main"]
        arrays = function.prepare(a.numpy(), b.numpy())
        error = relative_error([function(*arrays)], [expected])
        runs = (profile_call(function, arrays) for _ in range(20))
        times = [statistics.median(sum(span.duration_ns for span in run) / 1e6 for run in runs)]
    if torch.cuda.is_available():
        a, b = a.cuda(), b.cuda()
        times.append(
            median_ms(lambda: ([a @ b for _ in range(10)], torch.cuda.synchronize()), 10) / 10
        )
    rates = [f"{2 * MATMUL_SIZE**3 / ms / 1e9:.1f}" for ms in times]
    return [precision, *[*rates, ""][:2], f"{error:.0e}"], error <= allowed


def print_table(header: list[str], rows: Iterator[tuple[list[str], bool]]) -> bool:
    """Returns whether every result was right."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    verdicts = []
    for cells, is_right in rows:
        print(f"| {' | '.join(cells)} |{'' if is_right else ' WRONG'}", flush=True)
        verdicts.append(is_right)
    return all(verdicts)


def run(names: list[str], root: Path) -> bool:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(prepare, root=root), names))
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    torch.set_grad_enabled(False)
    with hal.create_device("vulkan") as gpu:
        print(f"{gpu.info.name}, {gpu.info.platform}; PyTorch {torch.__version__}")
    times = ["Tensmith, ms", "PyTorch eager", "PyTorch CUDA graph"]
    models_are_right = print_table(
        ["Model", "Precision", *times, "Tensmith's error", "PyTorch's error"],
        (row for name in names for row in model_rows(name, root / name)),
    )
    matmuls_are_right = print_table(
        [f"{MATMUL_SIZE}³ matmul", "Tensmith, TFLOP/s", "PyTorch", "Tensmith's error"],
        (matmul_row(precision) for precision in PRECISIONS),
    )
    return models_are_right and matmuls_are_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", action="append", choices=MAIN, help="default: all")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the models")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        is_right = run(options.model or list(MAIN), options.keep or Path(temporary))
    sys.exit(None if is_right else "Error: a result is wrong")


if __name__ == "__main__":
    main()
