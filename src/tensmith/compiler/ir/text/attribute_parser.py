"""Reads types, attributes and locations, and the aliases that stand for them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from tensmith.compiler.ir import expr, types
from tensmith.compiler.ir.attributes import (
    UNIT,
    UNKNOWN,
    AffineMap,
    Attribute,
    DenseArray,
    DialectAttr,
    ElidedElements,
    FloatAttr,
    IntegerAttr,
    Location,
    SymbolRef,
    Verbatim,
    dim,
)
from tensmith.compiler.ir.text import elements
from tensmith.compiler.ir.text.affine_maps import parse_affine_map
from tensmith.compiler.ir.text.attribute_printer import BYTES, ELIDED, AttributePrinter, as_tag
from tensmith.compiler.ir.text.scanner import IDENTIFIER, STRING, Scanner
from tensmith.compiler.ir.types import DYNAMIC, ShapedType, StridedLayout, Type

RESOURCES = "{-#"
ALIAS = re.compile(r"[#!][\w$.-]+", re.ASCII)

_MAX_EXPANSION = 1 << 20  # characters that an alias may stand for, beyond the text's own length
_PLAIN_TYPE = re.compile(r"[a-z]+<[\w?]+>|[fi][0-9]+\b|index\b", re.ASCII)
_INTEGER_TYPE = re.compile(r"([su]?)i([1-9][0-9]{0,6})")
_ANY_RANK = re.compile(r"\*\s*x")
_DIMENSION = re.compile(r"(?:([0-9]{1,19})|\?|\[([0-9]{1,19})\])\s*x")
_LITERAL = re.compile(rf"\s*{STRING}|(?:[^>/]++|//[^\n]*)*+")
_BRACKET = re.compile(rf"{STRING}|->|>=|<=|[<>]")
_STRING_OR_ALIAS = re.compile(rf"{STRING}|{ALIAS.pattern}", re.ASCII)
_RESOURCE = re.compile(rf'({STRING}|[\w$.-]++)\s*:\s*"(0x[^"]*)"', re.ASCII)
_SYMBOL = re.compile(r"[\w$.-]+", re.ASCII)
_CONSTANTS = {"true": True, "false": False, "unit": UNIT}


@dataclass(frozen=True)
class _Alias:
    value: Attribute
    depth: int
    length: int  # of its text, with the aliases in that expanded


class AttributeParser(Scanner):
    def __init__(
        self, text: str, filename: str, first_line: int = 1, allow_elided: bool = False
    ) -> None:
        super().__init__(text, filename, first_line)
        self.allow_elided = allow_elided
        self.aliases: dict[str, _Alias] = {}
        self._expanded = 0
        self._plain_types: dict[str, Type] = {}

    def alias_definition(self) -> None:
        name = self.take(ALIAS, "the name of an alias")
        if name[0] in self.aliases:
            raise self.error(f"the alias {name[0]} is defined twice", name.start())
        self.expect("=")
        start, self.deepest, self._expanded = self.position, 0, 0
        value = self.type() if name[0][0] == "!" else self.attribute()
        length = self.position - start + self._expanded
        if isinstance(value, Location):  # flattened already, however long the chain
            self.aliases[name[0]] = _Alias(value, 0, 0)
        elif length > len(self.text) + _MAX_EXPANSION:
            raise self.error(f"the alias {name[0]} expands to too much text", name.start())
        else:
            self.aliases[name[0]] = _Alias(value, self.deepest, length)

    def _alias_or_dialect(self) -> Attribute:
        token = self.take(ALIAS, "a name after '#' or '!'")
        name = token[0]
        has_body = self.text.startswith("<", token.end())
        if name in self.aliases and not has_body:
            alias = self.aliases[name]
            self._expanded += alias.length
            with self.nested(alias.depth):
                return alias.value
        if not has_body and "." not in name:
            raise self.error(f"the alias {name} is not defined", token.start())
        body = self.angled() if has_body else None
        if name[0] == "!":
            return types.OpaqueType(name if body is None else f"{name}<{body}>")
        if name == BYTES and body:
            with self.reporting(token.start()):
                return elements.parse_hex(body.strip('"'))
        with self.nested():
            return DialectAttr(name[1:], body, self.type() if self.accept(":") else None)

    def angled(self) -> str:
        """The text between `<` and its `>`, with aliases spelled out."""
        start, depth = self.position, 0
        if not self.at("<"):
            raise self.expected("'<'")
        for token in _BRACKET.finditer(self.text, start):
            depth += (token[0] == "<") - (token[0] == ">")
            if depth == 0:
                self.move_to(token.end())
                body = self.text[start + 1 : token.start()].strip()
                return _STRING_OR_ALIAS.sub(self._spell_alias, body)
        raise self.error("this '<' is never closed")

    def _spell_alias(self, token: re.Match[str]) -> str:
        if token[0] not in self.aliases:
            return token[0]
        self._expanded += self.aliases[token[0]].length
        return AttributePrinter().attribute(self.aliases[token[0]].value)

    @contextmanager
    def reporting(self, position: int) -> Iterator[None]:
        """Makes a diagnostic of the `ValueError` that a bad number or literal raises."""
        try:
            yield
        except ValueError as error:
            raise self.error(str(error), position) from None

    def type(self) -> Type:
        plain = _PLAIN_TYPE.match(self.text, self.position)
        if plain and plain[0] in self._plain_types:
            self.move_to(plain.end())
            return self._plain_types[plain[0]]
        type = self._type()
        if plain:
            self._plain_types[plain[0]] = type
        return type

    def _type(self) -> Type:
        if self.at("!"):
            type: Type = self._alias_or_dialect()
            return type
        if self.at("("):
            return self._function_type()
        token = self.take(IDENTIFIER, "a type")
        word = token[0]
        if word in types.NAMED:
            return types.NAMED[word]
        if integer := _INTEGER_TYPE.fullmatch(word):
            return types.IntegerType(int(integer[2]), integer[1])
        if word in ("tensor", "memref", "vector"):
            with self.nested():
                return self._shaped_type(word)
        if word in ("complex", "tuple"):
            text = f"{word}<{self.angled()}>"
            return types.COMPLEX.get(text) or types.OpaqueType(text)
        raise self.error(f"expected a type, but found '{word}'", token.start())

    def signature(self) -> types.FunctionType:
        start, type = self.position, self.type()
        if not isinstance(type, types.FunctionType):
            raise self.error(f"expected a function type, but found {type}", start)
        return type

    def _function_type(self) -> types.FunctionType:
        with self.nested():
            inputs = self.enclosed("(", self.type, ")")
            self.expect("->")
            return types.FunctionType(tuple(inputs), tuple(self.result_types()))

    def result_types(self) -> list[Type]:
        """One type, or any number in parentheses."""
        return self.enclosed("(", self.type, ")") if self.at("(") else [self.type()]

    def _shaped_type(self, keyword: str) -> ShapedType:
        self.expect("<")
        start = self.position
        unranked = keyword != "vector" and self.match(_ANY_RANK)
        sizes = [] if unranked else list(iter(lambda: self.match(_DIMENSION), None))
        shape = tuple(int(size[1] or size[2] or DYNAMIC) for size in sizes)
        shape = types.UNRANKED if unranked else shape
        scalable = tuple(axis for axis, size in enumerate(sizes) if size[2])
        element = self.type()
        allowed = min(shape, default=1) > 0 if keyword == "vector" else not scalable
        if not allowed:
            raise self.error(f"a {keyword} cannot have this shape", start)
        if max(shape, default=0) >= 2**63:
            raise self.error(f"a size must be less than 2^63, but one is {max(shape)}", start)
        if isinstance(element, ShapedType | types.FunctionType):
            raise self.error(f"a {keyword} of {element} is not supported", start)
        type: ShapedType
        if keyword == "vector":
            type = types.VectorType(shape, element, scalable)
        elif keyword == "tensor":
            type = types.TensorType(shape, element, as_tag(self._extra()))
        else:
            type = self._memref_type(shape, element)
        self.expect(">")
        return type

    def _extra(self) -> Attribute:
        return self.attribute() if self.accept(",") else None

    def _memref_type(self, shape: tuple[int, ...], element: Type) -> types.MemRefType:
        start, layout, space = self.position, None, self._extra()
        if isinstance(space, StridedLayout | AffineMap):
            if shape == types.UNRANKED:
                raise self.error("a memref of unknown rank has no layout", start)
            with self.reporting(start):
                layout = _layout(space, len(shape))
            space = self._extra()
        return types.MemRefType(shape, element, layout, as_tag(space or None))

    def attribute(self, type: Type | None = None) -> Attribute:
        """With `type`, a number or constant is of that type, and the text does not repeat it."""
        if self.at("#"):
            return self._alias_or_dialect()
        if self.at('"'):
            return self.string()
        if self.at("@"):
            return self.symbol_reference()
        if self.at("["):
            with self.nested():
                return tuple(self.enclosed("[", self.attribute, "]"))
        if self.at("{"):
            return self.dictionary()
        word = IDENTIFIER.match(self.text, self.position)
        if word:
            return self._worded_attribute(word, type)
        return self.type() if self.at("(") or self.at("!") else self._number(type)

    def _worded_attribute(self, word: re.Match[str], type: Type | None) -> Attribute:
        if word[0] == "loc":
            return self.source_location()
        self.move_to(word.end())
        match word[0]:
            case "true" | "false" | "unit":
                return _CONSTANTS[word[0]]
            case "dense":
                return self._dense(type)
            case "dense_resource":
                return self._dense_resource(type)
            case "array":
                return self._dense_array()
            case "strided":
                return self._strided_layout()
            case "affine_set":
                return Verbatim(f"affine_set<{self.angled()}>")
            case "affine_map":
                self.expect("<")
                parsed = parse_affine_map(self)
                self.expect(">")
                return parsed
        self.position = word.start()
        return self.type()

    def _number(self, type: Type | None) -> Attribute:
        token = self.take(elements.NUMBER, "an attribute")
        if type is None:
            implied = types.f64 if "." in token[0] else types.i64
            type = self.type() if self.accept(":") else implied
        with self.reporting(token.start()):
            value = elements.parse_number(token[0], type)
        if isinstance(type, types.FloatType):
            return FloatAttr(value, type)
        if type == types.i1:
            return bool(value)
        return value if type == types.i64 else IntegerAttr(int(value), type)

    def dictionary(self) -> dict[str, Attribute]:
        entries: dict[str, Attribute] = {}

        def entry() -> None:
            start, key = self.position, self.name()
            if key in entries or not key:
                raise self.error(f"the key '{key}' is empty or given twice", start)
            entries[key] = self.attribute() if self.accept("=") else UNIT

        with self.nested():
            self.enclosed("{", entry, "}")
        return entries

    def symbol_name(self) -> str:
        self.expect("@")
        return self.string() if self.at('"') else self.take(_SYMBOL, "a symbol's name")[0]

    def symbol_reference(self) -> SymbolRef:
        names = [self.symbol_name()]
        while self.accept("::"):
            names.append(self.symbol_name())
        return SymbolRef(names[0], tuple(names[1:]))

    def _constant_type(self, type: Type | None) -> ShapedType:
        start = self.position
        if type is None:
            self.expect(":")
            start, type = self.position, self.type()
        if not isinstance(type, types.TensorType | types.VectorType):
            raise self.error(f"expected a tensor or vector type, but found {type}", start)
        with self.reporting(start):
            elements.check_constant_type(type)
        return type

    def _dense(self, type: Type | None) -> Attribute:
        self.expect("<")
        literal = self.take(_LITERAL, "a literal")
        self.expect(">")
        shaped = self._constant_type(type)
        with self.reporting(literal.start()):
            return elements.parse_literal(literal[0], shaped)

    def _dense_resource(self, type: Type | None) -> Attribute:
        self.expect("<")
        start, name = self.position, self.name()
        self.expect(">")
        shaped = self._constant_type(type)
        if name not in self._resources:
            if self.allow_elided:
                return ElidedElements(name, shaped)
            missing = "was elided" if name == ELIDED else f"'{name}' is not in the file"
            raise self.error(f"the constant's data {missing}", start)
        with self.reporting(start):
            blob = memoryview(elements.parse_hex(self._resources[name][2]))
            return elements.from_bytes(blob[4:], shaped)  # a blob starts with its alignment

    @cached_property
    def _resources(self) -> dict[str, re.Match[str]]:
        start = self.text.rfind(RESOURCES)
        blobs = _RESOURCE.finditer(self.text, start) if start >= 0 else ()
        return {blob[1].strip('"'): blob for blob in blobs}

    def _dense_array(self) -> DenseArray:
        self.expect("<")
        start, element = self.position, self.type()
        tokens = []
        if self.accept(":"):
            tokens = self.separated(lambda: self.take(elements.NUMBER, "a number")[0])
        self.expect(">")
        with self.reporting(start):
            values = tuple(elements.parse_number(token, element) for token in tokens)
        return DenseArray(values, element)  # type: ignore[arg-type]

    def _strided_layout(self) -> StridedLayout:
        def entry() -> int:
            return DYNAMIC if self.accept("?") else self.integer()

        self.expect("<")
        strides, offset = self.enclosed("[", entry, "]"), 0
        if self.accept(","):
            self.expect("offset")
            self.expect(":")
            offset = entry()
        self.expect(">")
        return StridedLayout(tuple(strides), offset)

    def source_location(self) -> Location:
        """Reads `loc(...)`, and keeps the first name and the first place in it."""
        self.expect("loc")
        self.expect("(")
        location = self._location()
        self.expect(")")
        return location

    def _location(self) -> Location:
        start = self.position
        with self.nested():
            if self.accept("unknown"):
                return UNKNOWN
            if self.accept("callsite"):
                self.expect("(")
                callee = self._location()
                self.expect("at")
                parts = [callee, self._location()]
                self.expect(")")
            elif self.accept("fused"):
                if self.at("<"):
                    self.angled()
                parts = self.enclosed("[", self._location, "]")
            elif self.at("#"):
                parts = [self._alias_or_dialect()]
                if not isinstance(parts[0], Location):
                    raise self.error("this alias is not a location", start)
            else:
                parts = self._named_location()
        place = next((part for part in parts if part.file), UNKNOWN)
        layer = next((part.layer for part in parts if part.layer), None)
        return Location(layer, place.file, place.line, place.column)

    def _named_location(self) -> list[Location]:
        name = self.string()
        if self.accept(":"):
            line, column = self.integer(), self.integer() if self.accept(":") else 0
            if self.accept("to"):  # the end of a range
                if not self.at(":"):
                    self.integer()
                self.expect(":")
                self.integer()
            return [Location(None, name, line, column)]
        return [Location(name), *(self.enclosed("(", self._location, ")") if self.at("(") else ())]


def _layout(layout: StridedLayout | AffineMap, rank: int) -> StridedLayout | None:
    """Writes a layout map as strides; a symbol in it stands for a dynamic one."""
    if (layout.dims if isinstance(layout, AffineMap) else len(layout.strides)) != rank:
        raise ValueError(f"the layout does not have the memref's rank, {rank}")
    if isinstance(layout, StridedLayout):
        return layout
    if layout.is_identity:
        return None
    strides = [expr.stride_of(result, dim(n)) for result in layout.results for n in range(rank)]
    if len(layout.results) != 1 or None in strides:
        raise ValueError("only strided layouts are supported")
    [offset] = types.static_shape(layout([0] * rank))
    return StridedLayout(types.static_shape(strides), offset)
