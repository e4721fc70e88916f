"""The PyTorch frontend."""

from itertools import product
from pathlib import Path

import torch
from torch.export import ExportedProgram

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.torch import archives, cases, rules, second_call
from tensmith.compiler.frontends.torch.programs import import_cases
from tensmith.errors import CompileError

__all__ = ["import_model", "rules"]


def import_model(
    source: Path | torch.nn.Module | ExportedProgram,
    example_inputs: object = None,
    shapes: tb.ShapeOverrides | None = None,
    siblings: list[second_call.Call] | None = None,
) -> ModuleOp:
    has_siblings = siblings is not None
    if isinstance(source, torch.nn.Module):
        found = cases.of_module(source, example_inputs, shapes)
        if siblings is not None:
            calls = [trace.call for trace in dict.fromkeys(c.trace for c in found) if trace.call]
            for writer, reader in [*product(siblings, calls), *product(calls, siblings)]:
                second_call.refuse_influence(writer, reader)
            siblings += calls
        return import_cases(found, shapes, has_siblings)
    if example_inputs is not None:
        raise CompileError("this program declares its own inputs; pin them with shapes= instead")
    program = archives.load(source) if isinstance(source, Path) else source
    return import_cases(cases.of_program(program), shapes, has_siblings)
