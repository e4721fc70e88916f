"""What is checked of a program, both in the quick tests and in the long runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from conformance.bufferize import oracle
from conformance.bufferize.programs import generate
from tensmith.compiler import interpreter, mlir
from tensmith.compiler.bufferize import EliminateEmptyTensors, OneShotBufferize
from tensmith.compiler.bufferize.options import DYNAMIC_LAYOUT, IDENTITY_LAYOUT, INFER_LAYOUT
from tensmith.compiler.ir import Operation, Pass
from tensmith.compiler.ir.passes import run_passes
from tensmith.errors import Error

FIXED_HEURISTICS = ("bottom-up", "top-down", "bottom-up-from-terminators")
PERMISSIVE: dict[str, Any] = {
    "bufferize_function_boundaries": True,
    "allow_return_allocs_from_loops": True,
    "allow_unknown_ops": True,
}


def parse(text: str) -> Operation:
    return mlir.parse(text, allow_unregistered=True)


def transformed(module: Operation, *passes: Pass) -> Operation:
    module = module.clone()
    run_passes(module, passes)
    mlir.verify(module)
    return module


def generic(module: Operation) -> str:
    return mlir.to_text(module, generic=True)


def differences(cases: Sequence[str], heuristic: str) -> Iterator[str | None]:
    """For each case, how our decisions differ from the oracle's, or None."""
    options: dict[str, Any] = PERMISSIVE | {
        "test_analysis_only": True,
        "analysis_heuristic": heuristic,
    }
    for case, answer in zip(
        cases, oracle.run(cases, oracle.bufferize_flag(**options)), strict=True
    ):
        if answer is None:
            yield "the oracle refuses it"
            continue
        try:
            ours = oracle.decisions(generic(transformed(parse(case), OneShotBufferize(**options))))
        except Error as error:
            yield str(error)
            continue
        theirs = oracle.decisions(answer)
        yield None if ours == theirs else f"we decide {ours}, the oracle {theirs}"


def variants(seed: int) -> Iterator[list[Pass]]:
    """Each heuristic, three fuzzer seeds, no analysis, and the compiler's own choice."""
    layout = (INFER_LAYOUT, IDENTITY_LAYOUT, DYNAMIC_LAYOUT)[seed % 3]
    common: dict[str, Any] = PERMISSIVE | {
        "allow_unknown_ops": False,
        "function_boundary_type_conversion": layout,
    }
    for heuristic in FIXED_HEURISTICS:
        yield [OneShotBufferize(**common, analysis_heuristic=heuristic)]
    for n in range(3):
        fuzzer = OneShotBufferize(
            **common, analysis_heuristic="fuzzer", analysis_fuzzer_seed=3 * seed + n
        )
        yield [fuzzer]
    yield [OneShotBufferize(**common, copy_before_write=True)]
    yield [EliminateEmptyTensors(), OneShotBufferize(**common, trace_slices=True)]


def check_values(seed: int) -> None:
    """Raises unless each variant of a generated program computes what it did on tensors.

    A write to a read-only input fails the run, since that array is not writable.
    """
    program = generate(seed)
    module = parse(program.text)
    runs = [(True, 2), (False, seed % 3)]
    expected = [interpreter.run(module, "main", program.arguments(*run)) for run in runs]
    seen = set()
    for passes in variants(seed):
        bufferized = module.clone()
        run_passes(bufferized, passes)
        if (text := generic(bufferized)) in seen:
            continue
        seen.add(text)
        mlir.verify(bufferized)
        for run, results in zip(runs, expected, strict=True):
            actual = interpreter.run(bufferized, "main", program.arguments(*run))
            if not all(map(np.array_equal, actual, results)):
                raise AssertionError(f"program {seed} gives other values for {run} after {passes}")


def total_costs(cases: Sequence[str]) -> tuple[tuple[int, int], tuple[int, int], int]:
    """Our allocations and copies, the oracle's, and the number of cases that it takes."""
    answers = oracle.run(cases, oracle.bufferize_flag(**PERMISSIVE))
    taken = {case: answer for case, answer in zip(cases, answers, strict=True) if answer}
    step = OneShotBufferize(**PERMISSIVE)
    ours = "".join(generic(transformed(parse(case), step)) for case in taken)
    return oracle.costs(ours), oracle.costs("".join(taken.values())), len(taken)
