"""Values, ops, blocks and regions, with the use-def links between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from tensmith.compiler.ir.attributes import UNKNOWN, Attribute, DenseArray, Location
from tensmith.compiler.ir.diagnostics import Diagnostic
from tensmith.compiler.ir.kinds import Kind
from tensmith.compiler.ir.types import ShapedType, Type, i32

if TYPE_CHECKING:
    from tensmith.compiler.ir.fields import OperandGroup, Property

OpT = TypeVar("OpT", bound="Operation")

SEGMENT_SIZES = "operandSegmentSizes"

_ORDER_GAP = 1 << 40  # between the numbers of neighbouring ops, so that new ones fit in


class Value:
    """The `index`-th result of an op, or argument of a block."""

    __slots__ = ("index", "op", "owner", "type", "uses")

    def __init__(self, type: Type, owner: Operation | Block, index: int) -> None:
        self.type = type
        self.owner = owner
        self.op = owner if isinstance(owner, Operation) else None
        """The op that defines this value; None for a block argument."""
        self.index = index
        self.uses: dict[Use, None] = {}  # an ordered set

    @property
    def block(self) -> Block:
        return self.owner if isinstance(self.owner, Block) else self.owner.block

    @property
    def shaped(self) -> ShapedType:
        """The type, for a value that is known to be a tensor, memref or vector."""
        assert isinstance(self.type, ShapedType), self.type
        return self.type

    @property
    def users(self) -> list[Operation]:
        return list(dict.fromkeys(use.op for use in self.uses))

    def replace_with(self, other: Value, where: Callable[[Use], bool] | None = None) -> None:
        for use in [use for use in self.uses if where is None or where(use)]:
            use.set(other)

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'argument'} #{self.index} : {self.type}>"


class Use:
    """The `index`-th operand of `op`."""

    __slots__ = ("index", "op", "value")

    def __init__(self, op: Operation, index: int, value: Value) -> None:
        self.op = op
        self.index = index
        self.value = value
        value.uses[self] = None

    def set(self, value: Value) -> None:
        del self.value.uses[self]
        self.value = value
        value.uses[self] = None


class Operation:
    """An op. A subclass registers itself under its MLIR name, and declares its fields:

        class ExtractOp(Operation, name="tensor.extract"):
            pure = True
            tensor = Operand(TENSOR)
            indices = Operands(INDEX)
            syntax = "$tensor[$indices] attr-dict : type($tensor)"

    Its `__init__` takes what a caller naturally has; `create` takes the generic parts.
    """

    __slots__ = (
        *("uses", "results", "attributes", "regions", "successors", "location"),
        *("parent", "previous", "next", "_order"),
    )

    registry: ClassVar[dict[str, type[Operation]]] = {}
    name: str
    pure: ClassVar[bool] = False
    """Has no effect but its results, if the same holds of the ops in its regions."""
    terminator: ClassVar[bool] = False
    isolated: ClassVar[bool] = False
    """Its regions use no value from outside."""
    holds_symbols: ClassVar[bool] = False
    registered: ClassVar[bool] = True
    syntax: ClassVar[str | None] = None
    """The custom form, in the language of `ir.text.syntax`."""
    input_syntax: ClassVar[str | None] = None
    """A form that is only read: where there is no `syntax`, or else where no `(` comes next."""

    result_kinds: ClassVar[tuple[Kind, ...] | None] = None
    """None where the results vary, or `infer_results` gives them."""
    successor_count: ClassVar[int | None] = 0
    region_count: ClassVar[int | None] = 0
    optional_regions: ClassVar[tuple[int, ...]] = ()
    """The regions that may have no block."""
    multi_block: ClassVar[bool] = False
    ends_with: ClassVar[tuple[str, ...]] = ()
    """The terminators that may leave its regions. With none, a block needs no terminator."""
    implicit_terminator: ClassVar[bool] = False
    """The custom form leaves the terminator out when it has no operands."""

    operand_fields: ClassVar[dict[str, OperandGroup]] = {}
    property_fields: ClassVar[dict[str, Property[Any]]] = {}
    variadic_groups: ClassVar[tuple[bool, ...]] = ()
    """For each declared group of operands, whether its length varies."""
    has_segment_sizes: ClassVar[bool] = False
    """Whether an attribute has to say where each group of operands ends."""
    properties: ClassVar[tuple[str, ...]] = ()
    """The attributes that belong to the op's definition, as opposed to those attached to it."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            if name in Operation.registry:
                raise TypeError(f"{name} is defined twice")
            cls.name = name
            Operation.registry[name] = cls

    def __init__(
        self,
        operands: Sequence[Value | Sequence[Value] | None] = (),
        result_types: Iterable[Type] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: Iterable[Region] = (),
        successors: Iterable[Block] = (),
    ) -> None:
        """`operands` has an entry for each declared group. Attributes that are None are dropped."""
        self.attributes: dict[str, Attribute] = {}
        if attributes:
            self.attributes = {k: v for k, v in attributes.items() if v is not None}
        self.uses: list[Use] = []
        for group in operands:
            for value in (group,) if isinstance(group, Value) else group or ():
                self.uses.append(Use(self, len(self.uses), value))
        if self.has_segment_sizes and SEGMENT_SIZES not in self.attributes:
            sizes = [1 if isinstance(group, Value) else len(group or ()) for group in operands]
            self.attributes[SEGMENT_SIZES] = _segment_sizes(*sizes)
        self.results: list[Value] = []
        for type in result_types:
            self.results.append(Value(type, self, len(self.results)))
        self.regions = list(regions)
        for region in self.regions:
            region.parent = self
        self.successors = tuple(successors)
        self.location: Location = UNKNOWN
        self.parent: Block | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None
        self._order = 0

    @classmethod
    def create(
        cls,
        operands: Sequence[Value] = (),
        result_types: Iterable[Type] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: Iterable[Region] = (),
        successors: Iterable[Block] = (),
    ) -> Self:
        op = cls.__new__(cls)
        Operation.__init__(op, [operands], result_types, attributes, regions, successors)
        return op

    def group_sizes(self) -> Sequence[int]:
        """How many operands each declared group has."""
        if self.has_segment_sizes:
            sizes: Sequence[int] = self.attributes[SEGMENT_SIZES].values
            return sizes
        spare = len(self.uses) - len(self.variadic_groups) + 1
        return [spare if variadic else 1 for variadic in self.variadic_groups]

    def verify(self) -> None:
        """Raises `InvalidOp` if the op breaks a rule that its declarations do not state."""

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        """The same, for what the op asks of the symbols that it names."""

    def infer_results(self) -> Sequence[Type] | None:
        """The result types, where they follow from the operands and attributes."""
        return None

    def implied_attributes(self) -> dict[str, Attribute]:
        """What text may leave unsaid, given the types of the operands and results."""
        return {}

    def complete(self) -> None:
        """Adds whatever else the custom form leaves out, once that has been read."""

    def name_hint(self) -> str | None:
        """What printed text calls the results, if not by a number."""
        return None

    def absorbs(self, nested: Operation) -> bool:
        """Whether the effect of an op inside this one matters only through this one's results."""
        return False

    def error(self, message: str) -> Diagnostic:
        return Diagnostic(f"'{self.name}' op {message}", self.location)

    @property
    def operands(self) -> list[Value]:
        return [use.value for use in self.uses]

    @property
    def result(self) -> Value:
        [result] = self.results
        return result

    @property
    def body(self) -> Block:
        """The entry block of the first region."""
        return self.regions[0].blocks[0]

    @property
    def blocks(self) -> list[Block]:
        """Those of all its regions."""
        return [block for region in self.regions for block in region.blocks]

    @property
    def block(self) -> Block:
        assert self.parent is not None, f"{self.name} is in no block"
        return self.parent

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent_op if self.parent else None

    def ancestors(self) -> Iterator[Operation]:
        """This op and the ops around it, from the inside out."""
        op: Operation | None = self
        while op is not None:
            yield op
            op = op.parent_op

    def is_before(self, other: Operation) -> bool:
        """Compares two ops of one block, in amortised constant time."""
        self.block.number_ops()
        return self._order < other._order

    def walk(self) -> Iterator[Operation]:
        """This op and all nested ones, parents first. The op just yielded may be erased."""
        yield self
        for region in self.regions:
            for block in region.blocks:
                for op in block.ops:
                    if op.parent is not block:
                        continue
                    if op.regions:
                        yield from op.walk()
                    else:
                        yield op

    def find(self, kind: type[OpT]) -> list[OpT]:
        found = [self] if isinstance(self, kind) else []
        for region in self.regions:
            for block in region.blocks:
                for op in block.ops:
                    if op.regions:
                        found += op.find(kind)
                    elif isinstance(op, kind):
                        found.append(op)
        return found

    def defined_values(self) -> list[Value]:
        """The results, and the arguments of the op's own blocks."""
        return [*self.results, *(argument for block in self.blocks for argument in block.arguments)]

    def captures(self) -> list[Value]:
        """The values from outside that the regions use."""
        nested = [op for op in self.walk() if op is not self]
        blocks = {op.parent for op in nested}
        used = (use.value for op in nested for use in op.uses)
        return list(dict.fromkeys(value for value in used if value.block not in blocks))

    def set_operands(self, values: Sequence[Value]) -> None:
        for use in self.uses:
            del use.value.uses[use]
        self.uses = [Use(self, n, value) for n, value in enumerate(values)]

    def detach(self) -> Self:
        if self.parent is not None:
            self.parent.unlink(self)
        return self

    def erase(self) -> None:
        for op in list(self.walk()):
            op.set_operands(())
        assert not any(result.uses for result in self.results), f"{self.name} is still used"
        self.detach().regions = []

    def dispose(self) -> None:
        """Cuts all links in an op that nothing will look at again, which frees it at once.

        Python's collector would take several times as long over the cycles that they form.
        """
        for use in self.uses:
            del use.value.uses[use]
        for region in self.regions:
            for block in region.blocks:
                for op in block.ops:
                    op.dispose()
                block.arguments, block.parent = [], None
                block.first = block.last = block._listed = None
        self.uses, self.results, self.regions = [], [], []
        self.parent = self.previous = self.next = None

    def replace_with(self, values: Sequence[Value]) -> None:
        for result, value in zip(self.results, values, strict=True):
            result.replace_with(value)
        self.erase()

    def clone(self, mapping: dict[Any, Any] | None = None) -> Self:
        """A detached deep copy. `mapping` redirects values and blocks, and learns the new ones."""
        mapping = {} if mapping is None else mapping
        copy = self.create(
            [mapping.get(use.value, use.value) for use in self.uses],
            [result.type for result in self.results],
            self.attributes,
            [region.clone(mapping) for region in self.regions],
            [mapping.get(block, block) for block in self.successors],
        )
        copy.location = self.location
        mapping.update(zip(self.results, copy.results, strict=True))
        return copy

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location}>"


