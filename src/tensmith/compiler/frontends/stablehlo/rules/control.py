"""Branches, loops, tuples and assertions."""

import re
from collections.abc import Sequence

from tensmith.compiler.dialects.stablehlo.elementwise import CompareOp, ConstantOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes, sizes
from tensmith.compiler.frontends.stablehlo.code import Code
from tensmith.compiler.frontends.stablehlo.registry import rule
from tensmith.compiler.frontends.stablehlo.values import Item, dtype_in, leaves, with_leaves
from tensmith.compiler.ir import DenseElements, Index, Operation, Value
from tensmith.errors import CompileError


@rule("stablehlo.tuple")
def tuple_(*items: Item) -> list[Item]:
    return [items]


@rule("stablehlo.get_tuple_element")
def get_tuple_element(items: tuple[Item, ...], *, index: int) -> list[Item]:
    return [dict(enumerate(items))[index]]


@rule("stablehlo.after_all", "stablehlo.create_token")
def token(*_: Item) -> list[Item]:
    return [()]


@rule("stablehlo.optimization_barrier")
def optimization_barrier(*items: Item) -> list[Item]:
    """It keeps XLA from undoing a rematerialisation, and says nothing about values."""
    return list(items)


@rule("stablehlo.replica_id", "stablehlo.partition_id")
def only_device() -> tb.Tensor:
    return tb.constant(0, dtypes.uint32)


@rule("@shape_assertion")
def shape_assertion(holds: tb.Tensor, *numbers: tb.Tensor, op: Operation) -> list[Item]:
    known = {f"{{{n}}}": x.integer() for n, x in enumerate(numbers)}
    message = str(op.attributes.get("error_message", "a shape assertion failed"))
    field = re.compile(r"\{\d*\}")
    shown = (known.get(each, each) for each in field.findall(message))
    sizes.require(_truth(tb.min(holds) if holds.rank else holds), field.sub("{}", message), *shown)
    return []


def _truth(condition: Item) -> Index:
    if not isinstance(condition, tb.Tensor) or condition.dtype != dtypes.bool_:
        raise CompileError(f"a condition must be a bool, but is {condition}")
    return condition.integer()


def _switch(index: Index, branches: Sequence[Code]) -> list[Item]:
    """Runs the branch of that number, which is in range."""
    if len(branches) == 1:
        return branches[0].run()
    middle = len(branches) // 2
    results: list[Item] = []

    def run(first: int, last: int) -> list[tb.Tensor]:
        results[:] = _switch(index - first, branches[first:last])
        return leaves(results)

    is_early = sizes.is_less(index, middle)
    joined = tb.cond(is_early, lambda: run(0, middle), lambda: run(middle, len(branches)))
    return with_leaves(results, iter(joined))


@rule("stablehlo.if")
def if_(condition: tb.Tensor, *, regions: list[Code]) -> list[Item]:
    return _switch(1 - _truth(condition), regions)


@rule("stablehlo.case")
def case(index: tb.Tensor, *, regions: list[Code]) -> list[Item]:
    if not regions:
        raise CompileError("it has no branch")
    number = index.integer()
    is_in_range = sizes.is_within(number, len(regions))
    return _switch(sizes.choose(is_in_range, number, len(regions) - 1), regions)


@rule("stablehlo.while")
def while_(*initial: Item, regions: list[Code]) -> list[Item]:
    """What the body only hands on stays outside, so that weights remain constants.

    A counter stays on the host, so that a scan reads nothing back from the device.
    """
    test, body = regions
    handed_on = zip(body.block.arguments, body.block.terminator.operands, initial, strict=True)
    varying = [n for n, (before, after, _) in enumerate(handed_on) if before is not after]
    counter, limit = _counter(test, body, varying) or (None, None)
    carried = [n for n in varying if n != counter]
    first: Index = 0
    count: Index | None = None
    if counter is not None and limit is not None:
        test.run(initial)
        first, last = (x.integer() for x in leaves([initial[counter], test.importer.items[limit]]))
        count = sizes.maximum(last - first, 0)

    def state(trips: Index, tensors: Sequence[tb.Tensor]) -> list[Item]:
        new = with_leaves([initial[n] for n in carried], iter(tensors))
        items = dict(enumerate(initial)) | dict(zip(carried, new, strict=True))
        if counter is not None:
            dtype = dtype_in(body.block.arguments[counter].type)
            items[counter] = tb.from_known(first + trips, dtype)
        return list(items.values())

    def step(trips: Index, tensors: list[tb.Tensor]) -> tuple[list[tb.Tensor], list[tb.Tensor]]:
        results = body.run(state(trips, tensors))
        return leaves(results[n] for n in carried), []

    def holds(tensors: list[tb.Tensor]) -> Index:
        [condition] = test.run(state(0, tensors))
        return _truth(condition)

    start = leaves(initial[n] for n in carried)
    final, _ = tb.loop(start, step, count, holds if count is None else None)
    return state(0 if count is None else count, final)


def _counter(test: Code, body: Code, varying: Sequence[int]) -> tuple[int, Value] | None:
    """If the loop is `while i < limit: i += 1` with a fixed limit: where `i` is, and that limit."""
    comparison = next((value.op for value in test.block.terminator.operands), None)
    if not isinstance(comparison, CompareOp) or comparison.comparison_direction != "LT":
        return None
    i, limit = comparison.operands
    if i.owner is not test.block or i.index not in varying or dtype_in(i.type).kind != "i":
        return None
    changing = {test.block.arguments[n] for n in varying}
    for op in test.block:
        if not op.pure and not op.terminator:
            return None
        if not changing.isdisjoint(value for nested in op.walk() for value in nested.operands):
            changing.update(op.results)
    following = body.block.terminator.operands[i.index].op
    if limit in changing or following is None or following.name != "stablehlo.add":
        return None
    steps = [value for value in following.operands if value is not body.block.arguments[i.index]]
    return (i.index, limit) if len(steps) == 1 and _is_one(steps[0]) else None


def _is_one(value: Value) -> bool:
    elements = value.op.value if isinstance(value.op, ConstantOp) else None
    return (
        isinstance(elements, DenseElements) and elements.array.shape == () and elements.array == 1
    )
