"""CUDA's kernels through NVIDIA's assembler, which needs no GPU.

The assembler is that of CUDA 12.1, so drivers as old as that can read what passes.
"""

import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

import tensmith
from conformance import Absent, Suite
from tensmith.formats.ptx import Kernel, PtxExecutable, read_header

SAMPLE_EVERY = 16


def find_assembler() -> Path:
    try:
        package = metadata.distribution("nvidia-cuda-nvcc-cu12")
    except metadata.PackageNotFoundError:
        raise Absent("the package nvidia-cuda-nvcc-cu12") from None
    return Path(str(package.locate_file("nvidia/cuda_nvcc/bin/ptxas")))


def variants(program: tensmith.Program) -> dict[str, tuple[Kernel, ...]]:
    """The kernels of each variant, by its name."""
    [family] = (family for family in program.manifest.families if family.name == "cuda")
    return {
        variant.target: PtxExecutable.from_bytes(bytes(program.blobs[variant.blob])).kernels
        for variant in family.executables.get("kernels", ())
    }


def assemble(kernel: Kernel) -> str:
    """The assembler's report of registers and spills. A warning counts as an error."""
    header = read_header(kernel)
    architecture = f"sm_{header.architecture}{'a' * header.is_exact}"
    command = [find_assembler(), "-v", "-Werror", "-arch", architecture, "-o", os.devnull, "-"]
    done = subprocess.run(command, input=kernel.code, capture_output=True, text=True, check=False)
    if done.returncode:
        raise AssertionError(f"{kernel.name} for {architecture}: {done.stderr}")
    return done.stderr


def _problem(number: int) -> str | None:
    from conformance.onnx_nodes import cases

    try:
        program = tensmith.compile(cases()[number].model, targets="cuda")
        for kernels in variants(program).values():
            for kernel in kernels:
                assemble(kernel)
    except Exception as error:  # a crash is a finding too
        return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return None


def run(corpora: Path | None, every: int = SAMPLE_EVERY) -> Iterator[Suite]:
    from conformance.onnx_nodes import REFUSED, cases, listed, sample

    find_assembler()
    numbers = [n for n in sample(every) if not listed(cases()[n], REFUSED)]
    suite = Suite("ONNX nodes through ptxas (sample)", skipped=len(cases()) - len(numbers))
    with ProcessPoolExecutor() as pool:
        for number, problem in zip(numbers, pool.map(_problem, numbers, chunksize=8), strict=True):
            if problem:
                suite.failed[cases()[number].name] = problem
            suite.passed += not problem
    yield suite
