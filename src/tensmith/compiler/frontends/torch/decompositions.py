"""Lets PyTorch spell out the ops that have no rule, and take the mutation out of a program."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.export import ExportedProgram

from tensmith.compiler.frontends.torch.exporting import explained, whole_recurrent_layers
from tensmith.compiler.frontends.torch.importer import calls
from tensmith.compiler.frontends.torch.registry import rule_for, rule_of


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """Tracing again takes as long as the export did, so it is done only where needed."""
    if all(rule_of(node) for node in calls(program.graph_module)):
        return program
    with (
        explained("PyTorch cannot decompose the program"),
        whole_recurrent_layers(),
        warnings.catch_warnings(action="ignore", category=FutureWarning),
    ):
        result = program.run_decompositions(decompositions())
    # Decompositions may assume more of the sizes, and what a file said of them would be lost.
    result._guards_code = list(dict.fromkeys(program._guards_code + result._guards_code))
    return result


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Beyond those that lead to core ATen, PyTorch has some for rarer ops, which may use prims."""
    rare = {
        op: function
        for op, function in decomposition_table.items()
        if isinstance(op, OpOverload)
        and not op._schema.is_mutable
        and torch.Tag.nondeterministic_seeded not in op.tags
    }
    table = rare | torch.export.default_decompositions().materialize()
    return {op: function for op, function in table.items() if rule_for(op) is None}
