"""Walks a TFLite model, and applies a rule to each layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.builder.dtypes import float32
from tensmith.compiler.frontends.refusals import LayerError, Refusals, Unsupported
from tensmith.compiler.frontends.rule_tables import apply_rule, keywords_of
from tensmith.compiler.frontends.tflite.model import Layer, Model, Slot, Subgraph
from tensmith.compiler.frontends.tflite.registry import MOVING, RAW, RULES, activated
from tensmith.compiler.frontends.tflite.variables import Handle, Variables
from tensmith.errors import CompileError

_ACTIVATION = "fused_activation_function"
_DEEPEST_NESTING = 40


class Importer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.refusals = Refusals()
        self.variables = Variables()
        self._depth = 0

    def check_support(self) -> None:
        """Notes every op that has no meaning here, also in branches that are never built."""
        for layer in (layer for graph in self.model.subgraphs for layer in graph.layers):
            if fault := _fault_of(layer):
                self.refusals.add(fault, layer.name)

    def call(self, number: int, *inputs: Any) -> list[Any]:
        if not 0 <= number < len(self.model.subgraphs):
            raise CompileError(f"the model has no subgraph {number}")
        return self.run(self.model.subgraphs[number], inputs)

    def run(self, graph: Subgraph, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(graph.inputs):
            raise CompileError(f"a subgraph takes {len(graph.inputs)} inputs, not {len(inputs)}")
        values = dict(zip(graph.inputs, inputs, strict=True))
        with self._nested():
            for layer in graph.layers:
                with tb.layer(layer.name):
                    values.update(zip(layer.outputs, self._results(layer, values), strict=True))
        return [self._lookup(slot, values) for slot in graph.outputs]

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._depth > _DEEPEST_NESTING:
            raise LayerError(f"subgraphs nest over {_DEEPEST_NESTING} deep, or recurse")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _results(self, layer: Layer, values: dict[Slot, Any]) -> list[Any]:
        """A faulty model ends the import at once. What is only unsupported joins the list."""
        try:
            if not _fault_of(layer):
                return self._apply(layer, [x and self._lookup(x, values) for x in layer.inputs])
        except LayerError:
            raise
        except CompileError as error:
            sentence = f"layer {layer.name!r} ({layer.op}): {error}"
            if not isinstance(error, Unsupported):
                raise LayerError(sentence) from error.__cause__
            self.refusals.add(f"{layer.op} ({error})", layer.name, sentence)
        return [tb.empty(y.shape, y.real_dtype if y.is_real else float32) for y in layer.outputs]

    def _lookup(self, slot: Slot, values: dict[Slot, Any]) -> Any:
        if slot in values:
            return values[slot]
        if slot.is_variable:
            return self.variables.read(Handle(slot.name, slot), slot)
        if slot.contents is None:
            raise CompileError(f"nothing in the model computes {slot.name!r}")
        if slot.contents.dtype.kind == "c":
            return Complex(tb.constant(slot.contents.real), tb.constant(slot.contents.imag))
        return values.setdefault(slot, tb.constant(slot.contents))

    def _apply(self, layer: Layer, inputs: list[Any]) -> list[Any]:
        rule, is_on_codes = RULES[layer.op], _is_on_codes(layer)
        if not is_on_codes:
            inputs = list(map(_decoded, inputs, layer.inputs))
        coded = layer.outputs[0].quantization if is_on_codes and layer.outputs else None
        zero = coded.zeros.flat[0] if coded else 0
        offered = {**layer.options, "layer": layer, "importer": self, "zero": zero}
        keywords = {name: offered[name] for name in keywords_of(rule) if name in offered}
        results: list[Any]
        if layer.op in MOVING and any(isinstance(x, Complex) for x in inputs):
            parts = (
                [x.parts[n] if isinstance(x, Complex) else x for x in inputs] for n in range(2)
            )
            results = list(map(Complex, *(apply_rule(rule, part, keywords) for part in parts)))
        else:
            results = list(apply_rule(rule, inputs, keywords))
        if (code := layer.options.get(_ACTIVATION)) and _ACTIVATION not in keywords:
            results[0] = _activated(results[0], code, layer.outputs[0])
        return self._delivered(layer, results)

    def _delivered(self, layer: Layer, results: Sequence[Any]) -> list[Any]:
        """Stores the layer's new state, and gives its outputs."""
        count = len(layer.outputs)
        changed = [x for x in layer.inputs if x and x.is_variable] if results[count:] else []
        if len(results) != count + len(changed):
            raise CompileError("it has too many outputs or too few, or its state is no variable")
        for slot, x in zip(changed, results[count:], strict=True):
            self.variables.write(Handle(slot.name, slot), _as_declared(x, slot))
        return list(map(_as_declared, results, layer.outputs))


def _fault_of(layer: Layer) -> str:
    if layer.op not in RULES:
        return layer.op
    slots = filter(None, (*layer.inputs, *layer.outputs))
    foreign = next((x.type for x in slots if x.dtype is None and x.type != "resource"), None)
    return f"{layer.op} (on the type {foreign})" if foreign else ""


def _is_on_codes(layer: Layer) -> bool:
    if layer.op not in MOVING or not layer.outputs:
        return layer.op in RAW
    slots = filter(None, (*layer.inputs, *layer.outputs))
    coded = [slot.quantization for slot in slots if slot.quantization]
    keeps_type = not layer.outputs[0].type.startswith("float")
    return keeps_type and all(each.matches(coded[0]) for each in coded[1:])


def _decoded(x: Any, slot: Slot | None) -> Any:
    return slot.quantization.decode(x) if slot and slot.quantization else x


def _activated(y: Tensor, code: int, slot: Slot) -> Tensor:
    if not slot.quantization:
        return activated(y, code)
    real = y if y.is_float else slot.quantization.decode(y)
    return activated(real, code, slot.quantization.range_of(slot.real_dtype))


def _as_declared(x: Any, slot: Slot) -> Any:
    if not isinstance(x, Tensor):
        return x
    if slot.quantization and x.is_float:
        return slot.quantization.encode(x, slot.real_dtype)
    return x.astype(slot.real_dtype)
