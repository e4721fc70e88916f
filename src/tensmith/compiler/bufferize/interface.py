"""The questions that an op answers, which are all that the analysis knows of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from tensmith.compiler.dialects.bufferization import ToTensorOp
from tensmith.compiler.ir import Builder, MemRefType, Operation, Region, TensorType, Use, Value

if TYPE_CHECKING:
    from tensmith.compiler.bufferize.analysis import Analysis
    from tensmith.compiler.bufferize.buffer_types import BufferTypes
    from tensmith.compiler.bufferize.context import Summary
    from tensmith.compiler.bufferize.facts import Facts
    from tensmith.compiler.bufferize.rewriter import Rewriter
    from tensmith.compiler.bufferize.windows import Window

OpT = TypeVar("OpT", bound=Operation)
ModelT = TypeVar("ModelT", bound="type[Model[Any]]")


class Alias(NamedTuple):
    """A value that may use an operand's buffer, if the operand is in place."""

    value: Value
    equivalent: bool = True
    """Where it comes from this operand, it is the whole buffer and not a part."""


class ForcedCopy(NamedTuple):
    use: Use
    reason: str
    into: Value | None = None
    """A tensor whose buffer is free to take the copy, which then needs no allocation."""


class Model(Generic[OpT]):
    """How one op bufferizes. By default it reads its operands, and its results are new buffers."""

    multi_block: ClassVar[bool] = False
    """Its regions may have more than one block."""
    keeps_tensors: ClassVar[bool] = False
    """Its regions stay as they are."""
    at_function_boundary: ClassVar[bool] = False
    """It is bufferized only together with function signatures."""
    goes_with_parent: ClassVar[bool] = False
    """It hands tensors to the op around it, so either both are bufferized or neither is."""

    def __init__(self, op: OpT, facts: Facts) -> None:
        self.op = op
        self.facts = facts

    # Operands

    def reads(self, use: Use) -> bool:
        return True

    def writes(self, use: Use) -> bool:
        return False

    def aliases(self, use: Use) -> Sequence[Alias]:
        return ()

    def must_be_in_place(self, use: Use) -> bool:
        return False

    def is_elementwise(self, read: Use, write: Use) -> bool:
        """Whether each element of `write` is stored only after its place in `read` is done with."""
        return False

    def window(self, use: Use) -> Window | None:
        """The only part of the operand that the op writes, or else the only one it looks at."""
        return None

    def keeps_indices(self, use: Use, alias: Value) -> bool:
        """Whether an element has the same indices in the operand and in its equivalent alias."""
        return use.value.type == alias.type

    # Results and block arguments

    def is_writable(self, value: Value) -> bool:
        return True

    def companions(self, result: Value) -> Sequence[Value]:
        """Earlier results of the op that may share a buffer with this one, whatever is decided."""
        return ()

    def defines(self, result: Value) -> bool:
        """Whether the op gives `result` its contents, rather than passing on others' or none."""
        sources = self.facts.sources(result)
        return not sources or any(
            use in self.facts.writes or self._is_defined_inside(use.value) for use, _ in sources
        )

    def _is_defined_inside(self, value: Value) -> bool:
        contains = self.facts.order.contains
        return any(contains(self.op, owner_of(d)) for d in self.facts.definitions(value))

    def describe(self, value: Value) -> str:
        """What a user would call `value`."""
        return f"the result of {layer_of(self.op)}"

    # Regions

    def repeats(self, region: Region) -> bool:
        return False

    def is_parallel(self, region: Region) -> bool:
        return False

    def has_exclusive_regions(self) -> bool:
        """Whether at most one of its regions runs."""
        return False

    # Deciding and copying

    def check(self) -> None:
        """Refuses an op that cannot be bufferized."""

    def check_analysable(self) -> None:
        """Refuses an op that the analysis cannot follow."""

    def is_equivalent(self, result: Value, alias: Alias, analysis: Analysis) -> bool:
        """Whether `result` is that operand's whole buffer, now that all decisions are made."""
        return alias.equivalent

    def summarize(self, analysis: Analysis) -> Summary | None:
        """What callers have to know, if this is the function that was analysed."""
        return None

    def check_decisions(self, analysis: Analysis) -> None:
        """Refuses decisions that break a rule of the op."""

    def forced_copies(self, analysis: Analysis) -> Iterable[ForcedCopy]:
        """Copies that see to it that the aliases that the op declares are all there are."""
        return ()

    def is_copied_without_analysis(self, use: Use) -> bool:
        return self.writes(use) and not self.must_be_in_place(use)

    def builder_in_front(self) -> Builder:
        """Where to put what has to run just before the op."""
        return Builder.before(self.op)

    # Rewriting

    def targets(self, use: Use) -> Sequence[Value]:
        """The values that this operand is passed on to, as it is. They share one buffer type."""
        return ()

    def buffer_type(self, value: Value, types: BufferTypes) -> MemRefType:
        return types.joined(value) or types.fresh(value)

    def has_tensors(self) -> bool:
        return any(map(is_tensor, (*self.op.operands, *self.op.results)))

    def seam(self, buffer: Value, tensor: Value) -> Operation:
        """The op that stands for one of this op's tensors, for the users that stay on tensors."""
        return ToTensorOp(buffer, tensor.type)

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value] | None:
        """Gives what replaces the results, or None to keep the op and retype them.

        By now its operands are buffers, and so is everything in its regions.
        """
        return None


