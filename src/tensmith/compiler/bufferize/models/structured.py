"""Ops that compute: they read some operands, and write their results into the others."""

from collections.abc import Sequence

from tensmith.compiler import ir
from tensmith.compiler.bufferize.buffer_types import BufferTypes
from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.interface import Alias, Model, OpT, is_tensor, models
from tensmith.compiler.bufferize.rewriter import Rewriter
from tensmith.compiler.bufferize.windows import Extent, Window
from tensmith.compiler.dialects import check, linalg, memref, tensor, tsm, vector


@models(check.ExpectOp, vector.GatherOp)
class Reader(Model[ir.Operation]):
    """Takes a memref just as it takes a tensor."""


@models(vector.TransferReadOp)
class TransferRead(Model[vector.TransferReadOp]):
    def window(self, use: ir.Use) -> Window | None:
        return _transferred(self.op, self.op.indices, self.op.result, self.facts)


def _transferred(
    op: vector.TransferOp, indices: Sequence[ir.Value], lanes: ir.Value, facts: Facts
) -> Window | None:
    if not isinstance(lanes.type, ir.VectorType) or lanes.type.rank != len(
        op.permutation_map.results
    ):
        return None
    sizes = dict(zip(op.permutation_map.positions, lanes.type.shape, strict=True))
    return tuple(Extent(facts.shapes.index(at), sizes.get(n, 1)) for n, at in enumerate(indices))


@models(tensor.ExtractOp)
class Extract(Model[tensor.ExtractOp]):
    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        return [rewriter.builder.emit(memref.LoadOp(self.op.tensor, self.op.indices))]


class DestinationPassing(Model[OpT]):
    """Each result is the new contents of one operand. On buffers, the op has no results."""

    def first_destination(self) -> int:
        return len(self.op.uses) - len(self.op.results)

    def destinations(self) -> list[ir.Use]:
        first = self.first_destination()
        return self.op.uses[first : first + len(self.op.results)]

    def writes(self, use: ir.Use) -> bool:
        return bool(self.aliases(use))

    def aliases(self, use: ir.Use) -> Sequence[Alias]:
        n = use.index - self.first_destination()
        return [Alias(self.op.results[n])] if 0 <= n < len(self.op.results) else []

    def buffer_type(self, value: ir.Value, types: BufferTypes) -> ir.MemRefType:
        return types.of(self.destinations()[value.index].value)

    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        op = self.op
        regions = [region.take() for region in op.regions]
        ir.Builder.before(op).insert(op.create(op.operands, (), op.attributes, regions))
        return [use.value for use in self.destinations()]


@models(linalg.StructuredOp)
class Structured(DestinationPassing[linalg.StructuredOp]):
    def reads(self, use: ir.Use) -> bool:
        if self.op.reads(use):
            return True
        # Such a map may skip elements, which then keep their old contents.
        return self.writes(use) and not self.op.maps[use.index].is_projected_permutation

    def is_elementwise(self, read: ir.Use, write: ir.Use) -> bool:
        maps = self.op.maps
        identities = maps[read.index].is_identity and maps[write.index].is_identity
        return identities and not self.op.reduction_dims

    def repeats(self, region: ir.Region) -> bool:
        return True


@models(linalg.SoftmaxOp, linalg.RelayoutOp)
class Overwriting(DestinationPassing[ir.Operation]):
    """Makes all of its second operand from its first."""

    def first_destination(self) -> int:
        return 1

    def reads(self, use: ir.Use) -> bool:
        return use.index == 0


@models(tsm.DispatchOp)
class Dispatch(DestinationPassing[tsm.DispatchOp]):
    keeps_tensors = True

    def reads(self, use: ir.Use) -> bool:
        return not self.writes(use) or use.index in self.op.updated

    def is_elementwise(self, read: ir.Use, write: ir.Use) -> bool:
        return read.index in self.op.elementwise


@models(tensor.InsertOp)
class Insert(DestinationPassing[tensor.InsertOp]):
    def first_destination(self) -> int:
        return 1

    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        rewriter.builder.insert(memref.StoreOp(self.op.scalar, self.op.dest, self.op.indices))
        return [self.op.dest]


@models(vector.TransferWriteOp)
class TransferWrite(DestinationPassing[vector.TransferWriteOp]):
    def first_destination(self) -> int:
        return 1

    def reads(self, use: ir.Use) -> bool:
        """Only a write that is sure to cover the tensor does without its old contents."""
        op, type, window = self.op, use.value.shaped, self.window(use)
        if (
            op.mask
            or isinstance(op.parent_op, vector.MaskOp)
            or not type.is_static
            or window is None
        ):
            return True
        axes = zip(window, type.shape, strict=True)
        return not all(part.offset == 0 and ir.expr.at_most(size, part.size) for part, size in axes)

    def window(self, use: ir.Use) -> Window | None:
        return _transferred(self.op, self.op.indices, self.op.value, self.facts)

    def builder_in_front(self) -> ir.Builder:
        parent = self.op.parent_op
        return ir.Builder.before(parent if isinstance(parent, vector.MaskOp) else self.op)


@models(vector.MaskOp)
class Mask(Model[vector.MaskOp]):
    def has_tensors(self) -> bool:
        return any(is_tensor(value) for op in self.op.body for value in op.operands)

    def buffer_type(self, value: ir.Value, types: BufferTypes) -> ir.MemRefType:
        return types.of(self.op.body.terminator.operands[value.index])

    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        op = self.op
        end = op.body.terminator
        yielded = end.operands
        kept = [value for value in yielded if not isinstance(value.type, ir.MemRefType)]
        end.set_operands(kept)
        masked = op.create(
            op.operands, (v.type for v in kept), op.attributes, [op.regions[0].take()]
        )
        results = iter(rewriter.builder.insert(masked).results)
        return [next(results) if value in kept else value for value in yielded]