@lru_cache(maxsize=1 << 10)
def _segment_sizes(*sizes: int) -> DenseArray:
    return DenseArray(sizes, i32)


class UnregisteredOp(Operation):
    """An op of an unknown dialect, with its own `name`. Nothing is assumed about what it does."""

    registered = False
    own_properties: tuple[str, ...] = ()

    def clone(self, mapping: dict[Any, Any] | None = None) -> Self:
        copy = super().clone(mapping)
        copy.name, copy.own_properties = self.name, self.own_properties
        return copy


class Block:
    """A list of ops, linked so that inserting and erasing take constant time."""

    __slots__ = ("_listed", "_numbered", "arguments", "first", "last", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type, self, n) for n, type in enumerate(argument_types)]
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.parent: Region | None = None
        self._numbered = True
        self._listed: list[Operation] | None = None  # its ops, until they change

    def __iter__(self) -> Iterator[Operation]:
        """The ops as they were when iteration began, less those that have left since."""
        return (op for op in self.ops if op.parent is self)

    @property
    def ops(self) -> Sequence[Operation]:
        """As they are now. Later changes do not show in it."""
        if self._listed is None:
            self._listed, op = [], self.first
            while op is not None:
                self._listed.append(op)
                op = op.next
        return self._listed

    @property
    def terminator(self) -> Operation:
        assert self.last is not None, "the block is empty"
        return self.last

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent if self.parent else None

    def add_argument(self, type: Type) -> Value:
        self.arguments.append(Value(type, self, len(self.arguments)))
        return self.arguments[-1]

    def erase_argument(self, argument: Value) -> None:
        assert not argument.uses, "the argument is still used"
        self.arguments.remove(argument)
        for n, remaining in enumerate(self.arguments):
            remaining.index = n

    def insert(self, op: OpT, before: Operation | None = None) -> OpT:
        """Moves `op` here: in front of `before`, or else to the end."""
        if op.parent is not None:
            op.parent.unlink(op)
        op.parent, op.next, self._listed = self, before, None
        op.previous = self.last if before is None else before.previous
        if op.previous is None:
            self.first = op
        else:
            op.previous.next = op
        if before is None:
            self.last = op
        else:
            before.previous = op
        low = op.previous._order if op.previous else -_ORDER_GAP
        op._order = low + _ORDER_GAP if before is None else (low + before._order) // 2
        self._numbered &= op._order > low
        return op

    def unlink(self, op: Operation) -> None:
        if op.previous is None:
            self.first = op.next
        else:
            op.previous.next = op.next
        if op.next is None:
            self.last = op.previous
        else:
            op.next.previous = op.previous
        op.parent = op.previous = op.next = self._listed = None

    def number_ops(self) -> None:
        if not self._numbered:
            for order, op in enumerate(self.ops):
                op._order = order * _ORDER_GAP
            self._numbered = True


class Region:
    __slots__ = ("blocks", "parent")

    def __init__(self, *blocks: Block) -> None:
        self.blocks: list[Block] = []
        self.parent: Operation | None = None
        for block in blocks:
            self.append(block)

    def append(self, block: Block) -> Block:
        if block.parent is not None:
            block.parent.blocks.remove(block)
        block.parent = self
        self.blocks.append(block)
        return block

    def take(self) -> Region:
        """Moves the blocks to a new region, for the op that replaces this region's."""
        return Region(*self.blocks)

    def clone(self, mapping: dict[Any, Any]) -> Region:
        for block in self.blocks:
            mapping[block] = copy = Block(argument.type for argument in block.arguments)
            mapping.update(zip(block.arguments, copy.arguments, strict=True))
        ops = [mapping[block].insert(op.clone(mapping)) for block in self.blocks for op in block]
        if len(self.blocks) > 1:  # a block may be listed before the one that defines its operands
            for use in [use for op in ops for nested in op.walk() for use in nested.uses]:
                use.set(mapping.get(use.value, use.value))
        return Region(*(mapping[block] for block in self.blocks))
