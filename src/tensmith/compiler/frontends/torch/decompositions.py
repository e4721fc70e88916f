"""Lets PyTorch spell out the ops that have no rule, and take the mutation out of a program."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.export import ExportedProgram

from tensmith.compiler.frontends.torch import buffers, flex, tracing
from tensmith.compiler.frontends.torch.importer import calls
from tensmith.compiler.frontends.torch.registry import rule_for, rule_of
from tensmith.errors import CompileError


def decomposed(program: ExportedProgram, always: bool = False) -> ExportedProgram:
    """Tracing again takes as long as the export did, so it is done only where needed."""
    if not always and all(rule_of(node) for node in calls(program.graph_module)):
        return program
    try:
        with (
            tracing.explained("PyTorch cannot decompose the program"),
            tracing.at_any_length(),
            tracing.without_node_notes(),
            flex.spelled_out(),
            tracing.strided_windows() if buffers.writes_to_windows(program) else nullcontext(),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            return program.run_decompositions(decompositions())
    except CompileError:
        buffers.refuse_shared_writes(program)  # for which PyTorch's own message names no cause
        raise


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
