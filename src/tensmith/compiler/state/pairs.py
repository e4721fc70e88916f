"""Reads `state={"past.*": "present.*"}`: which outputs go back to which inputs, and what grows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import func, tsm
from tensmith.compiler.ir import DYNAMIC, Attribute, Index, Operation, TensorType, Value
from tensmith.errors import CompileError
from tensmith.formats.patterns import matches

_LISTED_NAMES = 6


class Port(NamedTuple):
    """An input or an output of an entry point."""

    name: str
    value: Value
    position: int
    attributes: Mapping[str, Attribute]

    def dim_name(self, axis: int) -> str:
        names = self.attributes.get(tsm.DIMS)
        return names[axis] if names else ""

    @property
    def declared_shape(self) -> list[int | str | None]:
        """As `shapes=` spells it."""
        axes = enumerate(self.value.shaped.shape)
        return [(self.dim_name(n) or None) if size == DYNAMIC else size for n, size in axes]

    @property
    def dynamic_axes(self) -> list[int]:
        shape = self.value.type.shape if isinstance(self.value.type, TensorType) else ()
        return [axis for axis, size in enumerate(shape) if size == DYNAMIC]


class Entry:
    """An entry point's inputs and outputs, by name."""

    def __init__(self, function: func.FunctionLike) -> None:
        if len(function.returns) != 1:
            raise CompileError(f"state= needs @{function.sym_name} to have a single return")
        self.function = function
        self.inputs = dict(_ports("input", function.body.arguments, function.arg_attrs))
        self.outputs = dict(_ports("output", function.returns[0].values, function.res_attrs))
        self.shapes = Shapes(function)


def _ports(
    prefix: str, values: list[Value], attributes: func.AttributeDicts
) -> Iterator[tuple[str, Port]]:
    for n, value in enumerate(values):
        own = attributes[n] if attributes else {}
        name = own.get(tsm.NAME, f"{prefix}{n}")
        yield name, Port(name, value, n, own)


@dataclass
class Pair:
    """One tensor of state. An entry point may take it, return it, or do both."""

    name: str
    inputs: dict[Entry, Port]
    outputs: dict[Entry, Port]
    axis: int | None = None
    """The axis whose length changes."""
    batch_axis: int | None = None
    """If the state has rows: the axis that counts those of a call."""

    @property
    def declared(self) -> Port:
        return next(iter(self.inputs.values()))

    @property
    def updaters(self) -> list[Entry]:
        return [entry for entry in self.inputs if entry in self.outputs]

    @property
    def stored_order(self) -> list[int]:
        """The axes as they lie in memory, where rows come first."""
        return sorted(range(self.declared.value.shaped.rank), key=lambda n: n != self.batch_axis)

    def growth(self, entry: Entry, axis: int) -> Index:
        """What a call adds to the length of `axis`; if it ignores the old one, the new length."""
        if entry not in self.outputs:
            return 0
        before = entry.shapes.of(self.inputs[entry].value)[axis] if entry in self.inputs else 0
        return entry.shapes.of(self.outputs[entry].value)[axis] - before


def find_pairs(
    module: Operation, patterns: Mapping[str, str], by_row: bool = False
) -> tuple[list[Entry], list[Pair]]:
    entries = [Entry(op) for op in module.find(func.FunctionLike) if op.is_public]
    inputs = list(dict.fromkeys(name for entry in entries for name in entry.inputs))
    sources: dict[str, str] = {}
    for pattern, template in patterns.items():
        if not (matched := dict(_matches(pattern, template, inputs))):
            raise CompileError(f"state names {pattern!r}, but the inputs are {_listed(inputs)}")
        if twice := matched.keys() & sources.keys():
            raise CompileError(f"state names the input {min(twice)!r} twice")
        sources |= matched
    pairs = [_pair(name, output, entries) for name, output in sources.items()]
    for pair in pairs:
        if by_row:
            _find_rows(pair, sources)
        else:
            pair.axis = _growing_axis(pair, sources)
    return entries, pairs


