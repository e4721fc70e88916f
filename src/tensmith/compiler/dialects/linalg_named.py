"""Structured ops that apply, reduce or rearrange. Each means what its generic would."""

from collections.abc import Sequence

from tensmith.compiler import ir
from tensmith.compiler.dialects.arith import ElementwiseOp
from tensmith.compiler.dialects.linalg import (
    INS_AND_OUTS,
    PARALLEL,
    REDUCTION,
    StructuredOp,
    YieldOp,
)
from tensmith.compiler.dialects.rules import require_axes
from tensmith.compiler.ir.kinds import ARRAY
from tensmith.compiler.ir.text import Parser, Parts, Printer


class _Cached(ir.Property[None]):
    """Upstream's note to itself, which is dropped."""

    def adopt(self, attribute: ir.Attribute) -> None:
        return None


class NamedOp(StructuredOp):
    """The loops that do not index the first output are reductions."""

    memoized_maps = _Cached("linalg.memoized_indexing_maps", default=None)

    @property
    def iterators(self) -> tuple[ir.DialectAttr, ...]:
        written = self.maps[len(self.inputs)]
        return tuple(PARALLEL if n in written.used_dims else REDUCTION for n in range(written.dims))


class UnsegmentedOp(NamedOp):
    """Tells its inputs from its outputs by their number alone."""

    has_segment_sizes = False

    def group_sizes(self) -> Sequence[int]:
        return len(self.uses) - 1, 1

    def verify(self) -> None:
        for input in self.inputs:
            ARRAY.require("each input", input.type)
        super().verify()


class PayloadOp(UnsegmentedOp):
    """Its body is spelled as `(arguments) {ops}` at the end, or as `{ op }` at the start."""

    def payload_operands(self) -> list[ir.Value]:
        """What the one op of the short form is applied to."""
        raise NotImplementedError

    @classmethod
    def parse_payload(cls, parser: Parser, parts: Parts) -> None:
        if parser.accept("{"):
            start, kind = parser.position, ir.Operation.registry.get(parser.identifier())
            if kind is None or not issubclass(kind, ElementwiseOp):
                raise parser.error("expected the name of an elementwise op", start)
            # It gets its operands and its result in `complete`.
            payload = kind.create(attributes=parser.attribute_dictionaries())
            parts.regions.append(ir.Region(ir.Block()))
            parts.regions[0].blocks[0].insert(payload).location = parser.location(start)
            parser.expect("}")

    def print_payload(self, printer: Printer) -> str:
        return f"{{ {self.body.ops[0].name} }}" if self._is_short and not printer.locations else ""

    @classmethod
    def parse_body(cls, parser: Parser, parts: Parts) -> None:
        if not parts.regions:
            parts.regions.append(parser.region(cls, parser.enclosed("(", parser.argument, ")")))

    def print_body(self, printer: Printer) -> str:
        if self.print_payload(printer):
            return ""
        return f"({printer.arguments(self.body.arguments)}) {printer.region(self.regions[0])}"

    @property
    def _is_short(self) -> bool:
        first, *rest = self.body.ops
        plain = isinstance(first, ElementwiseOp) and not first.attributes and len(rest) == 1
        return (
            plain
            and first.operands == self.payload_operands()
            and rest[0].operands == first.results
        )

    def complete(self) -> None:
        # This also adds the output's argument, which the body of a map used not to have.
        for value in self.operands[len(self.body.arguments) :]:
            self.body.add_argument(ir.types.element_of(value.type))
        payload = self.body.first
        if isinstance(payload, ElementwiseOp) and not payload.uses:
            ir.require(len(self.outputs) == 1, "has a short form only for one output")
            payload.set_operands(self.payload_operands())
            payload.results = [ir.Value(self.outputs[0].shaped.element, payload, 0)]
            ir.Builder.after(payload).insert(YieldOp(payload.results))


class MapOp(PayloadOp, name="linalg.map"):
    """The body has an argument for each input, and one for the output."""

    syntax = f"custom(payload) {INS_AND_OUTS} attr-dict custom(body)"

    @property
    def maps(self) -> tuple[ir.AffineMap, ...]:
        return (ir.AffineMap.identity(self.outputs[0].shaped.rank),) * len(self.uses)

    def payload_operands(self) -> list[ir.Value]:
        return self.body.arguments[:-1]


class ReduceOp(PayloadOp, name="linalg.reduce"):
    dimensions = ir.Integers()
    syntax = f"custom(payload) {INS_AND_OUTS} dimensions = $dimensions attr-dict custom(body)"

    def group_sizes(self) -> Sequence[int]:
        return (len(self.uses) // 2,) * 2

    @property
    def maps(self) -> tuple[ir.AffineMap, ...]:
        rank, count = self.inputs[0].shaped.rank, len(self.inputs)
        return (ir.AffineMap.identity(rank),) * count + (_without(rank, self.dimensions),) * count

    def payload_operands(self) -> list[ir.Value]:
        return self.body.arguments[::-1]

    def verify(self) -> None:
        super().verify()
        require_axes("'dimensions'", self.dimensions, self.inputs[0].shaped.rank)


class RearrangingOp(UnsegmentedOp):
    def complete(self) -> None:
        self.add_body().insert(YieldOp(self.body.arguments[:1]))


class TransposeOp(RearrangingOp, name="linalg.transpose"):
    permutation = ir.Integers()
    syntax = f"{INS_AND_OUTS} permutation = $permutation attr-dict"

    @property
    def maps(self) -> tuple[ir.AffineMap, ...]:
        rank = len(self.permutation)
        inverse = map(self.permutation.index, range(rank))
        return ir.AffineMap.select(rank, inverse), ir.AffineMap.identity(rank)

    def verify(self) -> None:
        require_axes("'permutation'", self.permutation, len(self.permutation))
        super().verify()


class BroadcastOp(RearrangingOp, name="linalg.broadcast"):
    dimensions = ir.Integers()
    syntax = f"{INS_AND_OUTS} dimensions = $dimensions attr-dict"

    @property
    def maps(self) -> tuple[ir.AffineMap, ...]:
        rank = self.outputs[0].shaped.rank
        return _without(rank, self.dimensions), ir.AffineMap.identity(rank)

    def verify(self) -> None:
        require_axes("'dimensions'", self.dimensions, self.outputs[0].shaped.rank)
        super().verify()


def _without(rank: int, dropped: Sequence[int]) -> ir.AffineMap:
    return ir.AffineMap.select(rank, (n for n in range(rank) if n not in dropped))
