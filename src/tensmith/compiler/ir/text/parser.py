"""Reads ops, blocks and regions, and ties the uses of names to their definitions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tensmith.compiler.ir.attributes import Attribute, Location
from tensmith.compiler.ir.core import SEGMENT_SIZES, Block, Operation, Region, UnregisteredOp, Value
from tensmith.compiler.ir.diagnostics import Diagnostic, InvalidOp
from tensmith.compiler.ir.text.attribute_parser import RESOURCES, AttributeParser
from tensmith.compiler.ir.text.scanner import IDENTIFIER
from tensmith.compiler.ir.text.syntax import Parts, compile_syntax
from tensmith.compiler.ir.types import UNRESOLVED, Type
from tensmith.compiler.ir.verifier import check_operands, check_properties, check_result_kinds

_NAME = r"(?:[0-9]+|[A-Za-z$._-][\w$.-]*)"
_DEFINITION = re.compile(f"%{_NAME}", re.ASCII)
_USE = re.compile(rf"(%{_NAME})(?:#([0-9]{{1,9}}))?", re.ASCII)
_RESULT = rf"%(?>{_NAME})(?:\s*:\s*[0-9]+)?\s*"
_RESULTS = re.compile(rf"{_RESULT}(?:,\s*{_RESULT})*+=", re.ASCII)
_OP_ON_A_LINE = re.compile(
    r'^[ \t]*(?:%[^=\n]*=[ \t]*)?"?([a-z_]+\.[\w.]+)(?!"? =)\b', re.M | re.ASCII
)
_LABEL = re.compile(rf"\^{_NAME}", re.ASCII)
_LOCATION_ALIAS = re.compile(r"loc\s*\(\s*#[\w$.-]+\s*\)", re.ASCII)

Name = re.Match[str]
"""A value's name, where it is defined."""
Argument = tuple[Name, Type]


@dataclass
class _Values:
    """The names in an op that is isolated from those around it."""

    defined: dict[str, Sequence[Value]] = field(default_factory=dict)
    awaited: dict[str, dict[int, tuple[Value, int]]] = field(default_factory=dict)
    """Used before their definitions: for each result number, a stand-in and the first use."""


@dataclass
class _Scope:
    """What a region that is being read has defined and referred to."""

    names: list[str] = field(default_factory=list)
    labels: dict[str, tuple[Block, int]] = field(default_factory=dict)