def _matches(pattern: str, template: str, names: list[str]) -> Iterator[tuple[str, str]]:
    if pattern.count("*") != template.count("*"):
        raise CompileError(f"state needs as many * in {template!r} as in {pattern!r}")
    for match in matches(pattern, names):
        pieces = zip(template.split("*"), (*match.groups(), ""), strict=True)
        yield match.string, "".join(fixed + free for fixed, free in pieces)


def _pair(name: str, output: str, entries: list[Entry]) -> Pair:
    pair = Pair(
        name,
        {entry: entry.inputs[name] for entry in entries if name in entry.inputs},
        {entry: entry.outputs[output] for entry in entries if output in entry.outputs},
    )
    if not pair.outputs:
        known = _listed([*dict.fromkeys(name for entry in entries for name in entry.outputs)])
        raise CompileError(f"state feeds {output!r} back to {name!r}, but the outputs are {known}")
    declared = pair.declared.value.type
    for port in (*pair.inputs.values(), *pair.outputs.values()):
        if not _fits(port.value.type, declared):
            raise CompileError(
                f"the state {name!r} is a {declared}, but {port.name!r} is a {port.value.type}; "
                "both must be tensors that differ only in dynamic sizes"
            )
    return pair


def _fits(a: object, b: object) -> bool:
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return False
    sizes = zip(a.shape, b.shape, strict=False)
    return (a.element, a.rank) == (b.element, b.rank) and all(
        m == n or DYNAMIC in (m, n) for m, n in sizes
    )


def _growing_axis(pair: Pair, states: Mapping[str, str]) -> int | None:
    dynamic, updating = pair.declared.dynamic_axes, pair.updaters
    if not updating:  # One entry point sets it for another to read, as an encoder does.
        return dynamic[-1] if dynamic else None

    def grows(entry: Entry, axis: int) -> bool:
        others = (port for port in entry.inputs.values() if port.name not in states)
        shared = {port.dim_name(n) for port in others for n in port.dynamic_axes} - {""}
        return pair.inputs[entry].dim_name(axis) not in shared and pair.growth(entry, axis) != 0

    axes = [axis for axis in dynamic if any(grows(entry, axis) for entry in updating)]
    if len(axes) > 1:
        raise CompileError(
            f"the state {pair.name!r} may change its size along the axes {axes}, "
            "but only one can grow; pin the others with shapes="
        )
    return axes[0] if axes else None


def _find_rows(pair: Pair, states: Mapping[str, str]) -> None:
    """An entry point may pin the batch, so the one that leaves the most open declares the state."""
    pair.inputs = dict(sorted(pair.inputs.items(), key=lambda item: -len(item[1].dynamic_axes)))
    dynamic = pair.declared.dynamic_axes
    pair.axis = _growing_axis(pair, states) if pair.updaters or len(dynamic) > 1 else None
    batches = [axis for axis in dynamic if axis != pair.axis]
    if len(batches) != 1:
        advice = "pin the others with shapes=" if batches else "export it with a dynamic batch"
        raise CompileError(
            f"with rows, the state {pair.name!r} needs one dynamic axis for the batch, "
            f"but has {len(batches)} that do not grow; {advice}"
        )
    [pair.batch_axis] = batches


def batch_pins(entry: Entry, pairs: list[Pair]) -> dict[str, tuple[int | str | None, ...]]:
    """Shapes that fix at 1 whatever else is dynamic in the state, wherever the inputs have it."""
    open_axes = [
        (side[entry], axis)
        for pair in pairs
        for side in (pair.inputs, pair.outputs)
        for axis in pair.declared.dynamic_axes
        if entry in side and axis not in (pair.axis, pair.batch_axis)
    ]
    names = {port.dim_name(axis) for port, axis in open_axes} - {""}
    places = {(port.value, axis) for port, axis in open_axes}
    pins = {}
    for port in entry.inputs.values():
        dynamic = port.dynamic_axes
        if pinned := [n for n in dynamic if (port.value, n) in places or port.dim_name(n) in names]:
            shape = enumerate(port.declared_shape)
            pins[port.name] = tuple(1 if n in pinned else size for n, size in shape)
    return pins


def _listed(names: list[str]) -> str:
    more = ", ..." if len(names) > _LISTED_NAMES else ""
    return ", ".join(map(repr, names[:_LISTED_NAMES])) + more or "none"
