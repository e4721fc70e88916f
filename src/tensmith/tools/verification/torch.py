"""An exported program, with PyTorch as its reference."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, OutputSpec, TensorArgument
from torch.utils import _pytree as pytree

from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends.torch import archives, import_model
from tensmith.compiler.frontends.torch.arrays import as_array, as_torch
from tensmith.compiler.frontends.torch.decompositions import decomposed
from tensmith.compiler.frontends.torch.importer import label_of
from tensmith.compiler.frontends.torch.programs import declared_inputs
from tensmith.tools.verification.source import Array, Layer, Shapes, Source, all_inputs


def open_program(path: Path, shapes: Shapes | None) -> Source:
    return TorchSource(archives.load(path), shapes)


@dataclass(frozen=True)
class TorchSource:
    program: ExportedProgram
    shapes: Shapes | None
    reference = f"PyTorch {torch.__version__}"

    def expected(self, inputs: Sequence[Array]) -> list[Array]:
        module = self.program.module(check_guards=False)
        args, kwargs = pytree.tree_unflatten(self._leaves(inputs), self.program.call_spec.in_spec)
        buffers = {name: each.clone() for name, each in module.named_buffers()}  # It may write.
        with torch.no_grad():
            results = torch.func.functional_call(module, buffers, tuple(args), kwargs)
        outputs = (y for y in pytree.tree_leaves(results) if not isinstance(y, str | None))
        return [as_array(y) if isinstance(y, torch.Tensor) else np.asarray(y) for y in outputs]

    def imported(self) -> ModuleOp:
        return import_model(self.program, None, self.shapes)

    def layers(self) -> list[Layer]:
        return [_layer(node) for node in self._lowered.graph.nodes if node.op == "call_function"]

    def cut(self, values: Sequence[str]) -> Source:
        program = self._lowered
        module = copy.deepcopy(program.graph_module)
        nodes = {}
        for old, new in zip(program.graph.nodes, module.graph.nodes, strict=True):
            new.name = old.name  # A copy avoids the names of builtins, such as "input".
            nodes[new.name] = new
        module.graph.output_node().args = (tuple(nodes[name] for name in values),)
        module.recompile()
        outputs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(v), None) for v in values]
        root = program.module_call_graph[0]
        assert root.signature is not None
        signature = replace(root.signature, out_spec=pytree.tree_structure(tuple(values)))
        cut = ExportedProgram(
            module,
            module.graph,
            replace(program.graph_signature, output_specs=outputs),
            program.state_dict,
            program.range_constraints,
            [replace(root, signature=signature)],
            constants=program.constants,
            verifiers=program.verifiers,
        )
        return replace(self, program=cut)

    @cached_property
    def _lowered(self) -> ExportedProgram:
        """Its nodes are the layers that the compiler sees, and none writes to another's result."""
        return decomposed(self.program)

    def _leaves(self, inputs: Sequence[Array]) -> list[object]:
        """An argument that was no tensor or size keeps the value that it was exported with."""
        arrays = all_inputs(declared_inputs(self.program), self.shapes, inputs)
        given, leaves = iter(arrays.values()), list[object]()
        for spec in self.program.graph_signature.input_specs:
            if spec.kind == InputKind.USER_INPUT and hasattr(spec.arg, "value"):
                leaves.append(spec.arg.value)
            elif spec.kind == InputKind.USER_INPUT:
                x = as_torch(next(given).copy())
                leaves.append(x if isinstance(spec.arg, TensorArgument) else x.item())
        return leaves


def _layer(node: fx.Node) -> Layer:
    op = str(node.target).removesuffix(".default")
    comparable = isinstance(node.meta.get("val"), torch.Tensor) and "empty" not in op
    reads = [each.name for each in node.all_input_nodes]
    if "getitem" in op and (whole := node.all_input_nodes[0]).op == "call_function":
        return _layer(whole)._replace(reads=reads, writes=[node.name], comparable=comparable)
    return Layer(label_of(node), op, reads, [node.name], comparable)
