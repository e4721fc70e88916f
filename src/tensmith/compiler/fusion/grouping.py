"""Groups ops into dispatches, so that few intermediate tensors ever reach memory.

First each contraction and attention takes the elementwise ops after it, as its epilogue. Then, from
the last op to the first, an op joins the group that alone reads it if that repeats little work, and
else starts a group of its own. Views join every group that reads them, and so does the *prologue*
of products with few rows: what computes their left factor.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tensmith.compiler import ir
from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position, counters
from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.analysis.epilogues import find_epilogue
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.fusion import outlining
from tensmith.compiler.ir.rewrite import erase_dead_ops

_MAX_GROUP_OPS = 96  # bounds the size of a kernel, and how deep its generator recurses
_MAX_RECOMPUTATIONS = 3  # a layer norm passes over its input three times
_MAX_ROW = 1 << 16  # one core works through a whole row

_LOOKUPS = (tensor.PadOp, tsm.ReadStateOp)
_COMPUTE = (linalg.StructuredOp, tsm.AttentionOp, tsm.ProcedureOp, *_LOOKUPS)


@dataclass(frozen=True)
class FormDispatches(ir.Pass, name="form-dispatches"):
    few_rows: int = 0
    """Up to so many, a contraction also takes the ops before its left factor, as its prologue."""

    needs = ("normalize", "choose-alternatives")

    def replaces(self, op: ir.Operation) -> bool:
        return isinstance(op, linalg.StructuredOp)

    def run(self, module: ir.Operation) -> ir.Statistics:
        shapes = Shapes(module)
        for op in module.find(linalg.StructuredOp):
            _drop_unread_operands(op, shapes)
        for block in _host_blocks(module):
            _copy_views_into(block)
        erase_dead_ops(module)
        for block in _host_blocks(module):
            fusion = _Fusion(block, shapes, self.few_rows)
            for group in fusion.groups:
                outlining.outline(group.ops[::-1], fusion.read_in_place(group), shapes)
            for absorbed in fusion.absorbed:
                absorbed.detach().dispose()
        erase_dead_ops(module)
        dispatches = module.find(tsm.DispatchOp)
        for dispatch in dispatches:
            outlining.overwrite_dead_input(dispatch)
        erase_dead_ops(module)
        return ir.Statistics({"num-dispatches": len(dispatches)})


def _host_blocks(op: ir.Operation) -> list[ir.Block]:
    """Inner blocks come first."""
    if isinstance(op, (*_COMPUTE, tsm.DispatchOp)):
        return []
    children = (child for block in op.blocks for child in block)
    return [inner for child in children for inner in _host_blocks(child)] + op.blocks


def _copy_views_into(block: ir.Block) -> None:
    """A loop's body, say, gets its own copies of the views that it reads, to fuse with."""
    pending = [op for op in block if isinstance(op, _COMPUTE) or access.is_view(op)]
    while pending:
        op = pending.pop()
        for use in [use for nested in op.walk() for use in nested.uses]:
            view = use.value.op
            if view is not None and view.block is not block and _is_shareable(view):
                pending.append(ir.Builder.before(op).insert(view.clone()))
                use.set(pending[-1].result)


def _is_shareable(op: ir.Operation) -> bool:
    """Whether each reader can have a copy of this op at next to no cost."""
    decodes = isinstance(op, linalg.GenericOp) and access.is_constant(op.results[0])
    return isinstance(op, linalg.FillOp) or access.is_view(op) or decodes


def _is_trivial(op: ir.Operation) -> bool:
    """Whether this gives a single number, or only multiplies constants by some, as scales are."""
    if access.is_one_number(op):
        return True
    if not isinstance(op, linalg.GenericOp) or op.reduction_dims or len(op.results) != 1:
        return False
    tensors = [use.value for use in access.tensors_read(op)]
    is_product = [type(nested) for nested in op.body.ops[:-1]] in ([arith.MulFOp], [arith.MulIOp])
    return is_product and all(access.is_constant(t) or t.shaped.rank == 0 for t in tensors)


def _row_results(op: ir.Operation) -> int:
    """How many of a generic's results have fewer axes than its first."""
    results = op.results if isinstance(op, linalg.GenericOp) else []
    return sum(result.shaped.rank < results[0].shaped.rank for result in results)


def _drop_unread_operands(op: linalg.StructuredOp, shapes: Shapes) -> None:
    """An operand that only gives its shape must not keep its producer alive."""
    read = access.tensors_read(op)
    for use in op.uses:
        unread = isinstance(use.value.type, ir.TensorType) and use not in read
        if unread and not isinstance(use.value.op, tensor.EmptyOp):
            use.set(outlining.empty_like(ir.Builder.before(op), shapes, use.value))


@dataclass(eq=False)
class _Group:
    """The ops of one dispatch, last first. Its kernel loops over `position` of the first one."""

    ops: list[ir.Operation]
    position: Position
    is_anchored: bool = False
    """Whether it holds an op with a schedule of its own, which takes no reduction beside it."""
    row_axes: int | None = None
    """How many leading axes tell apart the rows that its reductions sum up."""

    @property
    def attends(self) -> bool:
        return any(isinstance(op, tsm.AttentionOp) for op in self.ops)


