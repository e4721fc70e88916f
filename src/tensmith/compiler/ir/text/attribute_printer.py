"""Writes attributes and locations."""

import re
from collections.abc import Mapping

from tensmith.compiler.ir import types
from tensmith.compiler.ir.attributes import (
    UNIT,
    AffineMap,
    Attribute,
    DenseArray,
    DenseElements,
    DialectAttr,
    ElidedElements,
    FloatAttr,
    IntegerAttr,
    Location,
    SymbolRef,
    UnitAttr,
    Verbatim,
)
from tensmith.compiler.ir.text.elements import spell_literal, spell_number
from tensmith.compiler.ir.text.scanner import IDENTIFIER
from tensmith.errors import InternalError

BYTES = "#tensmith.bytes"
ELIDED = "__elided__"

_NEEDS_ESCAPE = re.compile(r'[^ -~]|["\\]')


def quote(text: str) -> str:
    def escape(character: re.Match[str]) -> str:
        return "".join(f"\\{byte:02X}" for byte in character[0].encode(errors="replace"))

    return f'"{_NEEDS_ESCAPE.sub(escape, text)}"'


def spell_name(name: str) -> str:
    return name if IDENTIFIER.fullmatch(name) else quote(name)


def spell_location(location: Location) -> str:
    place = f"{quote(location.file)}:{location.line}:{location.column}" if location.file else ""
    if location.layer and place:
        return f"loc({quote(location.layer)}({place}))"
    return f"loc({quote(location.layer) if location.layer else place or 'unknown'})"


class AttributePrinter:
    """Leaves out the data of constants with more than `elide_above` elements, splats aside."""

    def __init__(self, elide_above: int | None = None) -> None:
        self.elide_above = elide_above

    def attribute(self, attribute: Attribute) -> str:
        match attribute:
            case bool():
                return spell_number(attribute, types.i1)
            case int():
                return f"{attribute} : i64"
            case IntegerAttr(value, types.i1):
                return spell_number(value, types.i1)
            case IntegerAttr(value, type) | FloatAttr(value, type):
                return f"{spell_number(value, type)} : {type}"
            case str():
                return quote(attribute)
            case tuple():
                return f"[{', '.join(map(self._item, attribute))}]"
            case dict():
                return self.dictionary(attribute)
            case AffineMap():
                return self.affine_map(attribute)
            case DenseElements() | ElidedElements():
                return f"{self.elements(attribute)} : {attribute.type}"
            case DenseArray(values, element):
                numbers = ", ".join(spell_number(value, element) for value in values)
                return f"array<{element}{': ' if values else ''}{numbers}>"
            case SymbolRef(name, nested):
                return "::".join(f"@{spell_name(part)}" for part in (name, *nested))
            case types.Type() | types.StridedLayout() | DialectAttr() | Verbatim():
                return str(attribute)
            case UnitAttr():
                return "unit"
            case bytes():
                return f'{BYTES}<"0x{attribute.hex().upper()}">'
            case Location():
                return spell_location(attribute)
        raise InternalError(f"{attribute!r} is no attribute")

    def _item(self, attribute: Attribute) -> str:
        return str(attribute) if type(attribute) is int else self.attribute(attribute)

    def affine_map(self, map: AffineMap) -> str:
        return str(map)

    def elements(self, constant: DenseElements | ElidedElements) -> str:
        """A constant without its type."""
        if isinstance(constant, ElidedElements):
            return f"dense_resource<{spell_name(constant.name)}>"
        limit = self.elide_above
        if limit is not None and constant.array.size > limit and not constant.is_splat:
            return f"dense_resource<{ELIDED}>"
        return f"dense<{spell_literal(constant)}>"

    def dictionary(self, entries: Mapping[str, Attribute]) -> str:
        def entry(key: str) -> str:
            value = entries[key]
            return spell_name(key) + ("" if value == UNIT else f" = {self.attribute(value)}")

        return f"{{{', '.join(map(entry, sorted(entries)))}}}"


def as_tag(attribute: Attribute) -> Attribute:
    """An encoding or memory space as a type holds it: hashable, and spelled by `str`."""
    plain = attribute is None or type(attribute) in (int, IntegerAttr, DialectAttr)
    return attribute if plain else Verbatim(AttributePrinter().attribute(attribute))
