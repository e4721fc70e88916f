"""The whole compilation, from a source model to a `Program`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tensmith.compiler import progress
from tensmith.compiler.bufferize import EliminateEmptyTensors, OneShotBufferize
from tensmith.compiler.bufferize.inputs import ProtectInputs
from tensmith.compiler.codegen.kernels import getting_ready
from tensmith.compiler.families import families_for
from tensmith.compiler.families.family import Family
from tensmith.compiler.families.passes import DecomposeUnscheduled, GenerateKernels
from tensmith.compiler.frontends.builder.parallel.offers import offering
from tensmith.compiler.frontends.pinning import with_values
from tensmith.compiler.frontends.source_files import files_of
from tensmith.compiler.fusion.grouping import FormDispatches
from tensmith.compiler.host.batches import FormBatches, PlanMemory
from tensmith.compiler.host.bounds import GuardViews
from tensmith.compiler.host.flatten import FlattenBuffers
from tensmith.compiler.host.lower import LowerToHal
from tensmith.compiler.host.memoize import InlineLookups, OutlineMemoizeRegions
from tensmith.compiler.host.resource_caches import MaterializeResourceCaches
from tensmith.compiler.host.serialize import serialize
from tensmith.compiler.host.sinking import SinkIntoMemoizeRegions
from tensmith.compiler.host.unrolling import UnrollLoops
from tensmith.compiler.ir import Operation, Pass
from tensmith.compiler.ir.passes import Observer, collector_paused, run_passes
from tensmith.compiler.layout.orders import ChooseLayouts
from tensmith.compiler.precision.compression import CompressWeights, Fitted, store_fitted
from tensmith.compiler.rewriting.alternatives import ChooseAlternatives
from tensmith.compiler.rewriting.cse import CommonSubexpressions
from tensmith.compiler.rewriting.decompose import DecomposeSoftmax
from tensmith.compiler.rewriting.normalize import Normalize
from tensmith.compiler.simplify.canonicalize import Canonicalize
from tensmith.compiler.simplify.fold import FoldConstants
from tensmith.compiler.simplify.raising import RaiseAttention
from tensmith.compiler.simplify.tying import TieWeights
from tensmith.compiler.state.attending import AttendInPlace
from tensmith.compiler.state.identity import identify
from tensmith.compiler.state.importing import import_with_state
from tensmith.compiler.state.in_place import UpdateStateInPlace
from tensmith.compiler.state.options import NO_STATE, StateOptions
from tensmith.formats.blobs import Blobs
from tensmith.formats.program import Program


def simplification() -> list[Pass]:
    """The passes that know no device."""
    return [
        Normalize(),
        Canonicalize(),
        FoldConstants(),
        Canonicalize(),
        CommonSubexpressions(),
        RaiseAttention(),  # while its softmax is still one op
        AttendInPlace(),
        DecomposeSoftmax(),
    ]


def lowering(family: Family) -> list[Pass]:
    """The passes that then take a copy of the module to the code for one family of devices."""
    return [
        ChooseAlternatives(family.has_many_threads),
        *family.quantizing(),
        DecomposeUnscheduled(family.targets),
        Canonicalize(),
        CommonSubexpressions(),  # so that all layers share one attention mask
        *family.splitting(),
        TieWeights(),  # after the last folding, which would undo it
        CompressWeights(family.weight_format),
        *family.before_layouts(),
        ChooseLayouts(family.gathered_channels),
        *family.after_layouts(),  # which fix the order of each sum
        GuardViews(),  # before fusion turns slices into unchecked indices
        FormDispatches(family.few_rows),
        # From tensors to buffers.
        ProtectInputs(),
        UpdateStateInPlace(),
        EliminateEmptyTensors(),
        OneShotBufferize(
            bufferize_function_boundaries=True,
            function_boundary_type_conversion="identity-layout-map",
            allow_return_allocs_from_loops=True,
            trace_slices=True,
        ),
        FlattenBuffers(),  # makes dispatches of the copies that are left
        *family.before_kernels(),
        GenerateKernels(family.targets, family.precision),  # once every stride is known
        # From launches to the host program.
        UnrollLoops(),  # so that the launches of all steps can join one batch
        FormBatches(),
        PlanMemory(),  # an arena for each batch
        LowerToHal(),
        CommonSubexpressions(),  # equal sizes become one value, so that a region has few keys
        SinkIntoMemoizeRegions(),
        MaterializeResourceCaches(),  # so that executables are prepared before anything records
        OutlineMemoizeRegions(cache_dynamic=256),
        InlineLookups(),
        CommonSubexpressions(),  # drops the constants that only the regions used
    ]


def passes(
    targets: str | Sequence[str] = "cpu", precision: str = "f32", weights: str | None = None
) -> list[Pass]:
    """Every pass, in the order in which they run. For one family, all run on one module."""
    forks = map(lowering, families_for(targets, precision, weights))
    return [*simplification(), *(step for fork in forks for step in fork)]


@progress.shown()
@collector_paused()
def compile_model(
    source: object,
    example_inputs: object = None,
    *,
    targets: str | Sequence[str] = "cpu",
    shapes: Mapping[str, object] | None = None,
    values: Mapping[str, object] | None = None,
    precision: str = "f32",
    weights: str | None = None,
    state: StateOptions = NO_STATE,
    observers: Iterable[Observer] = (),
    fitted: Fitted | None = None,
) -> Program:
    """`fitted` holds weights that are rounded already."""
    passes(targets, precision, weights)  # so that a wrong option is refused at once
    with offering(any(family.has_many_threads for family in families_for(targets))):
        module = import_with_state(source, example_inputs, with_values(shapes, values), state)
    simplify(module, observers := list(observers))
    if fitted:
        store_fitted(module, fitted)
    program = lower(module, targets, precision, weights, observers)
    return Program(program.manifest, program.blobs, files_of(source))


def compile_module(
    module: Operation,
    *,
    targets: str | Sequence[str] = "cpu",
    precision: str = "f32",
    weights: str | None = None,
    observers: Iterable[Observer] = (),
) -> Program:
    """Uses up `module`."""
    observers = list(observers)
    simplify(module, observers)
    return lower(module, targets, precision, weights, observers)


def simplify(module: Operation, observers: Sequence[Observer] = ()) -> None:
    identify(module)
    run_passes(module, simplification(), observers)


def lower(
    module: Operation,
    targets: str | Sequence[str] = "cpu",
    precision: str = "f32",
    weights: str | None = None,
    observers: Sequence[Observer] = (),
) -> Program:
    """Uses up a simplified module."""
    return lower_for(module, families_for(targets, precision, weights), observers)


@collector_paused()
def lower_for(
    module: Operation, chosen: Sequence[Family], observers: Sequence[Observer] = ()
) -> Program:
    programs = []
    for family in chosen:
        copy = module if family is chosen[-1] else module.clone()
        with getting_ready(copy, family.backend()):
            run_passes(copy, lowering(family), observers)
        progress.report("serialize")
        programs.append(serialize(copy, family.name))
        copy.dispose()
    families = tuple(family for program in programs for family in program.manifest.families)
    blobs = Blobs(item for program in programs for item in program.blobs.items())
    return Program(replace(programs[0].manifest, families=families), blobs)
