"""The language in which an op states its custom form. One string drives parsing and printing:

    syntax = "$tensor[$indices] attr-dict : type($tensor)"

    $name                     a declared group of operands, or a property
    type($name)               the types of that group, which comes earlier
    type(results)             the results' types; if no part gives them, `infer_results` does
    results                   the same, in parentheses unless there is just one
    result-list               the same, always in parentheses
    signature                 `(operand types) -> result types`
    attr-dict                 `{...}`: the attributes that no other part shows; a second only reads
    attr-dict-with-keyword    the same, after `attributes`
    prop-dict                 `<{...}>`: the properties that no other part shows
    region                    the next region
    body                      the same, with arguments that a custom part put in `parts.arguments`
    successor($name)          the next successor, and the group of operands that it gets
    mixed($static, $dynamic)  a list of numbers and values, without its brackets
    symbol($name)             a string property, as `@name`
    visibility($name)         `public`, `private` or `nested`, if set
    flag(word, $name)         `word`, if a unit property is set
    custom(what, $name...)    `parse_what(parser, parts)` and `print_what(self, printer)` of the
                              op, which between them see to the properties listed
    {...}                     optional; printed if a value in it is there, and read if its leading
                              words are

Anything else stands for itself. Spaces matter only in printing.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tensmith.compiler.ir.attributes import UNIT, Attribute, DenseArray
from tensmith.compiler.ir.core import SEGMENT_SIZES, Block, Operation, Region, Value
from tensmith.compiler.ir.fields import Property, declared_uses
from tensmith.compiler.ir.text.attribute_printer import spell_name
from tensmith.compiler.ir.types import DYNAMIC, Type, static_shape

if TYPE_CHECKING:
    from tensmith.compiler.ir.text.parser import Argument, Parser
    from tensmith.compiler.ir.text.printer import Printer

VISIBILITIES = ("public", "private", "nested")

_TOKEN = re.compile(
    r"(?P<space> *)(?:\$(?P<field>\w+)"
    r"|(?P<call>type|successor|mixed|symbol|visibility|flag|custom)\((?P<arguments>[^)]*)\)"
    r"|(?P<word>->|[\w-]+|\S))"
)


@dataclass
class Parts:
    """What has been read of an op. `groups` are by declared name, `attributes` by key."""

    kind: type[Operation]
    groups: dict[str, list[Value]] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    results: list[Type] | None = None
    regions: list[Region] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    arguments: list[Argument] = field(default_factory=list)

    def build(self) -> Operation:
        self.attributes.pop(SEGMENT_SIZES, None)
        self.regions += [Region() for _ in range(len(self.regions), self.kind.region_count or 0)]
        op = self.kind.__new__(self.kind)
        rest = self.results or (), self.attributes, self.regions, self.successors
        Operation.__init__(op, self._operand_groups(), *rest)
        return op

    def operands(self) -> list[Value]:
        return [value for group in self._operand_groups() for value in group]

    def _operand_groups(self) -> list[list[Value]]:
        return [self.groups.get(name, []) for name in self.kind.operand_fields]


def parse_mixed(parser: Parser) -> tuple[DenseArray, list[Value]]:
    """Reads numbers and values up to a closing bracket: the static and the dynamic part."""

    def entry() -> int | Value:
        return parser.value() if parser.at("%") else parser.integer()

    entries = [] if parser.at("]") or parser.at(")") else parser.separated(entry)
    values = [entry for entry in entries if isinstance(entry, Value)]
    return DenseArray(static_shape(entries)), values


def print_mixed(printer: Printer, static: tuple[int, ...], dynamic: list[Value]) -> str:
    values = iter(dynamic)
    return ", ".join(printer.value(next(values)) if n == DYNAMIC else str(n) for n in static)


def _group(op: Operation, name: str) -> list[Value]:
    return [use.value for use in declared_uses(op, name)]


class _Part:
    def parse(self, parser: Parser, parts: Parts) -> None:
        raise NotImplementedError

    def print(self, printer: Printer, op: Operation) -> str:
        raise NotImplementedError

    def is_present(self, op: Operation) -> bool:
        """Whether an optional group has to be printed for the sake of this part."""
        return False


@dataclass
class _Literal(_Part):
    text: str

    def parse(self, parser: Parser, parts: Parts) -> None:
        parser.expect(self.text)

    def print(self, printer: Printer, op: Operation) -> str:
        return self.text


@dataclass
class _Operands(_Part):
    name: str
    single: bool

    def parse(self, parser: Parser, parts: Parts) -> None:
        parts.groups[self.name] = [parser.value()] if self.single else parser.values()

    def print(self, printer: Printer, op: Operation) -> str:
        return printer.values(_group(op, self.name))

    def is_present(self, op: Operation) -> bool:
        return bool(_group(op, self.name))


class _OperandTypes(_Operands):
    def parse(self, parser: Parser, parts: Parts) -> None:
        parser.types_of(parts.groups.get(self.name, []))

    def print(self, printer: Printer, op: Operation) -> str:
        return printer.types(_group(op, self.name))


@dataclass
class _Results(_Part):
    most_bare: float  # how many types go without parentheses

    def parse(self, parser: Parser, parts: Parts) -> None:
        parts.results = parser.result_types() if parser.at("(") else parser.separated(parser.type)

    def print(self, printer: Printer, op: Operation) -> str:
        text = printer.types(op.results)
        return text if 0 < len(op.results) <= self.most_bare else f"({text})"

    def is_present(self, op: Operation) -> bool:
        return bool(op.results)


class _Signature(_Part):
    def parse(self, parser: Parser, parts: Parts) -> None:
        start, signature = parser.position, parser.signature()
        parser.check_types(parts.operands(), signature.inputs, start)
        parts.results = list(signature.results)

    def print(self, printer: Printer, op: Operation) -> str:
        return printer.signature(op)


@dataclass
class _Property(_Part):
    declared: Property[Any]

    def parse(self, parser: Parser, parts: Parts) -> None:
        parts.attributes[self.declared.key] = self.declared.parse(parser)

    def print(self, printer: Printer, op: Operation) -> str:
        return self.declared.print(printer, op.attributes[self.declared.key])

    def is_present(self, op: Operation) -> bool:
        key = self.declared.key
        return key in op.attributes and op.attributes[key] != op.implied_attributes().get(key)


class _Symbol(_Property):
    def parse(self, parser: Parser, parts: Parts) -> None:
        if parser.at("@") or self.declared.default is Property.REQUIRED:
            parts.attributes[self.declared.key] = parser.symbol_name()

    def print(self, printer: Printer, op: Operation) -> str:
        return f"@{spell_name(op.attributes[self.declared.key])}" if self.is_present(op) else ""


class _Visibility(_Property):
    def parse(self, parser: Parser, parts: Parts) -> None:
        parts.attributes[self.declared.key] = next(filter(parser.accept, VISIBILITIES), None)

    def print(self, printer: Printer, op: Operation) -> str:
        return str(op.attributes.get(self.declared.key, ""))


@dataclass
class _Flag(_Property):
    word: str

    def parse(self, parser: Parser, parts: Parts) -> None:
        if parser.accept(self.word):
            parts.attributes[self.declared.key] = UNIT

    def print(self, printer: Printer, op: Operation) -> str:
        return self.word if self.is_present(op) else ""


@dataclass
class _Mixed(_Property):
    dynamic: str

    def parse(self, parser: Parser, parts: Parts) -> None:
        parts.attributes[self.declared.key], parts.groups[self.dynamic] = parse_mixed(parser)

    def print(self, printer: Printer, op: Operation) -> str:
        static = op.attributes[self.declared.key].values
        return print_mixed(printer, static, _group(op, self.dynamic))


@dataclass
class _Dictionary(_Part):
    shown: set[str]  # by the other parts
    keyword: bool
    prints: bool

    def parse(self, parser: Parser, parts: Parts) -> None:
        if not self.keyword:
            parts.attributes |= parser.attribute_dictionaries()
        elif parser.accept("attributes"):
            parts.attributes |= parser.dictionary()

    def print(self, printer: Printer, op: Operation) -> str:
        rest = {key: value for key, value in op.attributes.items() if key not in self.shown}
        implied = op.implied_attributes() if rest else {}
        rest = {key: value for key, value in rest.items() if implied.get(key) != value}
        if not (rest and self.prints):
            return ""
        text = printer.dictionary(rest)
        return f"attributes {text}" if self.keyword else text


@dataclass
class _Properties(_Part):
    keys: set[str]

    def parse(self, parser: Parser, parts: Parts) -> None:
        parts.attributes |= parser.properties()

    def print(self, printer: Printer, op: Operation) -> str:
        rest = {key: value for key, value in op.attributes.items() if key in self.keys}
        return f"<{printer.dictionary(rest)}>" if rest else ""


@dataclass
class _Region(_Part):
    number: int
    labelled: bool

    def parse(self, parser: Parser, parts: Parts) -> None:
        parts.regions.append(parser.region(parts.kind, () if self.labelled else parts.arguments))

    def print(self, printer: Printer, op: Operation) -> str:
        return printer.region(op.regions[self.number], arguments=self.labelled)

    def is_present(self, op: Operation) -> bool:
        return bool(op.regions[self.number].blocks)


@dataclass
class _Successor(_Part):
    number: int
    group: str

    def parse(self, parser: Parser, parts: Parts) -> None:
        parts.successors.append(parser.successor())
        parts.groups[self.group] = parser.successor_operands()

    def print(self, printer: Printer, op: Operation) -> str:
        return printer.successor(op.successors[self.number], declared_uses(op, self.group))


@dataclass
class _Custom(_Part):
    name: str

    def parse(self, parser: Parser, parts: Parts) -> None:
        getattr(parts.kind, f"parse_{self.name}")(parser, parts)

    def print(self, printer: Printer, op: Operation) -> str:
        return str(getattr(op, f"print_{self.name}")(printer))


@dataclass
class Syntax(_Part):
    """Parts, each with the space that goes before it when it prints anything."""

    sequence: list[tuple[str, _Part]]

    def parse(self, parser: Parser, parts: Parts) -> None:
        for _, part in self.sequence:
            part.parse(parser, parts)

    def print(self, printer: Printer, op: Operation) -> str:
        pieces = []
        for space, part in self.sequence:
            if text := part.print(printer, op):
                pieces += [space, text]
        return "".join(pieces)


class _Optional(Syntax):
    def parse(self, parser: Parser, parts: Parts) -> None:
        start = parser.position
        found = self._leads(parser)
        parser.position = start
        if found:
            super().parse(parser, parts)

    def _leads(self, parser: Parser) -> bool:
        for n, (_, part) in enumerate(self.sequence):
            if isinstance(part, _Literal):
                if not parser.accept(part.text):
                    return False
            elif n > 0:
                break
            else:
                return parser.at("{") if isinstance(part, _Region) else parser.at_operand()
        return True

    def print(self, printer: Printer, op: Operation) -> str:
        present = any(part.is_present(op) for _, part in self.sequence)
        return super().print(printer, op) if present else ""


_compiled: dict[tuple[type[Operation], str], Syntax] = {}


def compile_syntax(kind: type[Operation], text: str | None = None) -> Syntax:
    text = text or kind.syntax or ""
    if (kind, text) in _compiled:
        return _compiled[kind, text]
    tokens = _TOKEN.finditer(text if text.startswith(("(", "<")) else f" {text}")
    return _compiled.setdefault((kind, text), Syntax(_Compiler(kind).sequence(tokens)))


class _Compiler:
    def __init__(self, kind: type[Operation]) -> None:
        self.kind = kind
        self.shown = {SEGMENT_SIZES}
        self.regions = self.successors = self.dictionaries = 0

    def sequence(self, tokens: Iterator[re.Match[str]]) -> list[tuple[str, _Part]]:
        sequence: list[tuple[str, _Part]] = []
        for token in tokens:
            if token["word"] == "}":
                break
            part = _Optional(self.sequence(tokens)) if token["word"] == "{" else self._part(token)
            sequence.append((token["space"], part))
        return sequence

    def _part(self, token: re.Match[str]) -> _Part:
        if token["call"]:
            return self._call(token["call"], re.findall(r"\w+", token["arguments"]))
        if name := token["field"]:
            if name in self.kind.operand_fields:
                return _Operands(name, self.kind.operand_fields[name].most == 1)
            return _Property(self._property(name))
        match token["word"]:
            case "attr-dict" | "attr-dict-with-keyword":
                self.dictionaries += 1
                return _Dictionary(self.shown, token["word"] != "attr-dict", self.dictionaries == 1)
            case "prop-dict":
                keys = set(self.kind.properties) - self.shown
                self.shown |= keys
                return _Properties(keys)
            case "results":
                return _Results(most_bare=1)
            case "result-list":
                return _Results(most_bare=0)
            case "signature":
                return _Signature()
            case "region" | "body":
                self.regions += 1
                return _Region(self.regions - 1, labelled=token["word"] == "region")
        return _Literal(token["word"])

    def _call(self, directive: str, arguments: list[str]) -> _Part:
        match directive, *arguments:
            case "type", "results":
                return _Results(most_bare=math.inf)
            case "type", name if name in self.kind.operand_fields:
                return _OperandTypes(name, single=False)
            case "successor", name:
                self.successors += 1
                return _Successor(self.successors - 1, name)
            case "mixed", static, dynamic:
                return _Mixed(self._property(static), dynamic)
            case "symbol", name:
                return _Symbol(self._property(name))
            case "visibility", name:
                return _Visibility(self._property(name))
            case "flag", word, name:
                return _Flag(self._property(name), word)
            case "custom", name, *properties:
                for shown in properties:
                    self._property(shown)
                return _Custom(name)
        raise TypeError(f"the syntax of {self.kind.name} misuses '{directive}'")

    def _property(self, name: str) -> Property[Any]:
        declared = self.kind.property_fields[name]
        self.shown.add(declared.key)
        return declared
