"""The whole compilation, from a source model to a `Program`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tensmith.compiler.bufferize import EliminateEmptyTensors, OneShotBufferize
from tensmith.compiler.bufferize.inputs import ProtectInputs
from tensmith.compiler.codegen.cpu.packing import PackWeights
from tensmith.compiler.codegen.cpu.schedules import DecomposeUnscheduled
from tensmith.compiler.codegen.kernels import GenerateKernels
from tensmith.compiler.codegen.targets import parse_target
from tensmith.compiler.frontends import import_source
from tensmith.compiler.hal.bounds import GuardViews
from tensmith.compiler.hal.flatten import FlattenBuffers
from tensmith.compiler.hal.pipeline import HOST_PASSES
from tensmith.compiler.hal.serialize import serialize
from tensmith.compiler.ir import Operation, Pass
from tensmith.compiler.ir.passes import Observer, run_passes
from tensmith.compiler.optimize.canonicalize import Canonicalize
from tensmith.compiler.optimize.compression import CompressWeights
from tensmith.compiler.optimize.cse import CommonSubexpressions
from tensmith.compiler.optimize.decompose import DecomposeSoftmax
from tensmith.compiler.optimize.fold import FoldConstants
from tensmith.compiler.optimize.fusion import FormDispatches
from tensmith.compiler.optimize.layouts import ChooseLayouts
from tensmith.compiler.optimize.normalize import Normalize
from tensmith.compiler.optimize.raising import RaiseAttention
from tensmith.compiler.optimize.split_reductions import SplitReductions
from tensmith.compiler.optimize.tying import TieWeights
from tensmith.compiler.optimize.winograd import UseWinograd
from tensmith.errors import CompileError
from tensmith.formats.program import Program


def passes(targets: str | Sequence[str] = "cpu", weights: str | None = None) -> list[Pass]:
    ranked = _best_first(targets)
    return [
        Normalize(),
        Canonicalize(),
        FoldConstants(),
        Canonicalize(),
        CommonSubexpressions(),
        RaiseAttention(),  # while its softmax is still one op
        DecomposeSoftmax(),
        # From here on, the passes know the device.
        DecomposeUnscheduled(),
        Canonicalize(),
        CommonSubexpressions(),  # so that all layers share one attention mask
        SplitReductions(),
        TieWeights(),  # after the last folding, which would undo it
        CompressWeights(weights) if weights else UseWinograd(),  # which makes weights larger
        ChooseLayouts(),
        PackWeights(ranked[0]),  # after layouts, which fix the order of each sum
        GuardViews(),  # before fusion turns slices into unchecked indices
        FormDispatches(),
        # From tensors to buffers.
        ProtectInputs(),
        EliminateEmptyTensors(),
        OneShotBufferize(
            bufferize_function_boundaries=True,
            function_boundary_type_conversion="identity-layout-map",
            allow_return_allocs_from_loops=True,
            trace_slices=True,
        ),
        FlattenBuffers(),  # makes dispatches of the copies that are left
        GenerateKernels(ranked),  # once every stride is known
        *HOST_PASSES,
    ]


def compile_model(
    source: object,
    example_inputs: Sequence[object] | None = None,
    *,
    targets: str | Sequence[str] = "cpu",
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    weights: str | None = None,
    observers: Iterable[Observer] = (),
) -> Program:
    steps = passes(targets, weights)  # first, so that a wrong option is refused at once
    module = import_source(source, example_inputs, shapes)
    run_passes(module, steps, observers)
    return serialize(module)


def compile_module(
    module: Operation, *, targets: str | Sequence[str] = "cpu", observers: Iterable[Observer] = ()
) -> Program:
    """Uses up `module`."""
    run_passes(module, passes(targets), observers)
    return serialize(module)


def _best_first(targets: str | Sequence[str]) -> tuple[str, ...]:
    names = [targets] if isinstance(targets, str) else targets
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise CompileError(f"targets must be a name or a list of names, but is {targets!r}")
    parsed = [parse_target(name) for name in dict.fromkeys(names)]
    parsed.sort(key=lambda target: (target.vector_bytes, len(target.features)), reverse=True)
    return tuple(target.name for target in parsed)
