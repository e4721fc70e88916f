"""A buffer that the model changes as it runs is state: a mutable global."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind

from tensmith.compiler.dialects import tsm, util
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder.graph import current, emit
from tensmith.compiler.ir import DenseElements
from tensmith.compiler.optimize.idioms import cast_to


class Buffers:
    def __init__(self, program: ExportedProgram, has_siblings: bool) -> None:
        """With siblings, any buffer may be changed by one. The others fold to constants later."""
        self._outputs = program.graph_signature.output_specs
        self._changed = {s.target for s in self._outputs if s.kind == OutputKind.BUFFER_MUTATION}
        self._has_siblings = has_siblings
        self.variables: dict[str | None, util.GlobalOp] = {}

    def read(self, spec: InputSpec, initial: tb.Tensor | None) -> tb.Tensor | None:
        is_state = spec.kind == InputKind.BUFFER and self._has_siblings
        if (
            initial is None
            or initial.constant is None
            or not (is_state or spec.target in self._changed)
        ):
            return initial
        contents = DenseElements(initial.constant, initial.type)
        variable = util.GlobalOp(f"self.{spec.target}", initial.type, contents, mutable=True)
        variable.attributes |= {tsm.NAME: spec.target, tsm.DTYPE: initial.dtype.name}
        self.variables[spec.target] = variable
        with tb.layer(str(spec.target)):
            loaded = emit(util.GlobalLoadOp(variable.sym_name, variable.type))
        return tb.Tensor(loaded, initial.shape, initial.dtype)

    def write(self, results: Sequence[Any]) -> None:
        for spec, result in zip(self._outputs, results, strict=True):
            if spec.kind == OutputKind.BUFFER_MUTATION:
                variable, builder = self.variables[spec.target], current().builder
                dtype = variable.attributes[tsm.DTYPE]
                with tb.layer(str(spec.target)):
                    value = cast_to(builder, result.astype(np.dtype(dtype)).value, variable.type)
                    builder.insert(util.GlobalStoreOp(value, variable.sym_name))
