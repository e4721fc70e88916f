"""Runs the `check.*` assertions of an MLIR file on a device.

Each test function is compiled to return what it asserts about, and NumPy does the comparing, so
that compiled code is not its own judge. Only assertions in loops and branches stay in the program.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensmith
from tensmith.compiler import mlir, pipeline
from tensmith.compiler.dialects import arith, check, func, util
from tensmith.compiler.dialects.builtin import ModuleOp, symbol_table
from tensmith.compiler.dialects.idioms import runs_on_host
from tensmith.compiler.dialects.stablehlo.base import HloOp
from tensmith.compiler.dialects.stablehlo.elementwise import ConstantOp
from tensmith.compiler.frontends import stablehlo
from tensmith.compiler.frontends.mlir import entry_points, import_module
from tensmith.compiler.frontends.stablehlo.values import is_complex
from tensmith.compiler.host.serialize import serialize
from tensmith.compiler.ir import Builder, FloatType, Operation, ShapedType, Value
from tensmith.compiler.ir.passes import run_passes
from tensmith.compiler.rewriting.inline import Inline
from tensmith.compiler.simplify.fold import FoldConstants
from tensmith.errors import CompileError, InputError, RunError

Array = NDArray[Any]


@dataclass
class Outcome:
    """How one test function fared."""

    name: str
    assertions: int = 0
    dispatches: int = 0
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Expectation:
    op: check.ExpectOp
    results: slice
    """Which of the function's results were its operands."""
    is_complex: bool


def run_file(path: Path, device: str = "cpu") -> Iterator[Outcome]:
    """Runs each public function that takes no arguments. `// -----` separates modules.

    `device` is a particular one, and not "auto".
    """
    cases, found = list(mlir.split_cases(mlir.read_text(path))), False
    for line, text in cases:
        try:
            module = mlir.parse(text, str(path), first_line=line)
            if module.find(HloOp):
                stablehlo.resolve_calls(module)
        except CompileError as error:
            if len(cases) == 1:
                raise
            found = True
            yield Outcome(f"the case at line {line}", failures=[str(error)])
            continue
        for function in entry_points(module):
            if not function.function_type.inputs:
                found = True
                yield _run_test(module, function.sym_name, device)
    if not found:
        raise CompileError(f"{path} has no public function without arguments")


def _run_test(module: ModuleOp, name: str, device: str) -> Outcome:
    outcome = Outcome(name)
    try:
        module, function = _isolated(module, name)
        outcome.assertions = len(module.find(check.ExpectOp))
        expectations = _return_operands(function)
        results, outcome.dispatches = _run(module, name, device)
    except (CompileError, InputError, RunError) as error:
        outcome.failures.append(str(error))
        return outcome
    if not outcome.dispatches and any(result.ndim and result.size for result in results):
        outcome.failures.append("no kernel ran, so the results show nothing about the device")
    for expectation in expectations:
        arrays = results[expectation.results]
        if expectation.is_complex:
            arrays = [np.stack(parts, -1) for parts in zip(arrays[::2], arrays[1::2], strict=True)]
        if fault := _fault(expectation.op, *arrays):
            outcome.failures.append(f"{expectation.op.location}: {expectation.op.name}: {fault}")
    return outcome


def _isolated(module: ModuleOp, name: str) -> tuple[ModuleOp, func.FunctionLike]:
    """A copy in which only this function is public, and its calls are inlined."""
    alone = ModuleOp()
    symbols, wanted = symbol_table(module), {name}
    pending = [symbols[name], *(op for op in module.body if isinstance(op, util.InitializerOp))]
    while pending:
        called = {callee.callee.name for callee in pending.pop().find(func.CallLike)} - wanted
        wanted |= called
        pending += [symbols[symbol] for symbol in called]
    for op in module.body:
        if not isinstance(op, func.FunctionLike) or op.sym_name in wanted:
            copy = alone.body.insert(op.clone())
            if isinstance(copy, func.FunctionLike) and copy.sym_name != name:
                copy.sym_visibility = "private"
    Inline().run(alone)
    return alone, entry_points(alone)[0]


