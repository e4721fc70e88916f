"""Takes products of dequantised tensors on their 8-bit codes, and scales the sums afterwards.

With offsets `p` and `q`: `(a - p) @ (b - q) = a @ b - p * sum(b) - (sum(a) - depth * p) * q`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import sums_products
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, idioms, linalg, tensor
from tensmith.compiler.dialects.idioms import Access, pads_with_zeros, splat_number
from tensmith.compiler.dialects.quantized import DequantizeOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.ir import (
    AffineMap,
    Builder,
    Operation,
    Pass,
    Type,
    Use,
    Value,
    expr,
)
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.types import i8, i32
from tensmith.compiler.precision.fours import in_fours
from tensmith.compiler.rewriting import permuting
from tensmith.compiler.simplify.fold import FoldConstants

MOST_TERMS = 2**31 // 255**2  # more products of two 8-bit differences may overflow i32
_SIGN_BIT = -128


@dataclass(frozen=True)
class MultiplyCodes(Pass, name="multiply-codes"):
    signed_left: bool = False
    """How to recode what is multiplied by constant weights. Those become signed."""

    def run(self, module: Operation) -> None:
        if module.find(DequantizeOp):
            shapes = Shapes(module)
            for op in filter(sums_products, module.find(linalg.GenericOp)):
                _Product(op, shapes, Builder.before(op)).take_on_codes(self.signed_left)
            FoldConstants(keeps_codes=False).run(module)


def decoder_of(use: Use, shapes: Shapes) -> DequantizeOp | None:
    """What decodes a factor from bytes, if all terms of a sum share a scale and an offset."""
    product, source, is_padded = use.op, use.value.op, False
    assert isinstance(product, linalg.GenericOp)
    while source and (access.is_view(source) or pads_with_zeros(source)):
        source, is_padded = source.operands[0].op, is_padded or pads_with_zeros(source)
    if not isinstance(source, DequantizeOp) or source.format.bits != 8:
        return None
    shared = {f"d{loop}" for loop in product.maps[-1].used_dims if not is_padded}
    for parameter in source.uses[1:-1]:
        value, reads = _read(use, parameter, shapes)
        if any(v.name not in shared for index in reads.results for v in expr.variables(index)):
            return None
        walked = zip(reads.positions, shapes.of(value), strict=True)
        if any(n is not None and shapes.loops(product)[n] != size for n, size in walked):
            return None  # a slice took only some of them
    are_bytes = all(x.shaped.element == i8 for x in (source.inputs[0], source.offsets) if x)
    return source if are_bytes else None


def _read(use: Use, parameter: Use, shapes: Shapes) -> Access:
    """The scales or offsets that a factor is decoded with, by the loops of its product."""
    assert isinstance(use.op, linalg.GenericOp) and isinstance(parameter.op, DequantizeOp)
    point = access.counters("d", shapes.loops(use.op))
    element = access.Element(use.value, use.op.maps[use.index](point))
    place = parameter.op.maps[parameter.index](access.locate(element, shapes, pads=True).position)
    return parameter.value, AffineMap(len(point), place)


@dataclass(frozen=True)
class _Term:
    """A formula of one element of each input."""

    inputs: list[Access]
    formula: Callable[..., Scalar] = lambda element: element


@dataclass(frozen=True)
class _Product:
    """Each `Access` here maps the loops of `op`."""

    op: linalg.GenericOp
    shapes: Shapes
    builder: Builder

    @cached_property
    def uses(self) -> list[Use]:
        """The factors. Weights come second."""
        return sorted(self.op.uses[:2], key=lambda use: access.is_constant(use.value))

    def take_on_codes(self, signed_left: bool) -> None:
        op, uses, element = self.op, self.uses, self.op.result.shaped.element
        sources = [source for use in uses if (source := decoder_of(use, self.shapes))]
        depth = expr.product(self.shapes.loops(op)[loop] for loop in op.reduction_dims)
        has_weights = access.is_constant(uses[1].value)
        fits = element == i32 or (has_weights and expr.at_most(depth, MOST_TERMS))
        if len(sources) < 2 or not fits:
            return
        signs = [signed_left, True] if has_weights else [each.format.signed for each in sources]
        (a, p, r), (b, q, s) = map(self._factor, uses, sources, signs)
        y = self._sum(in_fours(self.builder, self.shapes, op, a, b), signs)
        if p:
            columns = self._map(Scalar.__mul__, p, self._sum([b], signs[1:]))
            y = self._map(Scalar.__sub__, y, columns)
        if q:
            terms = Scalar(self.builder, self.shapes.emit(self.builder, depth)).to(i32)
            rows = self._sum([a], signs[:1])
            rows = self._map(lambda n, p: n - p * terms, rows, p) if p else rows
            y = self._map(lambda y, n, q: y - n * q, y, rows, q)
        y = self._map(lambda y: y.to(element), y, to=element)
        if scale := self._map(Scalar.__mul__, r, s, to=element) if r and s else r or s:
            y = self._map(Scalar.__mul__, y, scale, to=element)
        if splat_number(op.outputs[0]) != 0:
            y = self._map(Scalar.__add__, y, _Term([(op.outputs[0], op.maps[-1])]), to=element)
        result, _ = self._stored(y, element)
        op.replace_with([idioms.cast_to(self.builder, result, op.result.type)])

    def _factor(
        self, use: Use, source: DequantizeOp, signed: bool
    ) -> tuple[Access, _Term | None, _Term | None]:
        """An operand's codes, with the sign asked for; its offset, in i32; and its scale."""
        builder, codes, wide = self.builder, source.inputs[0], self.op.result.shaped.element
        flip = _SIGN_BIT if signed != source.format.signed else 0
        if flip:
            output = permuting.empty(builder, self.shapes, self.shapes.of(codes), codes)
            codes = idioms.computed(builder, output, [(codes, source.maps[-1])], lambda x: x ^ flip)
        zero = idioms.filled(builder, self._zero(i8), ()), AffineMap(len(self.op.iterators), ())
        offset = _read(use, source.uses[-2], self.shapes) if source.offsets else zero
        is_zero = splat_number(offset[0]) == flip
        byte = None if is_zero else self._map(lambda x: x ^ flip, _Term([offset]), to=i8)
        scale = _Term([_read(use, source.uses[1], self.shapes)]) if source.scales else None
        return (
            (self._viewed(use.value, codes, byte), self.op.maps[use.index]),
            byte and self._map(lambda x: x.to(i8, not signed).to(i32), byte),
            scale and self._map(lambda x: x.to(wide), scale, to=wide),
        )

    def _viewed(self, value: Value, codes: Value, offset: _Term | None) -> Value:
        """Does to `codes` what was done to their values to get `value`. Pads hold the offset."""
        op, builder, shape = value.op, self.builder, self.shapes.of(value)
        if op is None or isinstance(op, DequantizeOp):
            return codes
        codes, type = self._viewed(op.operands[0], codes, offset), value.shaped.with_element(i8)
        if isinstance(op, linalg.GenericOp):
            _, indexing = permuting.through_copy(op, AffineMap.identity(len(shape)))
            return permuting.copy(builder, self.shapes, codes, indexing, shape).result
        if isinstance(op, tensor.PadOp):
            pad = builder.insert(tensor.PadOp(codes, op.low, op.high, self._zero(i8), type))
            if offset:
                [(only, _)] = offset.inputs
                fill = Builder.at_start(pad.body, op.location).emit(tensor.ExtractOp(only, []))
                pad.body.terminator.set_operands([fill])
            return pad.result
        view = builder.emit(op.clone({op.operands[0]: codes}))
        view.type = type
        return view

    def _sum(self, factors: Sequence[Access], signs: Sequence[bool]) -> _Term:
        """Of the product of the factors, over all steps."""
        builder, steps = self.builder, self.op.reduction_dims
        if taps := sorted(set(steps).difference(*(m.positions for _, m in factors))):
            window = idioms.empty(builder, self._sizes(taps), i8)
            factors = [*factors, (window, AffineMap.select(len(self.op.iterators), taps))]
        inputs, sizes, written = self._nest(factors, steps)
        loops = range(len(sizes) + len(steps))
        output = idioms.filled(builder, self._zero(i32), sizes)

        def add(*elements: Value) -> Value:
            codes = (Scalar(builder, elements[n], not signed) for n, signed in enumerate(signs))
            product = reduce(Scalar.__mul__, (code.to(i32) for code in codes))
            return (Scalar(builder, elements[-1]) + product).value

        values, maps = zip(*inputs, strict=True)
        maps += (AffineMap.select(len(loops), loops[: len(sizes)]),)
        total = linalg.generic(builder, values, [output], maps, add, loops[len(sizes) :])
        return _Term([(total.result, written)])

    def _map(self, formula: Callable[..., Scalar], *terms: _Term, to: Type = i32) -> _Term:
        """What differs from row to row is left to the epilogue. The rest is stored, or folds."""

        def composed(*elements: Scalar) -> Scalar:
            rest = iter(elements)
            return formula(*(term.formula(*islice(rest, len(term.inputs))) for term in terms))

        term = _Term([each for term in terms for each in term.inputs], composed)
        columns = set(self.op.maps[self.uses[1].index].used_dims)
        by_row = any(not columns.issuperset(indexing.used_dims) for _, indexing in term.inputs)
        return term if by_row else _Term([self._stored(term, to)])

    def _stored(self, term: _Term, element: Type) -> Access:
        inputs, sizes, written = self._nest(term.inputs)
        output = idioms.empty(self.builder, sizes, element)
        return idioms.computed(self.builder, output, inputs, term.formula), written

    def _nest(
        self, reads: Sequence[Access], steps: Sequence[int] = ()
    ) -> tuple[list[Access], list[Mixed], AffineMap]:
        """The inputs, sizes and map of a result that has only the loops on which `reads` depend."""
        used = {loop for _, indexing in reads for loop in indexing.used_dims}
        kept = [loop for loop in self.op.maps[-1].used_dims if loop in used]
        loops = [*kept, *steps]
        point = [dim(loops.index(n)) if n in loops else 0 for n in range(len(self.op.iterators))]
        inputs = [(x, AffineMap(len(loops), indexing(point))) for x, indexing in reads]
        return inputs, self._sizes(kept), AffineMap.select(len(point), kept)

    def _sizes(self, loops: Sequence[int]) -> list[Mixed]:
        return [self.shapes.mixed(self.builder, self.shapes.loops(self.op)[n]) for n in loops]

    def _zero(self, type: Type) -> Value:
        return arith.constant(self.builder, 0, type)
