"""ONNX's node cases that use only numeric and bool tensors, compiled with their inputs left open.

`run` takes a fixed sample. `python -m conformance.onnx_nodes` takes all cases, and with `--docs`
rewrites the table of docs/operators.md.
"""

import multiprocessing
import re
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import click
import numpy as np
import onnx
from onnx import TensorProto, defs, numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import tensmith
from conformance import Suite, devices
from tensmith.compiler.frontends.onnx.registry import CLASSICAL, RULES

SAMPLE_EVERY = 8
DOCS = Path(__file__).parent.parent / "docs" / "operators.md"
_MARKER = "<!-- Generated from here on, by python -m conformance.onnx_nodes --docs -->\n"

_ORDINARY = {
    getattr(TensorProto, name)
    for name in TensorProto.DataType.keys()  # noqa: SIM118
    if re.fullmatch(r"BOOL|B?FLOAT16|FLOAT|DOUBLE|U?INT(8|16|32|64)", name)
}

# Why a case does not pass, by the pattern of its name. A listed case that passes is a failure.
REFUSED = {
    r"adagrad.*|adam.*|(nesterov_)?momentum.*": "optimiser steps are for training",
    r"tfidfvectorizer_.*": "counting n-grams is not supported",
    r"training_dropout(_default)?(_mask)?": "dropout in training mode is not supported",
    r"dequantizepacked_.*": "GGUF block formats are not supported",
    r"image_decoder_.*": "image decoding is not supported",
    r"affine_grid_3d_align_corners_expanded": "the branches of an If give different ranks",
}
DIFFERENT = {
    r"bernoulli.*": "the case expects the numbers of NumPy's generator",
    r"dft_inverse(_opset19)?": "the case expects its own rounding error, 2e-7, in place of 0",
    r"logsoftmax_small_log_probability_(?!float16).*_expanded(_ver18)?": (
        "the expanded graph computes log(1 + tiny), which rounds to 0; the op itself passes"
    ),
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the case counts what overhangs in ceil mode; PyTorch, ONNX Runtime and Tensmith do not"
    ),
}
# Devices round differently, so on a GPU these and the ones above may pass too.
DIFFERENT_ON_VULKAN = {
    r"geglu_tanh_expanded": "1 + tanh(x) cancels, and lavapipe has no fused multiply-add",
}


