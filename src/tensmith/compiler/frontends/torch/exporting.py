"""From a module to a trace of it, which every call at the sizes that it admits must follow."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch.export import ExportedProgram

from tensmith.compiler.frontends.torch import assumptions, attributes, second_call, snapshots
from tensmith.compiler.frontends.torch.assumptions import Assumption
from tensmith.compiler.frontends.torch.decompositions import decomposed
from tensmith.compiler.frontends.torch.examples import Examples, Sizes
from tensmith.compiler.frontends.torch.private_writes import out_of_place
from tensmith.compiler.frontends.torch.tracing import trace


@dataclass(frozen=True, eq=False)
class Trace:
    exported: ExportedProgram
    assumed: list[Assumption]
    call: second_call.Call | None = None

    @cached_property
    def lowered(self) -> ExportedProgram:
        """Functional, and of ops that have rules where PyTorch can make it so."""
        return decomposed(out_of_place(self.exported))

    def assumed_in_lowering(self) -> list[Assumption]:
        return [each for each in assumptions.guarded(self.lowered) if each not in self.assumed]


def export(module: torch.nn.Module, examples: Examples, sizes: Sizes, pins: Sizes) -> Trace:
    """The sizes that are not among the `pins` stay symbolic."""
    before: dict[str, object] = {}
    after: dict[str, object] = {}

    def note(values: dict[str, object], *_: object) -> None:
        values.update(snapshots.described(module))

    def once(strict: bool = False) -> tuple[ExportedProgram, list[Assumption]]:
        if strict:
            return trace(module, *examples.at(sizes, pins), strict=True), []
        with (
            module.register_forward_pre_hook(partial(note, before), prepend=True),
            module.register_forward_hook(partial(note, after)),
            assumptions.questions() as answers,
        ):
            return trace(module, *examples.at(sizes, pins)), answers

    with ExitStack() as stack:
        with attributes.watched(module) as changes:
            program, answers = once()
        if carried := attributes.carried(program, changes):
            stack.enter_context(attributes.as_buffers(carried))
            program, answers = once()
        call = second_call.Call(module, examples, sizes, pins, program, [*changes], carried)
        if snapshots.differing(before, after):
            second_call.refuse_differences(call, before, after)
        if not carried and _has_buffers_twice(program, module):
            program, answers = once(strict=True)
    return Trace(program, [*assumptions.guarded(program), *answers], call)


def _has_buffers_twice(program: ExportedProgram, module: torch.nn.Module) -> bool:
    """Non-strict tracing takes a buffer that a plain object also holds for a second tensor."""
    buffers = {id(buffer) for buffer in module.buffers()}
    names = program.graph_signature.lifted_tensor_constants
    return any(id(program.constants[name]) in buffers for name in names)
