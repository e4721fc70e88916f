"""Telling whether two programs compute the same, however their traces spelled it."""

from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import sympy
import torch
import xxhash
from torch import fx
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from tensmith.compiler.frontends.torch.assumptions import formula
from tensmith.compiler.frontends.torch.rules.sampling import draws

_SYMBOLIC = torch.SymInt | torch.SymBool | torch.SymFloat
# These keep their operand's elements in order, if their result has as many, and of the same type.
_RESHAPES = {
    "alias", "clone", "contiguous", "detach", "lift_fresh_copy", "to", "_to_copy", "type_as",
    "view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand",
    "slice",
}  # fmt: skip


def op_name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def patterns(node: fx.Node) -> list[Any]:
    """The operands from which the op takes only a shape or a type."""
    op = op_name(node)
    if op.startswith("new_") or op.endswith("_like"):
        return list(node.args[:1])
    return list(node.args[1:2]) if op.endswith("_as") else []


def stored(program: ExportedProgram, name: str) -> Any:
    return program.state_dict.get(name, program.constants.get(name))


class Meaning:
    """A digest of what a program computes where its symbols have these values or formulas.

    With `by_value`, which needs numbers, a tensor that follows from the sizes counts by its
    elements. The first `skipped` of the caller's inputs are in no other program.
    """

    def __init__(
        self,
        program: ExportedProgram,
        sizes: Mapping[Any, Any],
        by_value: bool = False,
        skipped: int = 0,
    ) -> None:
        self._program, self._sizes, self._by_value = program, sizes, by_value
        self._keys: dict[fx.Node, Hashable] = {}
        self._unshaped: dict[Hashable, tuple[Hashable, Hashable]] = {}
        self._values: dict[fx.Node, Any] = {}
        self._draws = [node for node in reversed(program.graph.nodes) if draws(node)]
        self._writes: list[Hashable] = []
        self._has_writes = any(map(_is_write, program.graph.nodes))
        self._bind(skipped)
        self._walk(program.graph)

    def of(self, count: int | None = None) -> Hashable:
        """The first `count` results, and what becomes of the buffers."""
        program, returned, written = self._program, [], set()
        results: Any = program.graph.output_node().args[0]
        for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                returned.append(self._key(result))
            elif spec.target:
                written.add((_place(stored(program, spec.target)), self._key(result)))
        return tuple(returned[:count]), frozenset(written)

    def effects(self) -> Hashable:
        """The checks that the program makes, and its writes in place."""
        nodes = (node for node in self._program.graph.nodes if op_name(node) == "_assert_scalar")
        checks = frozenset(self._key(node.args[0]) for node in nodes) - {self._key(True)}
        return checks, tuple(self._writes)

    def _bind(self, skipped: int) -> None:
        signature, position = self._program.graph_signature, -skipped
        nodes = self._program.graph.find_nodes(op="placeholder")
        for spec, node in zip(signature.input_specs, nodes, strict=True):
            value = stored(self._program, spec.target) if spec.target else None
            if not isinstance(value, torch.Tensor):
                self._keys[node] = "input", position, self._type(node)
                position += spec.kind == InputKind.USER_INPUT
                continue
            is_constant = spec.kind == InputKind.CONSTANT_TENSOR
            self._keys[node] = _elements(value) if is_constant else _place(value)
            is_state = spec.target in signature.buffers_to_mutate.values()
            if self._by_value and spec.kind != InputKind.PARAMETER and not is_state:
                self._values[node] = value

    def _walk(self, graph: fx.Graph) -> None:
        for node in graph.nodes:
            if node.op == "get_attr":
                self._keys[node] = self._subgraph(attrgetter(node.target)(graph.owning_module))
            elif node.op == "call_function":
                self._keys[node] = self._call(node)
                if _is_write(node):
                    self._writes.append(self._keys[node])

    def _subgraph(self, module: Any) -> Hashable:
        if not isinstance(module, fx.GraphModule):
            return id(module)
        for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
            self._keys[node] = "operand", position
        self._walk(module.graph)
        return self._key(module.graph.output_node().args)

    def _call(self, node: fx.Node) -> Hashable:
        traced = node.meta.get("val")
        if isinstance(traced, _SYMBOLIC) and formula(traced).free_symbols <= self._sizes.keys():
            number = self._number(traced)
            if self._by_value:
                self._values[node] = number
            return self._key(number)
        if self._is_known(node):
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._value)
            value = self._values[node] = node.target(*args, **kwargs)
            if isinstance(value, torch.Tensor):
                return _elements(value)
        if (source := self._passed_on(node)) is not None:
            return self._reshaped(source, self._type(node))
        turn = self._draws.index(node) if node in self._draws else None
        operands = self._operands(node)
        return _digest(str(node.target), operands, self._type(node), turn, len(self._writes))

    def _is_known(self, node: fx.Node) -> bool:
        is_plain = node not in self._draws and not op_name(node).startswith(("_assert", "empty"))
        operands = set(node.all_input_nodes) - set(patterns(node))
        return self._by_value and is_plain and operands <= self._values.keys()

    def _value(self, node: fx.Node) -> Any:
        if node in self._values:
            return self._values[node]
        return torch.empty(self._shape(node), dtype=node.meta["val"].dtype)  # a pattern

    def _operands(self, node: fx.Node) -> Hashable:
        args, kwargs = list(node.args), dict(node.kwargs)
        if patterns(node):
            args[op_name(node).endswith("_as")] = None
        elif op_name(node) == "slice":  # whose end shows in its shape
            defaults: list[Any] = [None, 0, 0, None, 1]
            x, axis, start, _, step = args + defaults[len(args) :]
            args = [x, axis, start or 0, step]
        elif op_name(node) == "cat":
            args[0] = self._filled(args[0])
        elif op_name(node) == "scaled_dot_product_attention":
            args += [None, 0.0, False][len(args) - 3 :]
            args[5] = args[5] and self._shape(args[1])[-2] != 1  # One key is never in the future.
        return self._key([args, sorted(kwargs.items())])

    def _passed_on(self, node: fx.Node) -> fx.Node | None:
        """The operand whose elements are the node's own."""
        sources = self._filled(node.args[0]) if op_name(node) == "cat" else node.args[:1]
        if op_name(node) not in {*_RESHAPES, "cat"} or len(sources) != 1:
            return None
        if op_name(node) == "clone" and self._has_writes:  # which a view would show
            return None
        source: Any = sources[0]
        gap = sympy.prod(self._shape(source)) - sympy.prod(self._shape(node))
        is_same = source.meta["val"].dtype == node.meta["val"].dtype and sympy.expand(gap) == 0
        return source if is_same else None

    def _reshaped(self, source: fx.Node, type: Hashable) -> Hashable:
        key = self._keys[source]
        first = self._unshaped.get(key, (key, self._type(source)))
        if first[1] == type:
            return first[0]
        self._unshaped[reshaped := _digest("reshape", first[0], type)] = first
        return reshaped

    def _filled(self, parts: Any) -> list[fx.Node]:
        return [part for part in parts if 0 not in self._shape(part)]

    def _key(self, argument: Any) -> Hashable:
        if isinstance(argument, fx.Node):
            return self._keys[argument]
        if isinstance(argument, Sequence) and not isinstance(argument, str):
            return tuple(map(self._key, argument))
        return repr(argument)

    def _type(self, node: fx.Node) -> Hashable:
        traced = node.meta.get("val")
        return (traced.dtype, self._shape(node)) if isinstance(traced, torch.Tensor) else None

    def _shape(self, node: Any) -> tuple[Any, ...]:
        return tuple(map(self._number, node.meta["val"].shape))

    def _number(self, number: Any) -> Any:
        if not isinstance(number, _SYMBOLIC):
            return number
        value = formula(number).xreplace(self._sizes)
        if value.free_symbols:
            return sympy.expand(value)
        return number.node.pytype(value)


def _is_write(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and bool(node.target._schema.is_mutable)


def _digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def _place(x: Any) -> Hashable:
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        return id(x)
    return x.untyped_storage()._cdata, x.storage_offset(), x.shape, x.stride(), x.dtype


def _elements(x: torch.Tensor) -> Hashable:
    """Whatever their type, which shows in that of the results."""
    if x.is_meta or x.layout != torch.strided:
        return id(x)
    wide = x.detach().cpu().to(torch.complex128 if x.is_complex() else torch.float64)
    return x.shape, xxhash.xxh3_128_hexdigest(wide.resolve_conj().numpy().tobytes())