@dataclass(frozen=True)
class _Read:
    group: _Group
    position: Position | None
    """None where the reader needs the tensor in memory, and takes only views of it."""
    repeats: bool = False
    """Whether the same element is read many times over."""
    factor: ir.Value | None = None
    """In a prologue, the factor that it is read for."""


@dataclass
class _Fusion:
    block: ir.Block
    shapes: Shapes
    few_rows: int
    groups: list[_Group] = field(default_factory=list)
    absorbed: list[ir.Operation] = field(default_factory=list)
    _reads: dict[ir.Value, dict[_Read, None]] = field(default_factory=lambda: defaultdict(dict))
    _needed_by_host: set[ir.Value] = field(default_factory=set)
    _anchors: dict[ir.Operation, ir.Operation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ops = self.block.ops[::-1]
        for op in filter(self._has_own_schedule, ops):
            epilogue = find_epilogue(op, self._anchors, self.shapes)
            self._anchors |= dict.fromkeys([op, *epilogue], op)
        for op in ops:
            self._place(op)

    def read_in_place(self, group: _Group) -> set[ir.Value]:
        """The tensors that the group reads only at the position that it is writing."""
        here = {_Read(group, group.position)}
        root = group.ops[0]
        operands = {operand for op in group.ops for operand in op.operands}
        return {
            operand
            for operand in operands
            if {read for read in self._reads[operand] if read.group is group} == here
            and len(root.results) == 1
            and operand.type == root.result.type
            and self.shapes.of(operand) == self.shapes.of(root.result)
        }

    def _has_own_schedule(self, op: ir.Operation) -> bool:
        return isinstance(op, tsm.AttentionOp) or bool(match_contraction(op, self.shapes))

    def _place(self, op: ir.Operation) -> None:
        reads = [read for result in op.results for read in self._reads[result]]
        escapes = any(self._escapes(result) for result in op.results)
        if not isinstance(op, _COMPUTE):
            if access.is_view(op):
                self._share(op, reads)
            if access.is_view(op) and not escapes:
                self.absorbed.append(op)
            else:
                self._needed_by_host.update(op.operands, op.captures())
        elif self._is_free(op, escapes) and not self._ends_epilogue(op):
            self._share(op, reads)
            if escapes:
                self._start_group(op)
            else:
                self.absorbed.append(op)
        elif not escapes and self._can_join(op, reads):
            self._share(op, reads)
            self.absorbed.append(op)
        else:
            self._start_group(op)

    def _escapes(self, value: ir.Value) -> bool:
        """Whether something other than a group of this block needs `value`."""
        owners = (
            next(op for op in use.op.ancestors() if op.block.parent is self.block.parent)
            for use in value.uses
        )
        return value in self._needed_by_host or any(op.block is not self.block for op in owners)

    def _is_free(self, op: ir.Operation, escapes: bool) -> bool:
        if _is_shareable(op):
            return True
        reads = self._reads[op.results[0]]
        if isinstance(op, tsm.ReadStateOp):
            return all(read.position is not None or read.group.attends for read in reads)
        if any(read.position is None for read in reads):
            return False
        has_room = all(len(read.group.ops) < _MAX_GROUP_OPS for read in reads)
        # What is stored anyway, such as a counter, is read back, so that its old value can die.
        return isinstance(op, tensor.PadOp) or (has_room and not escapes and _is_trivial(op))

    def _ends_epilogue(self, op: ir.Operation) -> bool:
        anchor = self._anchors.get(op)
        return anchor is not None and not any(
            self._anchors.get(user) is anchor for user in op.result.users
        )

    def _can_join(self, op: ir.Operation, reads: list[_Read]) -> bool:
        if op in self._anchors:
            return not self._ends_epilogue(op)
        if not isinstance(op, linalg.GenericOp) or len(op.results) != 1 or not reads:
            return False
        if any(read.factor for read in reads):
            return self._can_precede(op, reads)
        group = reads[0].group
        positions = {read.position for read in reads}
        if any(read.group is not group for read in reads) or None in positions:
            return False
        if len(group.ops) >= _MAX_GROUP_OPS or op.stored:
            return False
        if op.unrolled:
            return self._can_unroll(positions, group)
        if not op.reduction_dims and not any(read.repeats for read in reads):
            # What also stores values for each row, as a quantiser does, takes a pass for each.
            return len(positions) <= _MAX_RECOMPUTATIONS + _row_results(group.ops[0])
        position = reads[0].position
        assert position is not None
        return len(positions) == 1 and self._fits_rows(Element(op.result, position), group)

    def _can_precede(self, op: linalg.GenericOp, reads: list[_Read]) -> bool:
        """Every workgroup of every reader repeats a prologue, so it may pass once over the rows."""
        if op.stored or op.unrolled or op.captures():
            return False
        for read in reads:
            if read.factor is None or read.position is None:
                return False
            times = sum(other.group is read.group for other in reads)
            if times > _MAX_RECOMPUTATIONS or len(read.group.ops) >= _MAX_GROUP_OPS:
                return False
            is_shared = op.reduction_dims or read.repeats
            if is_shared and not self._is_by_row(op, read.position, read.factor):
                return False
        return True

    def _is_by_row(self, op: linalg.GenericOp, position: Position, factor: ir.Value) -> bool:
        """Whether it has one result for each row of `factor`, from a pass over that row at most."""
        *rows, depth = self.shapes.of(factor)
        count, product = ir.expr.product(rows), ir.expr.product
        return (
            not Element(op.result, position).follows_steps
            and ir.expr.at_most(product(self.shapes.of(op.result)), count)
            and ir.expr.at_most(product(self.shapes.loops(op)), count * depth)
        )

    def _can_unroll(self, positions: set[Position | None], group: _Group) -> bool:
        """Whether the group's loops are the op's own, and free to be unrolled for it."""
        if group.is_anchored or positions != {group.position}:
            return False
        group.is_anchored = not any(map(access.is_reduction, group.ops))
        return group.is_anchored

    def _fits_rows(self, element: Element, group: _Group) -> bool:
        """Whether `element` can be computed once for each row, or each element, of the group."""
        if group.is_anchored:
            return False
        shape = self.shapes.of(group.ops[0].results[0])
        counted = [ir.expr.as_var(index) for index in group.position]
        used = [axis for axis, counter in enumerate(counted) if counter in element.variables]
        axes = max(used, default=-1) + 1
        size = ir.expr.product(self.shapes.of(element.tensor))
        if element.follows_steps or not ir.expr.at_most(ir.expr.product(shape[:axes]), size):
            return False
        row = ir.expr.product(shape[axes:])
        if row == 1:
            return True
        is_short = row <= _MAX_ROW if isinstance(row, int) else axes == len(shape) - 1
        if not is_short or group.row_axes not in (None, axes):
            return False
        group.row_axes = axes
        return True

    def _start_group(self, op: ir.Operation) -> None:
        shape = self.shapes.of(op.results[0])
        is_special = isinstance(op, tsm.ProcedureOp) or bool(access.unrolling(op))
        group = _Group([], counters("axis", shape), is_special or op in self._anchors)
        self.groups.append(group)
        self._add(op, _Read(group, group.position))

    def _share(self, op: ir.Operation, reads: list[_Read]) -> None:
        for read in reads:
            self._add(op, read)

    def _add(self, op: ir.Operation, read: _Read) -> None:
        """Puts `op` into the reader's group, and notes what the group now reads for it."""
        group = read.group
        if not group.ops or group.ops[-1] is not op:
            group.ops.append(op)
        in_memory = op.captures()
        if isinstance(op, tsm.ProcedureOp):
            self._needed_by_host.update(op.outputs)
            in_memory += op.inputs[op.computes_input :]
            for first in op.inputs[: op.computes_input]:
                self._reads[first][_Read(group, counters("point", self.shapes.of(first)))] = None
        elif read.position is None or self._anchors.get(op) is op or isinstance(op, _LOOKUPS):
            in_memory += op.operands
            if image := self._padded_image(op):
                in_memory.remove(image.tensor)
                self._reads[image.tensor][_Read(group, image.position, repeats=True)] = None
            elif factor := self._short_factor(op):
                in_memory.remove(factor)
                position = counters("factor", self.shapes.of(factor))
                self._reads[factor][_Read(group, position, factor=factor)] = None
        else:
            repeats = read.repeats and access.is_view(op)
            element = Element(op.results[0], read.position)
            for source in access.sources_of(element, self.shapes, len(group.ops)):
                again = repeats or self._rereads(op, source.tensor)
                self._reads[source.tensor][_Read(group, source.position, again, read.factor)] = None
        for operand in in_memory:
            self._reads[operand][_Read(group, None)] = None

    def _padded_image(self, op: ir.Operation) -> Element | None:
        """Layouts leave one only to a convolution that pads as it reads."""
        if not (contraction := match_contraction(op, self.shapes)):
            return None
        value = contraction.left.value
        image = Element(value, counters("image", self.shapes.of(value)))
        is_padded = isinstance(access.locate(image, self.shapes).tensor.op, tensor.PadOp)
        return image if is_padded else None

    def _short_factor(self, op: ir.Operation) -> ir.Value | None:
        """The left one of a plain product with few rows."""
        c = match_contraction(op, self.shapes)
        if not c or c.batch or c.sum_type != ir.types.f32 or len(c.depth) != 1:
            return None
        is_fixed = all(isinstance(extent, int) and extent for extent in c.extents)
        has_few = is_fixed and ir.expr.at_most(c.row_count, self.few_rows)
        sums_rows = c.op.maps[c.left.index].positions[-1:] == c.depth
        return c.left.value if has_few and sums_rows and not access.is_windowed(c.op) else None

    def _rereads(self, op: ir.Operation, operand: ir.Value) -> bool:
        if not isinstance(op, linalg.GenericOp):
            return False
        points = ir.expr.product(self.shapes.loops(op))
        return not ir.expr.at_most(points, ir.expr.product(self.shapes.of(operand)))
