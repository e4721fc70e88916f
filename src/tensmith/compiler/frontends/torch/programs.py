"""From the traces of a model to an entry point."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind

from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes, noise, sizes
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.builder.graph import current
from tensmith.compiler.frontends.torch import trees
from tensmith.compiler.frontends.torch.buffers import Buffers
from tensmith.compiler.frontends.torch.cases import Case
from tensmith.compiler.frontends.torch.complex import constant
from tensmith.compiler.frontends.torch.examples import Sizes
from tensmith.compiler.frontends.torch.exporting import Trace
from tensmith.compiler.frontends.torch.guards import require_guards
from tensmith.compiler.frontends.torch.importer import Importer
from tensmith.compiler.frontends.torch.inputs import Symbols, declare
from tensmith.compiler.frontends.torch.likeness import stored
from tensmith.compiler.frontends.torch.promotion import cast, result_type
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError


def import_cases(
    cases: Sequence[Case], shapes: tb.ShapeOverrides | None, has_siblings: bool
) -> ModuleOp:
    entry = _Entry(cases, shapes, has_siblings)
    try:
        with entry.importer.refusals.raised_together():
            for trace in entry.traces:
                entry.importer.check_support(trace.lowered.graph_module)
                _check_mutation(trace.lowered)
            function = tb.entry_point("main", entry.inputs, entry.build)
    except CompileError:
        refused = [t for t in entry.traces if entry.importer.refused & {*t.lowered.graph.nodes}]
        if not refused or entry.traces[0] in refused:
            raise
        # The general guards refuse those small sizes, and the others still run.
        return import_cases([c for c in cases if c.trace not in refused], shapes, has_siblings)
    for position, attributes in enumerate(function.res_attrs):
        lacking = [
            ([*pins.items()], entry.lacking.get((trace, position), [])) for pins, _, trace in cases
        ]
        if any(axes for _, axes in lacking):
            attributes[tsm.SQUEEZED] = json.dumps(lacking)
    return noise.module_of(*entry.buffers.variables.values(), function)


class _Entry:
    """Picks the case that the sizes of a call meet, and runs its trace."""

    def __init__(
        self, cases: Sequence[Case], shapes: tb.ShapeOverrides | None, has_siblings: bool
    ) -> None:
        self.cases = cases
        self.traces = list(dict.fromkeys(case.trace for case in reversed(cases)))
        """The general one first."""
        self.importer = Importer()
        self.buffers = Buffers([trace.lowered for trace in self.traces], has_siblings)
        own = declared_inputs(self.traces[0].exported)
        self.inputs = tb.with_shapes(own, shapes)
        for old, new in zip(own, self.inputs, strict=True):
            _refuse_loosening(old, new)
        self.lacking: dict[tuple[Trace, int], list[int]] = {}
        """The axes of an output that a trace does not have. It is given them with a size of 1."""
        self._names: list[str] = []
        self._stored: dict[tuple[object, str], Any] = {}

    def build(self, *arguments: tb.Tensor) -> list[tuple[str, tb.Tensor]]:
        self._stored = {}
        general, *special = self.traces
        named = {
            dim: size
            for spec, x in zip(self.inputs, arguments, strict=True)
            for dim, size in zip(spec.dims or (), x.shape, strict=True)
        }
        if special:
            applies = self._check(_by_path(general, arguments), named)
            results = self._branch(arguments, applies, named)
        else:
            inputs = self._bind(general, arguments)
            self._check(inputs, named)
            results = self._run(general, inputs)
        self.buffers.write(results[len(self._names) :])
        return [*zip(self._names, results, strict=False)]

    def _check(self, inputs: dict[trees.Path, Any], named: dict[Any, Index]) -> dict[Trace, Index]:
        """Requires the guards of the case that applies. Gives the condition for each trace."""
        applies: dict[Trace, Index] = dict.fromkeys(self.traces, 0)
        none_yet: Index = 1
        with tb.layer("inputs"):
            for pins, guards, trace in self.cases:
                meets = expr.product(sizes.is_equal(named[name], n) for name, n in pins.items())
                chosen = sizes.is_less(0, none_yet * meets)
                require_guards(guards, inputs, chosen)
                applies[trace] += chosen
                none_yet -= chosen
        return applies

    def _branch(
        self, arguments: Sequence[tb.Tensor], applies: dict[Trace, Index], named: dict[Any, Index]
    ) -> list[tb.Tensor]:
        for trace in self.traces:  # State is updated in place only if it is loaded out here.
            for spec in trace.lowered.graph_signature.input_specs:
                self._read(trace.lowered, spec)
        general: list[tb.Tensor] = []

        def run(trace: Trace) -> list[tb.Tensor]:
            results = self._run(trace, self._bind(trace, arguments))
            if trace is self.traces[0]:
                general[:] = results
                return results
            pins = min((case.pins for case in self.cases if case.trace is trace), key=len)
            for n, (y, like) in enumerate(zip(results, general, strict=True)):
                results[n], self.lacking[trace, n] = _shaped_like(y, like, pins, named)
            return results

        def chain(first: Trace, *rest: Trace) -> list[tb.Tensor]:
            if not rest:
                return run(first)
            return tb.cond(applies[first], lambda: run(first), lambda: chain(*rest))

        return chain(*self.traces)

    def _bind(self, trace: Trace, arguments: Sequence[tb.Tensor]) -> dict[trees.Path, Any]:
        symbols, traced = Symbols(), _variable_inputs(trace.exported)
        bound = symbols.bind([*zip(traced, traced.values(), arguments, strict=True)])
        if len(self.cases) == 1:  # Otherwise they are those of one case, whose guards imply them.
            with tb.layer("inputs"):
                symbols.require_ranges(trace.exported.range_constraints)
        return _by_path(trace, bound)

    def _run(self, trace: Trace, inputs: dict[trees.Path, Any]) -> list[tb.Tensor]:
        """The outputs, and then the value of each buffer that any trace changes."""
        program, given = trace.lowered, iter(inputs.values())
        values = [
            next(given) if spec.kind == InputKind.USER_INPUT else self._read(program, spec)
            for spec in program.graph_signature.input_specs
        ]
        results = self.importer.run(program.graph_module, *values)
        specs = zip(program.graph_signature.output_specs, results, strict=True)
        written = {spec.target: y for spec, y in specs if spec.kind == OutputKind.BUFFER_MUTATION}
        outputs = _outputs(program, results)
        self._names = [name for name, _ in outputs]
        state = (written.get(n, self._stored[InputKind.BUFFER, n]) for n in self.buffers.changed)
        return [*(y for _, y in outputs), *state]

    def _read(self, program: ExportedProgram, spec: InputSpec) -> Any:
        """Traces share weights and buffers. A constant's name means nothing in another."""
        if spec.target is None or spec.kind == InputKind.CONSTANT_TENSOR:
            return _weight(program, spec)
        if (key := (spec.kind, spec.target)) not in self._stored:
            value, is_buffer = _weight(program, spec), spec.kind == InputKind.BUFFER
            self._stored[key] = self.buffers.read(spec.target, value) if is_buffer else value
        return self._stored[key]


