"""Finds the layers whose precision can be chosen, and gives each the one that was.

The choice is the `precision` of each product's op, which the passes that narrow products read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import func, linalg
from tensmith.compiler.dialects.idioms import cast_to, computed, empty
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import AffineMap, Builder, Operation, TensorType, Use, Value, types
from tensmith.compiler.precision import bf16, int8
from tensmith.compiler.precision.integer_products import decoder_of
from tensmith.compiler.precision.narrowing import before_moves

_SUITS = {"bf16": bf16.repays, "int8": int8.repays}

SWITCH_POSITIONS = ("f32", *_SUITS)
"""A switch holds the index of its layer's precision."""


@dataclass(frozen=True)
class Layer:
    """Products that share their input, as Q, K and V do. It is narrowed once for all of them."""

    products: tuple[Contraction, ...]
    precisions: tuple[str, ...]
    """The narrow ones that it can have."""

    def assign(self, precision: str) -> None:
        for product in self.products:
            product.op.precision = precision
            if precision != "int8":  # Gains would keep equal layers from sharing a kernel.
                product.op.gains = None


def entry_point(module: Operation) -> func.FunctionLike:
    [entry] = (function for function in module.find(func.FunctionLike) if function.is_public)
    return entry


def find_layers(module: Operation) -> list[Layer]:
    """Of a simplified module with one entry point. What comes quantised is left out."""
    shapes = Shapes(module)
    sharers: dict[tuple[Value, tuple[str, ...]], list[Contraction]] = defaultdict(list)
    for op in entry_point(module).find(linalg.GenericOp):
        c = match_contraction(op, shapes)
        if c and not (decoder_of(c.left, shapes) and decoder_of(c.right, shapes)):
            precisions = tuple(name for name, suits in _SUITS.items() if suits(c))
            sharers[before_moves(c.left.value), precisions].append(c)
    return [Layer(tuple(products), narrow) for (_, narrow), products in sharers.items() if narrow]


def products_with_gains(module: Operation) -> list[list[Contraction]]:
    """By their input. Those in a loop or a branch are left out, since it cannot be returned."""
    shapes = Shapes(module)
    found = int8.by_input(entry_point(module).body, shapes)
    return [sharers for sharers in found if all(int8.takes_gains(c, shapes) for c in sharers)]


def return_their_inputs(module: Operation) -> None:
    """Those of `products_with_gains`, in place of the entry point's outputs."""
    entry = entry_point(module)
    entry.body.terminator.set_operands([c.left.value for c, *_ in products_with_gains(module)])
    entry.res_attrs = ()
    entry.update_type()


def add_switches(module: Operation) -> None:
    """Gives the entry point one more input for each layer, which sets its precision in that call.

    So a single compilation shows what each layer does to the outputs. Bytes are computed beside the
    floats. bf16 is imitated: the rounding of the result stands for that of the weights.
    """
    entry, layers = entry_point(module), find_layers(module)
    switches = [entry.body.add_argument(TensorType((), types.i32)) for _ in layers]
    entry.arg_attrs += ({},) * len(switches) if entry.arg_attrs else ()
    entry.update_type()
    shapes = Shapes(module)
    for layer, switch in zip(layers, switches, strict=True):
        ops = [product.op for product in layer.products]
        if "bf16" in layer.precisions:
            first = layer.products[0]
            x = before_moves(first.left.value)
            readers = [u for u in x.uses if u.op in ops or bf16.shares_rounding(u, first)]
            _switch(readers, [x], switch, shapes)
        for op in ops:
            results = [op.result]
            if "int8" in layer.precisions:
                twin = Builder.before(op).insert(op.clone())
                twin.precision, op.gains = "int8", None
                results.append(twin.result)
            _switch([*op.result.uses], results, switch, shapes)


def _switch(readers: Sequence[Use], values: Sequence[Value], switch: Value, shapes: Shapes) -> None:
    """`values` has a tensor, and perhaps the same as computed from bytes."""
    wide = values[0]
    builder = Builder.after(wide.op) if wide.op else Builder.at_start(wide.block)

    def pick(position: Scalar, exact: Scalar, *from_bytes: Scalar) -> Scalar:
        picked = exact
        for n, narrow in enumerate([exact.to(types.bf16).to(exact.element), *from_bytes], 1):
            picked = position.equals(n).select(narrow, picked)
        return picked

    rank = wide.shaped.rank
    inputs = [(switch, AffineMap(rank, ())), *((x, AffineMap.identity(rank)) for x in values)]
    output = empty(builder, shapes.sizes(builder, wide), wide.shaped.element)
    picked = cast_to(builder, computed(builder, output, inputs, pick), wide.type)
    for use in readers:
        use.set(picked)
