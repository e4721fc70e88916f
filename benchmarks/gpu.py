"""Times Tensmith on a GPU, beside PyTorch's CUDA graph if there is one. It needs no network.

Models are timed from host array to host array, and from device tensor to device tensor. Large
matmuls are timed on the device alone. Errors are from PyTorch's results in f64.
"""

import argparse
import copy
import functools
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch

import tensmith
from benchmarks import gpu_workloads
from benchmarks.worker import relative_error
from benchmarks.workloads import MODEL, TOLERANCE
from tensmith import hal
from tensmith.runtime.profiler import profile_call

PRECISIONS = {"f16": torch.float16, "f32": torch.float32}
DEVICES = ("cuda", "vulkan")
MATMUL, MATMUL_SIZE, MATMULS, CHECKED_ROWS = "matmul", 4096, 10, 64
SECONDS, LEAST_CALLS = 0.15, 10

Row = tuple[list[str], bool]
"""Its cells, and whether our result is right."""


class Result(NamedTuple):
    error: float
    from_host: float | None = None
    on_device: float | None = None


def median_ms(call: Callable[[], object]) -> float:
    times = []
    while len(times) < LEAST_CALLS or sum(times[2:]) < SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 5 :]) * 1e3


def peer_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def placed(tensors: list[torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
    return [x.to(peer_device(), dtype if x.is_floating_point() else x.dtype) for x in tensors]


def as_graph(run: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """`run` must have been called before."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run()

    def replay() -> torch.Tensor:
        graph.replay()
        return output

    return replay


def device_ms(replay: Callable[[], object]) -> float:
    return median_ms(lambda: (replay(), torch.cuda.synchronize()))


def export(name: str, folder: Path) -> None:
    if name == MATMUL:
        folder.mkdir(parents=True, exist_ok=True)
    else:
        gpu_workloads.export(name, folder)


def chain_of_matmuls(precision: str) -> onnx.ModelProto:
    """Each product takes the last one's result, so that the card has no time to cool down."""
    matrix = f"{'float' if precision == 'f32' else 'float16'}[{MATMUL_SIZE}, {MATMUL_SIZE}]"
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        main ({matrix} a0, {matrix} b) => ({matrix} a{MATMULS}) {{
            {" ".join(f"a{n + 1} = MatMul(a{n}, b)" for n in range(MATMULS))}
        }}""")


def prepare(folder: Path, precision: str, device: str) -> None:
    """Loading it leaves its kernels in the driver's cache."""
    source = chain_of_matmuls(precision) if folder.name == MATMUL else folder / MODEL
    program = tensmith.compile(source, targets=device, precision=precision)
    program.save(folder / f"{device}-{precision}.tsm")
    tensmith.load(program, device).close()


def time_pytorch(
    module: torch.nn.Module, inputs: list[torch.Tensor], dtype: torch.dtype, expected: np.ndarray
) -> Result:
    arguments = placed(inputs, dtype)
    run = partial(copy.deepcopy(module).to(dtype), *arguments)
    error = relative_error([run().float().cpu().numpy()], [expected])
    if not torch.cuda.is_available():
        return Result(error)
    replay = as_graph(run)

    def call() -> np.ndarray:
        for target, source in zip(arguments, inputs, strict=True):
            target.copy_(source)
        return replay().float().cpu().numpy()

    return Result(error, median_ms(call), device_ms(replay))


def time_tensmith(
    path: Path, device: str, inputs: list[torch.Tensor], expected: np.ndarray
) -> Result:
    with tensmith.load(path, device) as model:
        call = partial(model, *(x.numpy() for x in inputs))
        result = Result(relative_error([call()], [expected]), median_ms(call))
        if device != "cuda" or not torch.cuda.is_available():
            return result
        call = partial(model, *(x.cuda() for x in inputs))
        error = relative_error([torch.from_dlpack(call()).cpu().numpy()], [expected])
        return Result(float(np.max([error, result.error])), result.from_host, median_ms(call))


def model_rows(folder: Path, precisions: list[str], devices: list[str]) -> Iterator[Row]:
    module, named = gpu_workloads.restore(folder)
    module, inputs = module.to(peer_device(), torch.float64), list(named.values())
    expected = module(*placed(inputs, torch.float64)).cpu().numpy()
    for precision in precisions:
        theirs = time_pytorch(module, inputs, PRECISIONS[precision], expected)
        for device in devices:
            ours = time_tensmith(folder / f"{device}-{precision}.tsm", device, inputs, expected)
            times = ours.from_host, theirs.from_host, ours.on_device, theirs.on_device
            cells = [folder.name, precision, device, *(f"{ms:.2f}" if ms else "" for ms in times)]
            allowed = TOLERANCE if precision == "f32" else theirs.error
            yield [*cells, f"{ours.error:.1e}", f"{theirs.error:.1e}"], ours.error <= allowed


def kernels_ms(model: tensmith.Model, device: str, inputs: list[torch.Tensor]) -> float:
    """Only CUDA takes tensors that lie on the device. Elsewhere its timestamps are added up."""
    if device == "cuda" and torch.cuda.is_available():
        return median_ms(partial(model, *(x.cuda() for x in inputs)))
    function = model.functions["main"]
    arrays = function.prepare(*(x.numpy() for x in inputs))
    runs = (profile_call(function, arrays) for _ in range(LEAST_CALLS))
    return statistics.median(sum(span.duration_ns for span in run) / 1e6 for run in runs)


def matmul_rows(folder: Path, precision: str, devices: list[str]) -> Iterator[Row]:
    torch.manual_seed(0)
    a, b = torch.randn(2, MATMUL_SIZE, MATMUL_SIZE).to(PRECISIONS[precision])
    b *= MATMUL_SIZE**-0.5

    def chain(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return functools.reduce(torch.matmul, [b] * MATMULS, a)

    def error_of(result: np.ndarray) -> float:
        return relative_error([result[:CHECKED_ROWS]], [expected])

    def rate(ms: float) -> str:
        return f"{2 * MATMULS * MATMUL_SIZE**3 / ms / 1e9:.1f}"

    expected = chain(*placed([a[:CHECKED_ROWS], b], torch.float64)).cpu().numpy()
    run = partial(
        chain, *placed([a if torch.cuda.is_available() else a[:CHECKED_ROWS], b], a.dtype)
    )
    their_error = error_of(run().cpu().numpy())
    theirs = rate(device_ms(as_graph(run))) if torch.cuda.is_available() else ""
    for device in devices:
        with tensmith.load(folder / f"{device}-{precision}.tsm", device) as model:
            error, ms = error_of(model(a.numpy(), b.numpy())), kernels_ms(model, device, [a, b])
        cells = [precision, device, rate(ms), theirs, f"{error:.1e}", f"{their_error:.1e}"]
        yield cells, error <= their_error + TOLERANCE


def print_table(header: list[str], rows: Iterator[Row]) -> bool:
    """Returns whether every result was right."""
    verdicts = []
    for cells, is_right in rows:
        if not verdicts:
            print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        print(f"| {' | '.join(cells)} |{'' if is_right else ' WRONG'}", flush=True)
        verdicts.append(is_right)
    return all(verdicts)


def prepare_all(names: list[str], precisions: list[str], devices: list[str], root: Path) -> None:
    """On all cores, and before anything is timed."""
    with ProcessPoolExecutor(initializer=torch.set_num_threads, initargs=(1,)) as pool:
        exports = {pool.submit(export, name, root / name): root / name for name in names}
        jobs = []
        for done in as_completed(exports):
            done.result()
            choices = itertools.product(precisions, devices)
            jobs += [pool.submit(prepare, exports[done], *choice) for choice in choices]
        for job in jobs:
            job.result()


def run(names: list[str], precisions: list[str], devices: list[str], root: Path) -> bool:
    folders = [root / name for name in names if name != MATMUL]
    chains = precisions if MATMUL in names else []
    prepare_all(names, precisions, devices, root)
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    torch.set_grad_enabled(False)
    for device in devices:
        with hal.create_device(device) as gpu:
            print(f"{gpu.info.name}, {gpu.info.platform}; PyTorch {torch.__version__}")
    errors = ["Tensmith's error", "PyTorch's"]
    times = ["Host to host, ms", "CUDA graph", "On the device, ms", "CUDA graph"]
    models_are_right = print_table(
        ["Model", "Precision", "Device", *times, *errors],
        (row for folder in folders for row in model_rows(folder, precisions, devices)),
    )
    matmuls_are_right = print_table(
        [f"{MATMUL_SIZE}³ matmul", "Device", "Tensmith, TFLOP/s", "PyTorch", *errors],
        (row for each in chains for row in matmul_rows(root / MATMUL, each, devices)),
    )
    return models_are_right and matmuls_are_right


def main() -> None:
    parser, names = argparse.ArgumentParser(description=__doc__), [*gpu_workloads.WORKLOADS, MATMUL]
    for flag, choices in ("model", names), ("precision", PRECISIONS), ("device", DEVICES):
        flags = f"-{flag[0]}", f"--{flag}"
        parser.add_argument(*flags, action="append", choices=choices, help="may be repeated")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the models")
    options = parser.parse_args()
    usual = DEVICES if torch.version.cuda else ["vulkan"]
    chosen = options.model or names, options.precision or PRECISIONS, options.device or usual
    with tempfile.TemporaryDirectory() as temporary:
        is_right = run(*map(list, chosen), options.keep or Path(temporary))
    sys.exit(None if is_right else "Error: a result is wrong")


if __name__ == "__main__":
    main()