def _is_variable(traced: object) -> bool:
    """An argument that was no tensor or size is compiled in."""
    return isinstance(traced, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool)


def declared_inputs(program: ExportedProgram) -> list[tb.Input]:
    return [declare(name, x) for name, x in _variable_inputs(program).items()]


def _variable_inputs(program: ExportedProgram) -> dict[str, Any]:
    inputs = trees.traced_inputs(program)
    return {trees.name_of(path): x for path, x in inputs if _is_variable(x)}


def _by_path(trace: Trace, variables: Sequence[Any]) -> dict[trees.Path, Any]:
    given, inputs = iter(variables), trees.traced_inputs(trace.exported)
    return {path: next(given) if _is_variable(x) else x for path, x in inputs}


def _shaped_like(
    y: tb.Tensor, general: tb.Tensor, pins: Sizes, named: dict[Any, Index]
) -> tuple[tb.Tensor, list[int]]:
    """Gives a result the general one's rank, and its sizes where they are equal, which keeps names.

    Also returns the axes that it lacked.
    """
    values: dict[str, Index] = {
        v.name: n for s, n in pins.items() for v in expr.variables(named[s])
    }
    pinned = [expr.substitute(size, values) for size in general.shape]
    axes = sorted(range(general.rank), key=lambda n: (pinned[n] != 1, general.shape[n] == 1))
    lacking = sorted(axes[: general.rank - y.rank])
    y = tb.expand_dims(y, *lacking)
    triples = zip(y.shape, pinned, general.shape, strict=True)
    shape = [
        size if own == there and current().in_scope(size) else own for own, there, size in triples
    ]
    return tb.regroup(y.astype(general.dtype), shape), lacking


