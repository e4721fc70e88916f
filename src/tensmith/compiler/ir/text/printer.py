"""Writes ops, blocks and regions."""

from collections import Counter
from collections.abc import Collection, Iterable

from tensmith.compiler.ir.attributes import AffineMap
from tensmith.compiler.ir.core import (
    SEGMENT_SIZES,
    Block,
    Operation,
    Region,
    UnregisteredOp,
    Use,
    Value,
)
from tensmith.compiler.ir.text.attribute_printer import AttributePrinter, quote, spell_location
from tensmith.compiler.ir.text.syntax import compile_syntax
from tensmith.compiler.ir.types import FunctionType

_DEFAULT_DIALECTS = {"builtin.module": "builtin.", "func.func": "func."}


def to_text(
    op: Operation,
    generic: bool = False,
    locations: bool = False,
    elide_above: int | None = None,
    inline_maps: bool = False,
) -> str:
    """The custom forms are for valid IR; the generic form shows any."""
    printer = Printer(generic, locations, elide_above, inline_maps)
    text = printer.operation(op)
    return "".join([*(f"{alias} = {map}\n" for map, alias in printer.maps.items()), text, "\n"])


class Printer(AttributePrinter):
    """Values and blocks get their names when they are first mentioned."""

    def __init__(
        self,
        generic: bool = False,
        locations: bool = False,
        elide_above: int | None = None,
        inline_maps: bool = False,
    ) -> None:
        super().__init__(elide_above)
        self.generic = generic
        self.locations = locations
        self.inline_maps = inline_maps
        self.maps: dict[AffineMap, str] = {}
        self.indent = ""
        self._names: dict[Value | Operation | Block, str] = {}
        self._counts: Counter[str] = Counter()

    def affine_map(self, map: AffineMap) -> str:
        if self.inline_maps:
            return str(map)
        return self.maps.setdefault(map, f"#map{len(self.maps) or ''}")

    def _name(self, named: Value | Operation | Block, prefix: str) -> str:
        if named not in self._names:
            hint = named.name_hint() if isinstance(named, Operation) else None
            stem = prefix + (hint or "")
            count = self._counts[stem]
            self._counts[stem] += 1
            if hint:
                self._names[named] = f"{stem}_{count - 1}" if count else stem
            else:
                self._names[named] = f"{stem}{count}"
        return self._names[named]

    def value(self, value: Value) -> str:
        if isinstance(value.owner, Block):
            return self._name(value, "%arg")
        name = self._name(value.owner, "%")
        return name if len(value.owner.results) == 1 else f"{name}#{value.index}"

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.value, values))

    def types(self, values: Iterable[Value]) -> str:
        return ", ".join([str(value.type) for value in values])

    def arguments(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.value(value)}: {value.type}" for value in values)

    def assignments(self, arguments: Iterable[Value], values: Iterable[Value]) -> str:
        pairs = zip(map(self.value, arguments), map(self.value, values), strict=True)
        return f"({', '.join(map(' = '.join, pairs))})"

    def signature(self, op: Operation) -> str:
        inputs, results = (tuple(v.type for v in values) for values in (op.operands, op.results))
        return str(FunctionType(inputs, results))

    def label(self, block: Block) -> str:
        return self._name(block, "^bb")

    def successor(self, block: Block, uses: Iterable[Use]) -> str:
        label, values = self.label(block), [use.value for use in uses]
        return f"{label}({self.values(values)} : {self.types(values)})" if values else label

    def operation(self, op: Operation) -> str:
        results = self._results(op)
        # The names inside an isolated op are free again after it.
        counts = self._counts.copy() if op.isolated else self._counts
        text = self._generic_op(op) if self.generic or op.syntax is None else self._custom_op(op)
        self._counts = counts
        location = f" {spell_location(op.location)}" if self.locations else ""
        return results + text + location

    def _results(self, op: Operation) -> str:
        if not op.results:
            return ""
        name, count = self._name(op, "%"), len(op.results)
        return f"{name} = " if count == 1 else f"{name}:{count} = "

    def _generic_op(self, op: Operation) -> str:
        text = f"{quote(op.name)}({self.values(op.operands)})"
        if op.successors:
            text += f"[{', '.join(map(self.label, op.successors))}]"
        own = (*op.properties, SEGMENT_SIZES)
        if isinstance(op, UnregisteredOp):
            own = op.own_properties
        if properties := {key: value for key, value in op.attributes.items() if key in own}:
            text += f" <{self.dictionary(properties)}>"
        if op.regions:
            text += f" ({', '.join([self._region(region, True, ()) for region in op.regions])})"
        if attributes := {key: value for key, value in op.attributes.items() if key not in own}:
            text += f" {self.dictionary(attributes)}"
        return f"{text} : {self.signature(op)}"

    def _custom_op(self, op: Operation) -> str:
        parent = op.parent_op
        home = parent.name if parent else "builtin.module"
        name = op.name.removeprefix(_DEFAULT_DIALECTS.get(home, ""))
        return name + compile_syntax(type(op)).print(self, op)

    def region(self, region: Region, arguments: bool = False) -> str:
        """A region of a custom form. The first block's arguments are shown only on request."""
        entry, owner = region.blocks[0], region.parent
        implied = []
        if owner and owner.implicit_terminator and not self.locations:
            end = entry.terminator
            if not (end.uses or end.attributes or end.regions):
                implied = [end]
        return self._region(region, arguments and bool(entry.arguments), implied)

    def _region(self, region: Region, entry_label: bool, implied: Collection[Operation]) -> str:
        outer = self.indent
        self.indent += "  "
        if len(region.blocks) > 1:
            for block in region.blocks:
                self.label(block)
        lines = ["{"]
        for n, block in enumerate(region.blocks):
            if n or (entry_label and (block.arguments or block.first is None)):
                label = self.label(block) if len(region.blocks) > 1 else "^bb0"
                arguments = f"({self.arguments(block.arguments)})" if block.arguments else ""
                lines.append(f"{outer}{label}{arguments}:")
            lines += [self.indent + self.operation(op) for op in block.ops if op not in implied]
        self.indent = outer
        return "\n".join([*lines, outer + "}"])
