"""LiteRT as a reference. No other module imports it, and no compiled model calls it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tensmith.compiler.frontends.tflite.model import Model, Slot
from tensmith.tools.verification.source import Array


@dataclass(frozen=True)
class LiteRt:
    """Runs the subgraph of the model's first signature, from fresh state."""

    path: Path
    model: Model
    is_plain: bool = True

    @property
    def name(self) -> str:
        kernels = "reference" if self.is_plain else "XNNPACK"
        return f"LiteRT {metadata.version('ai-edge-litert')} ({kernels} kernels)"

    def optimized(self) -> LiteRt:
        """Some ops have no reference kernel."""
        return replace(self, is_plain=False)

    def run(
        self,
        inputs: Mapping[Slot, Array],
        forced: Mapping[Slot, Array],
        outputs: Sequence[Slot],
        recomputed: Sequence[Slot] = (),
    ) -> list[Array]:
        """Layers read `forced` in the place of other layers' results.

        Gives the `outputs`, and then what was computed for the `recomputed` among the forced.
        """
        file, subgraph = self._unpacked(), self.model.signatures[0].subgraph
        number = self.model.subgraphs.index(subgraph)
        graph, numbers = file.subgraphs[number], {x: n for n, x in enumerate(subgraph.slots)}
        diverted = {numbers[slot]: len(graph.tensors) + n for n, slot in enumerate(forced)}
        graph.tensors += [copy(graph.tensors[n]) for n in diverted]
        for operator in graph.operators or ():
            written = () if operator.outputs is None else operator.outputs
            operator.outputs = [diverted.get(n, n) for n in written]
        feeds = {numbers[slot]: x for slot, x in {**inputs, **forced}.items()}
        wanted = [*(numbers[y] for y in outputs), *(diverted[numbers[y]] for y in recomputed)]
        graph.inputs, graph.outputs = (
            list(feeds),
            [n for n in dict.fromkeys(wanted) if n not in feeds],
        )
        file.signatureDefs = [_signature(number, graph)]
        kernels = OpResolverType.BUILTIN_REF if self.is_plain else OpResolverType.AUTO
        runner = Interpreter(
            model_content=_packed(file), experimental_op_resolver_type=kernels
        ).get_signature_runner()
        results = runner(**{str(n): x for n, x in feeds.items()})
        return [feeds[n] if n in feeds else results[str(n)] for n in wanted]

    def _unpacked(self) -> Any:
        data = self.path.read_bytes()
        file = schema.ModelT.InitFromPackedBuf(data)
        for buffer in file.buffers:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        return file


def _signature(number: int, graph: Any) -> Any:
    """Its inputs and outputs are named by their numbers."""
    inputs, outputs = (
        [schema.TensorMapT(str(n), n) for n in numbers] for numbers in (graph.inputs, graph.outputs)
    )
    return schema.SignatureDefT(inputs, outputs, "main", number)


def _packed(file: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), b"TFL3")
    return bytes(builder.Output())