@cache
def cases() -> list[TestCase]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found = load_model_tests(kind="node")
    return [
        case
        for case in found
        if all(
            value.type.tensor_type.elem_type in _ORDINARY
            for value in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def check(case: TestCase, device: str = "cpu") -> None:
    with tensmith.load(tensmith.compile(case.model, targets=device), device=device) as model:
        for inputs, outputs in case.data_sets:
            results = model(*map(as_array, inputs))
            results = results if isinstance(results, tuple) else (results,)
            Runner.assert_similar_outputs([*map(as_array, outputs)], results, case.rtol, case.atol)


def as_array(value: object) -> np.ndarray:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def listed(case: TestCase, table: dict[str, str]) -> str | None:
    return next((why for p, why in table.items() if re.fullmatch(f"test_({p})", case.name)), None)


def _verdict(number: int, device: str) -> tuple[str, str]:
    """Whether the case passed, failed or is known to fail, and why."""
    case = cases()[number]
    refused = listed(case, REFUSED)
    different = listed(case, DIFFERENT | (DIFFERENT_ON_VULKAN if device == "vulkan" else {}))
    try:
        check(case, device)
    except Exception as error:
        if refused and isinstance(error, tensmith.CompileError | tensmith.RunError):
            return "known", f"refused: {refused}"
        if different and isinstance(error, AssertionError):
            return "known", f"differs: {different}"
        return "failed", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    is_listed = refused or (different and device == "cpu")
    return ("failed", "passes, but is listed") if is_listed else ("passed", "")


def _suite(name: str, numbers: Sequence[int], device: str) -> Suite:
    suite = Suite(name, skipped=len(cases()) - len(numbers), note=f"onnx {onnx.__version__}")
    # A GPU's driver does not survive a fork.
    context = multiprocessing.get_context(None if device == "cpu" else "spawn")
    with ProcessPoolExecutor(mp_context=context) as pool:
        for number, (verdict, why) in zip(
            numbers, pool.map(partial(_verdict, device=device), numbers, chunksize=8), strict=True
        ):
            if verdict == "passed":
                suite.passed += 1
            else:
                (suite.known if verdict == "known" else suite.failed)[cases()[number].name] = why
    return suite


def sample(every: int = SAMPLE_EVERY) -> list[int]:
    return [n for n, case in enumerate(cases()) if zlib.crc32(case.name.encode()) % every == 0]


def run(corpora: Path | None) -> Iterator[Suite]:
    for device in devices():
        yield _suite(f"ONNX nodes on {device} (sample)", sample(), device)


def _op_of(case: TestCase) -> str:
    """An expanded case counts for the op that it was expanded from."""
    original = _by_name().get(re.sub(r"_expanded(_ver\d+)?$", "", case.name), case)
    nodes = original.model.graph.node
    return next((n for n in nodes if n.op_type != "Constant"), nodes[0]).op_type


@cache
def _by_name() -> dict[str, TestCase]:
    return {case.name: case for case in cases()}


def _tables(suite: Suite) -> Iterator[str]:
    missed = suite.known | suite.failed
    total = Counter(map(_op_of, cases()))
    passed = Counter(_op_of(case) for case in cases() if case.name not in missed)
    yield "\n## Conformance\n"
    yield f"{suite.passed:,} of the {len(cases()):,} node cases of onnx {onnx.__version__} that use"
    yield "only numeric and bool tensors pass on the CPU, at their own tolerances. The others:\n"
    yield "| Cases | Ops | Why |\n|---:|---|---|"
    ops_by_reason = defaultdict(list)
    for name, why in missed.items():
        ops_by_reason[why].append(_op_of(_by_name()[name]))
    for why, ops in sorted(ops_by_reason.items()):
        yield f"| {len(ops)} | {', '.join(sorted(set(ops)))} | {why} |"

    yield "\n## Standard ops\n"
    yield "A *function* is expanded into the ops that the standard defines it by.\n"
    yield "| Op | Imported by | Cases that pass |\n|---|---|---:|"
    absent = []
    for schema in sorted((s for s in defs.get_all_schemas() if not s.domain), key=lambda s: s.name):
        op, expands = schema.name, schema.has_function or schema.has_context_dependent_function
        if ("", op) in RULES or (expands and (passed[op] or not total[op])):
            score = f"{passed[op]} of {total[op]}" if total[op] else ""
            yield f"| {op} | {'rule' if ('', op) in RULES else 'function'} | {score} |"
        else:
            absent.append(op)
    yield f"\nNot supported: {', '.join(absent)}."
    classical = {op for domain, op in RULES if domain == CLASSICAL}
    others = {op for domain, op in RULES if domain or not defs.has(op)} - classical
    for title, ops in (f"`{CLASSICAL}` ops", classical), ("ONNX Runtime's ops", others):
        yield f"\n## {title}\n"
        yield ", ".join(sorted(ops)) + "."


@click.command()
@click.argument("pattern", default="")
@click.option("--docs", is_flag=True, help="Write the results to docs/operators.md.")
@click.option("--device", type=click.Choice(["cpu", "cuda", "vulkan"]), default="cpu")
def main(pattern: str, docs: bool, device: str) -> None:
    """Run every case, or those whose names match a pattern."""
    if docs and (pattern or device != "cpu"):
        raise click.UsageError("--docs needs all cases, on the CPU")
    numbers = [n for n, case in enumerate(cases()) if re.search(pattern, case.name)]
    suite = _suite("ONNX nodes", numbers, device)
    for name, why in suite.failed.items():
        click.echo(f"FAILED  {name}: {why}")
    click.echo(f"{suite.passed} passed, {len(suite.failed)} failed, {len(suite.known)} known")
    if docs:
        prose = DOCS.read_text().partition(_MARKER)[0]
        DOCS.write_text(prose + _MARKER + "\n".join(_tables(suite)) + "\n")
    raise SystemExit(bool(suite.failed))


if __name__ == "__main__":
    main()