class Insertion(Model[OpT]):
    """An op that puts one operand into a part of another."""

    @property
    def source(self) -> Use:
        return self.op.uses[0]

    @property
    def dest(self) -> Use:
        return self.op.uses[1]

    def is_target(self, value: Value) -> bool:
        """Whether `value` is exactly the part of `dest` that the op overwrites."""
        raise NotImplementedError

    def lies_in_target(self, value: Value) -> bool:
        """Whether `value`, if it is in the buffer of `dest` at all, can only be in that part."""
        return self.facts.always_derives(value, self.is_target, self.dest.value)

    def can_extract_target(self) -> bool:
        return True

    def extract_target(self, builder: Builder) -> Value:
        """Makes such a value, of the operands that follow `source`."""
        raise NotImplementedError


class Unknown(Model[Operation]):
    """An op that stays on tensors, of which the worst is assumed."""

    multi_block = True

    def writes(self, use: Use) -> bool:
        return True

    def aliases(self, use: Use) -> Sequence[Alias]:
        entries = (region.blocks[0] for region in self.op.regions if region.blocks)
        values = (*self.op.results, *(value for block in entries for value in block.arguments))
        return [Alias(v, equivalent=False) for v in values if is_tensor(v)]

    def is_writable(self, value: Value) -> bool:
        return False

    def defines(self, result: Value) -> bool:
        return True

    def describe(self, value: Value) -> str:
        return super().describe(value) if value.op else f"argument {value.index}"


_MODELS: dict[type[Operation], type[Model[Any]]] = {}


def models(*kinds: type[Operation]) -> Callable[[ModelT], ModelT]:
    """Makes a class the model of these kinds of op, and of their subclasses."""

    def register(model: ModelT) -> ModelT:
        for kind in kinds:
            if kind in _MODELS:
                raise TypeError(f"{kind.__name__} has two bufferization models")
            _MODELS[kind] = model
        return model

    return register


def model_for(op: Operation) -> type[Model[Any]]:
    for kind in type(op).__mro__:
        if kind in _MODELS:
            return _MODELS[kind]
    return Unknown


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def tensor_uses(op: Operation) -> list[Use]:
    return [use for use in op.uses if isinstance(use.value.type, TensorType)]


def owner_of(value: Value) -> Operation:
    """The op that has `value` as a result, or as an argument of one of its blocks."""
    owner = value.op or value.block.parent_op
    assert owner is not None
    return owner


def layer_of(op: Operation) -> str:
    """What a user would call `op`."""
    if op.location.layer:
        return f"layer '{op.location.layer}'"
    return f"{op.name} at {op.location}" if op.location.file else op.name
