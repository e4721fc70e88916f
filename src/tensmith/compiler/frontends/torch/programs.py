"""From an `ExportedProgram` to an entry point."""

from __future__ import annotations

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, InputSpec, OutputKind

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes, noise
from tensmith.compiler.frontends.refusals import plain_errors
from tensmith.compiler.frontends.torch import importer, trees
from tensmith.compiler.frontends.torch.buffers import Buffers, refuse_shared_writes
from tensmith.compiler.frontends.torch.complex import Complex, constant
from tensmith.compiler.frontends.torch.decompositions import decomposed
from tensmith.compiler.frontends.torch.guards import require_guards
from tensmith.compiler.frontends.torch.inputs import Symbols, declare
from tensmith.compiler.frontends.torch.promotion import cast, result_type
from tensmith.errors import CompileError


def import_program(
    exported: ExportedProgram, shapes: tb.ShapeOverrides | None, has_siblings: bool
) -> ModuleOp:
    try:
        program = decomposed(exported)
    except CompileError:
        refuse_shared_writes(exported)  # for which PyTorch's own message names no cause
        raise
    _refuse_mutation(program)
    importer.check_support(program.graph_module)
    inputs, buffers = _Inputs(exported, shapes), Buffers(program, has_siblings)

    def main(*arguments: tb.Tensor) -> list[tuple[str, tb.Tensor]]:
        given = iter(inputs.bind(arguments))
        values = [
            next(given)
            if spec.kind == InputKind.USER_INPUT
            else buffers.read(spec, _stored(program, spec))
            for spec in program.graph_signature.input_specs
        ]
        results = importer.run(program.graph_module, *values)
        buffers.write(results)
        return _outputs(program, results)

    with plain_errors():
        function = tb.entry_point("main", inputs.declared, main)
    return noise.module_of(function, *buffers.variables.values())


class _Inputs:
    """What the caller passes. An argument that was no tensor or size is compiled in."""

    def __init__(self, program: ExportedProgram, shapes: tb.ShapeOverrides | None) -> None:
        self.program = program
        signature = program.module_call_graph[0].signature
        assert signature is not None
        self.paths = trees.input_paths(signature.in_spec, signature.forward_arg_names)
        self.names = trees.input_names(signature.in_spec, signature.forward_arg_names)
        nodes = program.graph.find_nodes(op="placeholder")
        specs = zip(program.graph_signature.input_specs, nodes, strict=True)
        users = [(spec.arg, node) for spec, node in specs if spec.kind == InputKind.USER_INPUT]
        self.constants: dict[str, Any] = {}
        self.traced: dict[str, Any] = {}
        for name, (argument, node) in zip(self.names, users, strict=True):
            if isinstance(argument, ConstantArgument):
                self.constants[name] = argument.value
            else:
                self.traced[name] = node.meta["val"]
        own = [declare(name, traced) for name, traced in self.traced.items()]
        self.declared = tb.with_shapes(own, shapes)
        for old, new in zip(own, self.declared, strict=True):
            _refuse_loosening(old, new)

    def bind(self, arguments: tuple[tb.Tensor, ...]) -> list[Any]:
        symbols = Symbols()
        bound = symbols.bind([*zip(self.traced, self.traced.values(), arguments, strict=True)])
        named = self.constants | dict(zip(self.traced, bound, strict=True))
        values = [named[name] for name in self.names]
        by_path = dict(zip(self.paths, values, strict=True))
        with tb.layer("inputs"):
            symbols.require_ranges(self.program.range_constraints)
            require_guards(self.program._guards_code, by_path)
        return values


def _refuse_loosening(old: tb.Input, new: tb.Input) -> None:
    for axis, (a, b) in enumerate(zip(old.dims or (), new.dims or (), strict=True)):
        if isinstance(a, int) and a != b:
            raise CompileError(
                f"input {old.name!r} was exported with size {a} on axis {axis}, so shapes cannot "
                f"make that {b!r}; export it again with dynamic_shapes"
            )


def _stored(program: ExportedProgram, spec: InputSpec) -> tb.Tensor | Complex | None:
    if spec.kind == InputKind.TOKEN or spec.target is None:
        return None
    value = program.state_dict.get(spec.target, program.constants.get(spec.target))
    try:
        if not isinstance(value, torch.Tensor):
            raise CompileError(f"a {type(value).__name__} is not supported")
        return constant(value)
    except CompileError as error:
        raise CompileError(f"weight {spec.target!r}: {error}") from None


def _refuse_mutation(program: ExportedProgram) -> None:
    for spec in program.graph_signature.output_specs:
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            raise CompileError(
                f"the model writes to its input {spec.target!r}, but inputs are read-only; "
                "let it work on a clone"
            )
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN, OutputKind.BUFFER_MUTATION):
            raise CompileError(
                f"the model changes {spec.target!r} as it runs, but only buffers can be state; "
                "register it with register_buffer"
            )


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
