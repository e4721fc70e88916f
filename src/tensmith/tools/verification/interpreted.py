"""A function in the IR, with the interpreter as its reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.compiler import interpreter
from tensmith.compiler.dialects import arith, tensor, tsm
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends.mlir import entry_points
from tensmith.compiler.ir import Operation, TensorType, Value
from tensmith.errors import CompileError
from tensmith.tools.verification.source import Array, Layer, Source

# These hand on the undefined elements of a `tensor.empty`.
_MOVES = (
    *(tensor.InsertSliceOp, tensor.InsertOp, tensor.ExtractSliceOp),
    *(tensor.CastOp, tsm.ReshapeOp),
)


class Interpreted:
    """Makes the function named `name`, or the main one, the only entry point of `module`."""

    def __init__(self, module: ModuleOp, name: str | None, caveat: str = "") -> None:
        entries = {entry.sym_name: entry for entry in entry_points(module)}
        name = name or (next(iter(entries)) if len(entries) == 1 else "main")
        if name not in entries:
            raise CompileError(f"there is no function {name!r}; choose one of {', '.join(entries)}")
        self._module, self._function = module, entries.pop(name)
        for other in entries.values():
            other.attributes["sym_visibility"] = "private"
        self.reference = "Tensmith's interpreter" + (f" ({caveat})" if caveat else "")

    def expected(self, inputs: Sequence[Array]) -> list[Array]:
        results = map(np.asarray, interpreter.run(self._module, self._function.sym_name, inputs))
        described = map(self._function.result_attributes, range(len(self._returned)))
        return [y.view(a.get(tsm.DTYPE, y.dtype)) for y, a in zip(results, described, strict=True)]

    def imported(self) -> ModuleOp:
        return self._module.clone()

    def layers(self) -> list[Layer]:
        if len(self._function.regions[0].blocks) > 1:
            return []  # What one block computes may not reach the return.
        layers, undefined = [], set[Value]()
        for op in self._function.body:
            passes_on = isinstance(op, _MOVES) and not undefined.isdisjoint(op.operands)
            if passes_on or isinstance(op, tensor.EmptyOp):
                undefined.update(op.results)
            comparable = _computes_tensors(op) and undefined.isdisjoint(op.results)
            reads = [*op.operands, *op.captures()]
            layers.append(Layer(str(op.location), op.name, reads, op.results, comparable))
        return layers

    def cut(self, values: Sequence[Value]) -> Source:
        copies: dict[Any, Any] = {}
        module = self._module.clone(copies)
        [function] = entry_points(module)
        function.body.terminator.set_operands([copies[value] for value in values])
        function.update_type()
        function.res_attrs = tuple({tsm.NAME: f"output{n}"} for n in range(len(values)))
        return Interpreted(module, None)

    @property
    def _returned(self) -> Sequence[object]:
        return self._function.function_type.results


def _computes_tensors(op: Operation) -> bool:
    are_tensors = all(isinstance(result.type, TensorType) for result in op.results)
    return bool(op.results) and are_tensors and not isinstance(op, arith.ConstantOp)