class Parser(AttributeParser):
    def __init__(
        self,
        text: str,
        filename: str,
        first_line: int = 1,
        allow_elided: bool = False,
        allow_unregistered: bool = False,
    ) -> None:
        super().__init__(text, filename, first_line, allow_elided)
        self.allow_unregistered = allow_unregistered
        self._values = _Values()
        self._scope = _Scope()
        self._stated_locations: list[tuple[Operation, int]] = []

    def top_level(self) -> list[Operation]:
        """Reads the whole text. Each op is located where it stands in it."""
        ops = []
        while not self.at_end:
            if self.at("#") or self.at("!"):
                self.alias_definition()
            elif self.at(RESOURCES):
                end = self.text.find("#-}", self.position)
                if end < 0:
                    raise self.error(f"this '{RESOURCES}' is never closed")
                self.move_to(end + len("#-}"))
            else:
                ops.append(self._operation())
        self._check_all_defined()
        self._check_all_labelled()
        return ops

    def stated_locations(self) -> dict[Operation, Location]:
        """What each `loc(...)` says. Read last, since aliases for them follow their uses."""
        locations = {}
        for op, position in self._stated_locations:
            self.position = position
            locations[op] = self.source_location()
        return locations

    def value(self) -> Value:
        use = self.take(_USE, "a value")
        name, number = use[1], int(use[2] or 0)
        values = self._values.defined.get(name)
        if values is None:
            stand_in = Value(UNRESOLVED, Block(), 0), use.start()
            return self._values.awaited.setdefault(name, {}).setdefault(number, stand_in)[0]
        if number >= len(values):
            raise self.error(f"{name} has no result #{number}", use.start())
        return values[number]

    def at_operand(self) -> bool:
        """Whether a value comes next that is not a result of the next op."""
        return self.at("%") and not _RESULTS.match(self.text, self.position)

    def values(self) -> list[Value]:
        """None or more. A comma that no value follows is left alone."""
        if not self.at_operand():
            return []
        values, end = [], self.position
        while self.at("%"):
            values.append(self.value())
            end = self.position
            if not self.accept(","):
                break
        self.position = end
        return values

    def types_of(self, values: Sequence[Value]) -> list[Type]:
        """Reads a type for each of the values, and checks it."""
        for n, value in enumerate(values):
            if n:
                self.expect(",")
            start = self.position
            self.check_types([value], [self.type()], start)
        return [value.type for value in values]

    def check_types(self, values: Sequence[Value], stated: Sequence[Type], position: int) -> None:
        if len(values) != len(stated):
            raise self.error(f"expected {len(values)} types, but found {len(stated)}", position)
        for value, type in zip(values, stated, strict=True):
            if value.type is UNRESOLVED:
                value.type = type
            elif value.type is not type and value.type != type:
                raise self.error(f"the value has the type {value.type}, not {type}", position)

    def new_name(self) -> Name:
        return self.take(_DEFINITION, "a name for a value")

    def argument(self) -> Argument:
        """`%name: type`"""
        name = self.new_name()
        self.expect(":")
        argument = name, self.type()
        self.skip_location()
        return argument

    def assignments(self) -> tuple[list[Name], list[Value]]:
        """`(%name = %value, ...)`"""

        def assignment() -> tuple[Name, Value]:
            name = self.new_name()
            self.expect("=")
            return name, self.value()

        pairs = self.enclosed("(", assignment, ")")
        return [name for name, _ in pairs], [value for _, value in pairs]

    def skip_location(self) -> None:
        if self.at("loc") and not self.match(_LOCATION_ALIAS):
            self.source_location()

    def attribute_dictionaries(self) -> dict[str, Attribute]:
        """`<{properties}> {attributes}`, of which either or both may be missing."""
        properties = self.properties()
        return properties | self.dictionary() if self.at("{") else properties

    def properties(self) -> dict[str, Attribute]:
        if not self.accept("<"):
            return {}
        properties = self.dictionary()
        self.expect(">")
        return properties

    def successor(self) -> Block:
        label = self.take(_LABEL, "a block's label")
        return self._scope.labels.setdefault(label[0], (Block(), label.start()))[0]

    def successor_operands(self) -> list[Value]:
        """`(%a, %b : type, type)`, or nothing."""
        if not self.accept("("):
            return []
        values = self.values()
        self.expect(":")
        self.types_of(values)
        self.expect(")")
        return values

    def region(self, owner: type[Operation], arguments: Sequence[Argument] = ()) -> Region:
        """A region of a custom form. It has a block, whose `arguments` were named before it."""
        start = self.position
        region = self._region(owner, arguments)
        if not region.blocks:
            region.append(Block())
        end = region.blocks[-1].last
        if owner.implicit_terminator and not (end and end.terminator):
            end = region.blocks[-1].insert(Operation.registry[owner.ends_with[0]]())
            end.location = self.location(start)
        return region

    def _region(self, owner: type[Operation], arguments: Sequence[Argument] = ()) -> Region:
        outer_values, outer_scope = self._values, self._scope
        self._values = _Values() if owner.isolated else outer_values
        self._scope = _Scope()
        region = Region()
        with self.nested():
            self.expect("{")
            if arguments or not (self.at("^") or self.at("}")):
                self._block(region.append(Block()), arguments)
            while not self.accept("}"):
                self._labelled_block(region)
        self._check_all_labelled()
        if owner.isolated:
            self._check_all_defined()
        for name in self._scope.names:
            del self._values.defined[name]
        self._values, self._scope = outer_values, outer_scope
        return region

    def _labelled_block(self, region: Region) -> None:
        start, block = self.position, self.successor()
        if block.parent is not None:
            raise self.error("this label is defined twice", start)
        arguments = self.enclosed("(", self.argument, ")") if self.at("(") else []
        self.expect(":")
        self._block(region.append(block), arguments)

    def _block(self, block: Block, arguments: Sequence[Argument]) -> None:
        for name, type in arguments:
            self._define(name, [block.add_argument(type)])
        while not (self.at("}") or self.at("^")):
            block.insert(self._operation())

    def _define(self, name: Name, values: Sequence[Value]) -> None:
        if name[0] in self._values.defined:
            raise self.error(f"{name[0]} is defined twice", name.start())
        self._values.defined[name[0]] = values
        self._scope.names.append(name[0])
        for number, (stand_in, position) in self._values.awaited.pop(name[0], {}).items():
            if number >= len(values):
                raise self.error(f"{name[0]} has no result #{number}", position)
            if stand_in.type is not UNRESOLVED:
                self.check_types([values[number]], [stand_in.type], position)
            stand_in.replace_with(values[number])

    def _check_all_defined(self) -> None:
        for name, uses in self._values.awaited.items():
            raise self.error(f"{name} is not defined here", min(use[1] for use in uses.values()))

    def _check_all_labelled(self) -> None:
        for label, (block, position) in self._scope.labels.items():
            if block.parent is None:
                raise self.error(f"no block of this region is labelled {label}", position)

    def _operation(self) -> Operation:
        names = []
        if self.at("%"):
            names = self.separated(self._result_group)
            self.expect("=")
        start = self.position
        op = self._generic_op() if self.at('"') else self._custom_op()
        if self.at("loc"):
            self._stated_locations.append((op, self.position))
            self.skip_location()
        named = sum(count for _, count in names)
        if names and named != len(op.results):
            message = f"'{op.name}' has {len(op.results)} results, but {named} are named"
            raise self.error(message, start)
        first = 0
        for name, count in names:
            self._define(name, op.results[first : first + count])
            first += count
        return op

    def _result_group(self) -> tuple[Name, int]:
        name = self.new_name()
        count = self.integer() if self.accept(":") else 1
        if count < 1:
            raise self.error("a name stands for at least one result", name.start())
        return name, count

    def _generic_op(self) -> Operation:
        start, name = self.position, self.string()
        kind = Operation.registry.get(name, UnregisteredOp)
        if not name or (kind is UnregisteredOp and not self.allow_unregistered):
            raise self._unknown(name, start)
        operands = self.enclosed("(", self.value, ")")
        successors = self.enclosed("[", self.successor, "]") if self.at("[") else []
        properties = self.properties()
        regions = self.enclosed("(", lambda: self._region(kind), ")") if self.at("(") else []
        attributes = properties | self.attribute_dictionaries()
        self.expect(":")
        position, signature = self.position, self.signature()
        self.check_types(operands, signature.inputs, position)
        op = kind.create(operands, signature.results, attributes, regions, successors)
        if isinstance(op, UnregisteredOp):
            op.name, op.own_properties = name, tuple(properties)
            op.location = self.location(start)
            return op
        return self._settle(op, start, has_results=True)

    def _custom_op(self) -> Operation:
        token = self.take(IDENTIFIER, "an op")
        spellings = (token[0], f"func.{token[0]}", f"builtin.{token[0]}")
        kind = next(filter(None, map(Operation.registry.get, spellings)), None)
        if kind is None:
            raise self._unknown(token[0], token.start())
        syntax = (self.at("(") and kind.syntax) or kind.input_syntax or kind.syntax
        if syntax is None:
            raise self.error(f"'{kind.name}' has only the generic form", token.start())
        parts = Parts(kind)
        compile_syntax(kind, syntax).parse(self, parts)
        op = parts.build()
        self._settle(op, token.start(), has_results=parts.results is not None)
        try:
            if parts.results is None:
                op.results = [Value(type, op, n) for n, type in enumerate(op.infer_results() or ())]
            op.complete()
        except InvalidOp as broken:
            raise op.error(str(broken)) from None
        return op

    def _unknown(self, name: str, start: int) -> Diagnostic:
        """Its syntax cannot be skipped, so other unknown ops are found by how lines begin."""
        later = dict.fromkeys(_OP_ON_A_LINE.findall(self.text, start))
        others = [repr(op) for op in later if op != name and op not in Operation.registry]
        also = f", as is each of {', '.join(others)}" if others else ""
        return self.error(f"the op '{name}' is unknown{also}", start)

    def _settle(self, op: Operation, start: int, has_results: bool) -> Operation:
        """Gives the attributes their usual form, and checks what the op's own code will rely on."""
        op.location = self.location(start)
        if not op.has_segment_sizes:
            op.attributes.pop(SEGMENT_SIZES, None)
        for declared in op.property_fields.values():
            if declared.key in op.attributes:
                op.attributes[declared.key] = declared.adopt(op.attributes[declared.key])
                if op.attributes[declared.key] is None:
                    del op.attributes[declared.key]
        try:
            check_operands(op)
            if has_results:
                check_result_kinds(op)
            op.attributes = op.implied_attributes() | op.attributes
            check_properties(op)
        except InvalidOp as broken:
            raise op.error(str(broken)) from None
        return op
