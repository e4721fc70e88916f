"""Checks that IR is well formed, so that no pass has to."""

from collections.abc import Callable, Iterable, Mapping

from tensmith.compiler.ir.attributes import DenseArray
from tensmith.compiler.ir.core import SEGMENT_SIZES, Block, Operation, Region, Value
from tensmith.compiler.ir.diagnostics import InvalidOp, require, require_equal
from tensmith.compiler.ir.dominance import dominator_tree
from tensmith.compiler.ir.kinds import ANY
from tensmith.compiler.ir.types import UNRESOLVED, IntegerType, is_unranked

# The ops, and whole dialects, that only pass a value on or ask for its shape.
_TAKE_ANY_RANK = (
    *("builtin.", "func.", "cf.", "arith.select", "bufferization.to_"),
    *("scf.if", "scf.while", "scf.condition", "scf.execute_region", "scf.yield"),
    *(f"{dialect}.{op}" for dialect in ("tensor", "memref") for op in ("cast", "dim", "rank")),
)


def verify(root: Operation) -> None:
    """Raises a `Diagnostic` at the first op that breaks a rule."""
    outside = [] if root.parent is None else [*root.operands, *root.captures()]
    _verify_op(root, set(outside))
    _verify_symbols(root, None)


def check_operands(op: Operation) -> None:
    """Holds the operands to the groups that the op declares."""
    if op.has_segment_sizes:
        segments = op.attributes.get(SEGMENT_SIZES)
        valid = isinstance(segments, DenseArray) and isinstance(segments.element, IntegerType)
        if not valid or len(op.group_sizes()) != len(op.operand_fields):
            groups = len(op.operand_fields)
            raise InvalidOp(f"expects '{SEGMENT_SIZES}' to give the sizes of {groups} groups")
    sizes = op.group_sizes()
    require_equal("the number of operands", len(op.uses), sum(sizes))
    start = 0
    for (name, field), size in zip(op.operand_fields.items(), sizes, strict=True):
        if size < field.least or (field.most is not None and size > field.most):
            raise InvalidOp(f"has the wrong number of operands for '{name}'")
        if field.kind is not ANY:
            for use in op.uses[start : start + size]:
                if use.value.type is not UNRESOLVED:
                    field.kind.require(f"'{name}'", use.value.type)
        start += size


def check_result_kinds(op: Operation) -> None:
    if op.result_kinds is not None:
        require_equal("the number of results", len(op.results), len(op.result_kinds))
        for kind, result in zip(op.result_kinds, op.results, strict=True):
            kind.require("its result", result.type)


def check_properties(op: Operation) -> None:
    for field in op.property_fields.values():
        if field.key not in op.attributes:
            if field.default is field.REQUIRED:
                raise InvalidOp(f"needs the attribute '{field.key}'")
        elif not field.admits(op.attributes[field.key]):
            raise InvalidOp(f"has the wrong kind of value for the attribute '{field.key}'")


def _check(op: Operation, rules: Callable[[Operation], None]) -> None:
    try:
        rules(op)
    except InvalidOp as broken:
        raise op.error(str(broken)) from None


def _verify_op(op: Operation, visible: set[Value]) -> None:
    """The op's own rules come last, so that they can rely on everything inside it."""
    for use in op.uses:
        if use.value not in visible:
            raise op.error(f"uses operand #{use.index} where its definition does not reach")
    _check(op, _check_successors)
    if op.registered:
        _check(op, _check_declarations)
    for region in op.regions:
        _verify_region(region, set() if op.isolated else visible)
    if op.registered:
        _check(op, _check_own_rules)


def _check_declarations(op: Operation) -> None:
    check_operands(op)
    check_result_kinds(op)
    check_properties(op)
    if any(is_unranked(value.type) for value in (*op.operands, *op.results)):
        require(op.name.startswith(_TAKE_ANY_RANK), "takes no value of unknown rank")
    if op.successor_count is not None:
        require_equal("the number of successors", len(op.successors), op.successor_count)
    if op.region_count is not None:
        require_equal("the number of regions", len(op.regions), op.region_count)
    _check_place(op)
    _check_regions(op)


def _check_place(op: Operation) -> None:
    if op.terminator:
        require(op.next is None, "must be the last op of its block")
        require(not op.results, "cannot have results")
        parent = op.parent_op
        if parent and parent.registered and not op.successors and op.name not in parent.ends_with:
            raise InvalidOp(f"cannot end a block of '{parent.name}'")


def _check_regions(op: Operation) -> None:
    for number, region in enumerate(op.regions):
        require(region.blocks or number in op.optional_regions, "has a region with no block")
        require(len(region.blocks) < 2 or op.multi_block, "takes only one block in a region")
        if op.ends_with and not all(_is_closed(block, op) for block in region.blocks):
            raise InvalidOp(f"has a block that does not end in '{op.ends_with[0]}'")


def _is_closed(block: Block, parent: Operation) -> bool:
    end = block.last
    return end is not None and (end.terminator or (parent.multi_block and not end.registered))


def _check_successors(op: Operation) -> None:
    for successor in op.successors:
        region = op.parent.parent if op.parent else None
        require(op.next is None, "has successors, and so must be the last op of its block")
        require(region and successor.parent is region, "branches to a block of another region")
        require(region and successor is not region.blocks[0], "branches to the entry block")


def _check_own_rules(op: Operation) -> None:
    op.verify()
    inferred = op.infer_results()
    if inferred is not None:
        require_equal("its results", [result.type for result in op.results], list(inferred))


def _verify_region(region: Region, visible: set[Value]) -> None:
    if len(region.blocks) < 2:
        for block in region.blocks:
            visible.difference_update(_verify_block(block, visible))
        return
    children = dominator_tree(region)
    defined: list[Value] = []
    pending: list[Block | list[Value]] = [region.blocks[0]]
    while pending:
        step = pending.pop()
        if isinstance(step, Block):
            values = _verify_block(step, visible)
            defined += values
            pending += [values, *reversed(children[step])]
        else:
            visible.difference_update(step)
    # A block that nothing reaches may use whatever was defined before it.
    visible.update(defined)
    for block in region.blocks:
        if block not in children:
            defined += _verify_block(block, visible)
    visible.difference_update(defined)


def _verify_block(block: Block, visible: set[Value]) -> list[Value]:
    """Makes the block's values visible, and returns them."""
    defined = list(block.arguments)
    visible.update(defined)
    for op in block.ops:
        _verify_op(op, visible)
        visible.update(op.results)
        defined += op.results
    return defined


def _verify_symbols(op: Operation, symbols: Mapping[str, Operation] | None) -> None:
    if symbols is not None:
        try:
            op.verify_symbols(symbols)
        except InvalidOp as broken:
            raise op.error(str(broken)) from None
    for region in op.regions:
        for block in region.blocks:
            ops = block.ops
            inner = _symbols(ops) if op.holds_symbols else symbols
            for nested in ops:
                _verify_symbols(nested, inner)


def _symbols(ops: Iterable[Operation]) -> dict[str, Operation]:
    symbols: dict[str, Operation] = {}
    for op in ops:
        name = op.attributes.get("sym_name")
        if name is not None and not isinstance(name, str):
            raise op.error("expects 'sym_name' to be a string")
        if name is not None and symbols.setdefault(name, op) is not op:
            raise op.error(f"redefines the symbol @{name}")
    return symbols