def _return_operands(function: func.FunctionLike) -> list[_Expectation]:
    """Takes out the assertions that always run once, and returns their operands instead."""
    end = function.body.terminator
    is_called = function.parent_op is not None and function.parent_op.find(func.CallLike)
    if not isinstance(end, func.ReturnLike) or is_called:
        return []
    expectations = []
    compared: list[Value] = []
    for op in [op for op in function.body if isinstance(op, check.ExpectOp)]:
        first = _count_parts(compared)
        results = slice(first, first + _count_parts(op.operands))
        expectations.append(_Expectation(op, results, is_complex(op.actual.type)))
        compared += op.operands
        op.erase()
    end.set_operands([*compared, *end.operands])
    function.attributes.pop("res_attrs", None)
    function.update_type()
    return expectations


def _count_parts(values: Sequence[Value]) -> int:
    """A complex result comes back as two real ones."""
    return sum(1 + is_complex(value.type) for value in values)


def _hide_constants(module: Operation) -> None:
    """Integer scalars stay visible, since they are mostly sizes and indices."""
    for op in filter(runs_on_host, [*module.find(arith.ConstantOp), *module.find(ConstantOp)]):
        is_shaped = isinstance(op.result.type, ShapedType)
        uses = [
            use
            for use in op.result.uses
            if is_shaped or (isinstance(use.op, arith.ElementwiseOp) and runs_on_host(use.op))
        ]
        if uses and (is_shaped or isinstance(op.result.type, FloatType)):
            hidden = Builder.after(op).emit(util.OptimizationBarrierOp([op.result]))
            for use in uses:
                use.set(hidden)


def _run(module: ModuleOp, name: str, device: str) -> tuple[list[Array], int]:
    """The function's results, and how many dispatches made them."""
    _hide_constants(module)
    family = device.partition(":")[0]
    passes = pipeline.passes(family)
    run_passes(import_module(module), [p for p in passes if not isinstance(p, FoldConstants)])
    with tensmith.load(serialize(module, family), device) as model:
        function = model.functions[name]
        before = function.machine.resources.device.counters.dispatches_run
        returned = function()
        dispatches = function.machine.resources.device.counters.dispatches_run - before
    results = [returned] if len(function.outputs) == 1 else returned or ()
    return [np.asarray(result) for result in results], dispatches


def _fault(op: check.ExpectOp, actual: Array, expected: Array | None = None) -> str | None:
    if "value" in op.properties:
        expected = op.attributes["value"].array
        if np.iscomplexobj(expected):
            expected = np.stack([expected.real, expected.imag], -1)
    if expected is None:
        expected = np.broadcast_to(not isinstance(op, check.ExpectFalseOp), actual.shape)
        actual = actual.astype(np.bool_)
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, expected {expected.shape}"
    if actual.dtype.kind in "biu":
        wrong = actual != expected
    elif isinstance(op, check.ExpectWithinUlpsOp):
        distance = _ulps_between(actual, expected)
        wrong = (distance < op.min_ulp_difference) | (distance > op.max_ulp_difference)
    else:
        atol, rtol = (op.absolute, op.rtol.value) if isinstance(op, check.ExpectCloseOp) else (0, 0)
        wrong = ~np.isclose(
            actual.astype(float), expected.astype(float), rtol, atol, equal_nan=True
        )
    if not wrong.any():
        return None
    first = tuple(map(int, np.unravel_index(wrong.argmax(), actual.shape)))
    return (
        f"{wrong.sum():,} of {actual.size:,} values differ; "
        f"at {list(first)} it is {actual[first]!s}, expected {expected[first]!s}"
    )


def _ulps_between(a: Array, b: Array) -> Array:
    """An infinity is near nothing but itself, and so is NaN."""
    m, n = (np.asarray(abs(x)).view(f"u{x.itemsize}").astype(np.uint64) for x in (a, b))
    with np.errstate(all="ignore"):
        steps = np.where((a < 0) == (b < 0), np.maximum(m, n) - np.minimum(m, n), m + n)
        same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isfinite(a) & np.isfinite(b), steps, 2**64 - 1))