def _refuse_loosening(old: tb.Input, new: tb.Input) -> None:
    for axis, (a, b) in enumerate(zip(old.dims or (), new.dims or (), strict=True)):
        if isinstance(a, int) and a != b:
            raise CompileError(
                f"input {old.name!r} was exported with size {a} on axis {axis}, so shapes cannot "
                f"make that {b!r}; export it again with dynamic_shapes"
            )


def _weight(program: ExportedProgram, spec: InputSpec) -> tb.Tensor | Complex | None:
    if spec.kind == InputKind.TOKEN or spec.target is None:
        return None
    value = stored(program, spec.target)
    try:
        if not isinstance(value, torch.Tensor):
            raise CompileError(f"a {type(value).__name__} is not supported")
        return constant(value)
    except CompileError as error:
        raise CompileError(f"weight {spec.target!r}: {error}") from None


def _check_mutation(program: ExportedProgram) -> None:
    """A write to an input goes to a copy, as for a first layer that works in place."""
    signature, results = program.graph_signature, program.graph.output_node().args[0]
    for spec, result in zip(signature.output_specs, results, strict=True):
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            is_cache = _sources(result) & {*signature.user_inputs} - {spec.target}
            if is_cache and result.name not in signature.user_outputs:
                raise CompileError(
                    f"the model stores other inputs in its input {spec.target!r}, but the caller's "
                    "array cannot change; return the new value, make it a buffer, or use a clone"
                )
        elif spec.kind not in (
            OutputKind.USER_OUTPUT,
            OutputKind.TOKEN,
            OutputKind.BUFFER_MUTATION,
        ):
            raise CompileError(
                f"the model changes {spec.target!r} as it runs, but only buffers can be state; "
                "register it with register_buffer"
            )


def _sources(node: fx.Node) -> set[str]:
    """The names of the nodes that this one is computed from."""
    found = {node}
    for each in reversed(node.graph.nodes):
        if each in found:
            found.update(each.all_input_nodes)
    return {each.name for each in found}


def _outputs(program: ExportedProgram, results: list[Any]) -> list[tuple[str, tb.Tensor]]:
    """A number becomes a 0-d tensor. None and text are left out."""
    specs = zip(program.graph_signature.output_specs, results, strict=True)
    returned = [result for spec, result in specs if spec.kind == OutputKind.USER_OUTPUT]
    named = zip(trees.output_names(program.call_spec.out_spec), returned, strict=True)
    outputs = [(name, as_output(x)) for name, x in named if not isinstance(x, str | None)]
    if not outputs and not program.graph_signature.buffers_to_mutate:
        raise CompileError("the model has no outputs")
    return outputs


def as_output(result: Any) -> tb.Tensor:
    if isinstance(result, tb.Tensor):
        return result
    if isinstance(result, Complex):
        raise CompileError("a complex output is not supported; return torch.view_as_real of it")
    return cast(result, dtypes.float64 if isinstance(result, float) else result_type(result))
