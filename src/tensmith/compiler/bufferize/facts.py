"""How contents flow through one function. None of this depends on what is put in place."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.bufferize.context import Context
from tensmith.compiler.bufferize.interface import (
    Alias,
    Model,
    Unknown,
    model_for,
    owner_of,
    tensor_uses,
)
from tensmith.compiler.bufferize.order import Order
from tensmith.compiler.bufferize.windows import Place
from tensmith.compiler.ir import Block, Operation, Region, Use, Value

# A value that chooses among more is taken as a definition itself, which is safe and stays linear.
_MAX_DEFINITIONS = 16

Source = tuple[Use, Alias]
"""An operand whose buffer a value may use, and how."""


class Facts:
    def __init__(self, scope: Operation, context: Context) -> None:
        self.scope = scope
        self.context = context
        self.options = context.options
        self.order = Order(scope)
        self.models = {op: self._model(op) for op in self.order.ops}
        self.uses = [use for op in self.order.ops for use in tensor_uses(op)]
        self.writes = {use for use in self.uses if self.models[use.op].writes(use)}
        self.aliases = {use: self.models[use.op].aliases(use) for use in self.uses}
        self._sources: dict[Value, list[Source]] = defaultdict(list)
        for use, aliases in self.aliases.items():
            for alias in aliases:
                self._sources[alias.value].append((use, alias))
        # Both are filled in the order that finds each answer's parts known, so nothing recurses.
        self._definitions: dict[Value, Sequence[Value]] = {}
        for value in self.order.tensors:
            self._definitions[value] = self._find_definitions(value)
        self._is_read: dict[Value, bool] = {}
        for value in reversed(self.order.tensors):
            self.is_read(value)

    def _model(self, op: Operation) -> Model[Any]:
        kind = model_for(op)
        decider = _decider(op)
        is_own_scope = op.isolated and op is not self.scope and not kind.keeps_tensors
        if is_own_scope or self.is_filtered_out(op) or model_for(decider) is Unknown:
            return Unknown(op, self)
        if not kind.multi_block and any(len(region.blocks) > 1 for region in op.regions):
            raise op.error("has a region of several blocks, which it cannot bufferize")
        model = kind(op, self)
        model.check()
        return model

    def is_filtered_out(self, op: Operation) -> bool:
        """Whether the options ask that `op` stay as it is."""
        op = _decider(op)
        at_boundary = model_for(op).at_function_boundary
        if at_boundary and not self.options.bufferize_function_boundaries:
            return True
        return not self.options.allows(op)

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.scope)

    def model_of(self, value: Value) -> Model[Any]:
        return self.models[owner_of(value)]

    def is_known(self, op: Operation) -> bool:
        """Whether `op` will work on buffers."""
        return op in self.models and not isinstance(self.models[op], Unknown)

    def sources(self, value: Value) -> Sequence[Source]:
        return self._sources.get(value, ())

    def reads(self, use: Use) -> bool:
        return self.models[use.op].reads(use)

    def needs_contents(self, use: Use) -> bool:
        """Whether the op reads the operand, or makes a view of it that is read."""
        return self.reads(use) or any(map(self.is_read, self._views(use)))

    def _views(self, use: Use) -> list[Value]:
        return [] if use in self.writes else [alias.value for alias in self.aliases[use]]

    def is_read(self, value: Value) -> bool:
        """Whether any op reads `value`, itself or through views."""
        seen, pending = {value}, [value]
        while pending:
            current = pending.pop()
            known = self._is_read.get(current)
            if known or (known is None and any(map(self.reads, current.uses))):
                self._is_read[value] = True
                return True
            if known is None:
                views = {view for use in current.uses for view in self._views(use)} - seen
                seen |= views
                pending += views
        self._is_read |= dict.fromkeys(seen, False)
        return False

    def definitions(self, value: Value) -> Sequence[Value]:
        """The values whose contents `value` shows; none if its contents are undefined."""
        return self._definitions.get(value, (value,))

    def _find_definitions(self, value: Value) -> Sequence[Value]:
        if value.op is None or self.model_of(value).defines(value):
            return (value,)
        found = (d for use, _ in self.sources(value) for d in self.definitions(use.value))
        distinct = tuple(dict.fromkeys(found))
        return distinct if len(distinct) <= _MAX_DEFINITIONS else (value,)

    def always_derives(
        self,
        value: Value,
        is_origin: Callable[[Value], bool],
        earliest: Value,
        follows: Callable[[Use, Alias], bool] = lambda use, alias: True,
    ) -> bool:
        """Whether every path back through aliases meets an origin. None precedes `earliest`."""
        limit = self.order.defined_at(earliest)
        seen, pending = {value}, [value]
        while pending:
            current = pending.pop()
            if is_origin(current):
                continue
            sources = self.sources(current)
            if not sources or self.order.defined_at(current) < limit:
                return False
            if not self.is_known(owner_of(current)) or not all(follows(*s) for s in sources):
                return False
            earlier = {use.value for use, _ in sources} - seen
            seen |= earlier
            pending += earlier
        return True

    @cached_property
    def places(self) -> dict[Value, Place]:
        """Each tensor as a part of the earliest one that it comes from by slices and updates."""
        places: dict[Value, Place] = {}
        for value in self.order.tensors:
            places[value] = Place(value)
            if value.op is None or len(self.sources(value)) != 1:
                continue
            [(use, alias)] = self.sources(value)
            model, outer = self.models[use.op], places.get(use.value, Place(use.value))
            if alias.equivalent and model.keeps_indices(use, value):
                places[value] = outer
            elif use not in self.writes and (window := model.window(use)):
                places[value] = outer.narrowed(window)
        return places

    def parallel_region(self, block: Block) -> Region | None:
        """The innermost region around `block` whose runs may overlap."""
        around = self.order.regions_around(block)
        return next((region for region, op in around if self.models[op].is_parallel(region)), None)

    def loop_between(self, definition: Value, op: Operation) -> Operation | None:
        """The outermost loop that can run `op` again without making `definition` anew."""
        loop = None
        for region, parent in self.order.regions_around(op.block):
            if self.order.contains(parent, owner_of(definition)):
                break
            if self.models[parent].repeats(region):
                loop = parent
        return loop


def _decider(op: Operation) -> Operation:
    """The op on which it depends whether `op` is bufferized."""
    return next((o for o in op.ancestors() if not model_for(o).goes_with_parent), op)
