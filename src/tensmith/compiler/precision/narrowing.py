"""Stores tensors in 16 bits for the products that read them."""

import numpy as np

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, math, tensor
from tensmith.compiler.dialects.idioms import computed, empty, is_elementwise, to_factor
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import (
    AffineMap,
    Builder,
    DenseElements,
    Operation,
    Type,
    Use,
    Value,
    types,
)


def is_move(op: Operation | None) -> bool:
    return access.is_view(op) or isinstance(op, tensor.PadOp)


def before_moves(value: Value) -> Value:
    while value.op and is_move(value.op):
        value = value.op.operands[0]
    return value


class Narrower:
    """A tensor is rounded where it is made, so that the kernel that makes it stores it narrow."""

    def __init__(self, shapes: Shapes, element: Type, stored_once: set[Value]) -> None:
        """The residual sums of what is `stored_once` take its narrow copy too."""
        self._shapes, self._element, self._stored_once = shapes, element, stored_once
        self._narrow: dict[Value, Value] = {}

    def narrow_factor(self, use: Use) -> None:
        use.set(self.narrowed(use.value))
        factor = use.op.body.arguments[use.index]
        was_wide, factor.type = factor.type == types.f32, self._element
        if was_wide:
            readers = list(factor.uses)
            wide = Builder.at_start(use.op.body).emit(arith.ExtFOp(factor, types.f32))
            for reader in readers:
                reader.set(wide)

    def narrowed(self, value: Value) -> Value:
        if value.shaped.element == self._element:
            return value
        if value not in self._narrow:
            make = self._moved if is_move(value.op) else self._rounded
            self._narrow[value] = make(value)
        return self._narrow[value]

    def _moved(self, value: Value) -> Value:
        """The same view or padding, of the narrow tensor."""
        assert value.op is not None
        source, builder = self.narrowed(value.op.operands[0]), Builder.before(value.op)
        destination = self._empty(builder, value, self._element)
        op = builder.insert(value.op.clone())
        op.uses[0].set(source)
        op.result.type = value.shaped.with_element(self._element)
        if isinstance(op, tensor.PadOp):
            [fill] = op.body.terminator.uses
            fill.set(Scalar(Builder.before(fill.op), fill.value).to(self._element).value)
        elif isinstance(op, linalg.GenericOp):
            op.output_uses[0].set(destination)
            for element in op.body.arguments:
                element.type = self._element
        return op.result

    def _rounded(self, value: Value) -> Value:
        """All readers of weights take the narrow copy too."""
        builder = Builder.after(value.op) if value.op else Builder.at_start(value.block)
        weights = arith.constant_elements(value)
        is_shared = value.op is not None and value in self._stored_once
        sharers = [use for use in value.uses if weights or (is_shared and is_only_added(use))]
        if weights:
            rounded = DenseElements(np.asarray(weights.array, types.dtype_of(self._element)))
            narrow = builder.emit(arith.ConstantOp(rounded))
        else:
            narrow = self._converted(builder, value, self._element)
        for use in (use for use in sharers if not is_move(use.op)):
            use.set(self._converted(Builder.before(use.op), narrow, value.shaped.element))
        return narrow

    def _converted(self, builder: Builder, value: Value, element: Type) -> Value:
        whole = value, AffineMap.identity(value.shaped.rank)
        is_rounding = (value.shaped.element, element) == (types.f32, self._element)
        convert = to_factor if is_rounding else Scalar.to
        destination = self._empty(builder, value, element)
        return computed(builder, destination, [whole], lambda x: convert(x, element))

    def _empty(self, builder: Builder, like: Value, element: Type) -> Value:
        return empty(builder, self._shapes.sizes(builder, like), element)


def is_only_added(use: Use) -> bool:
    op = use.op
    if not is_elementwise(op) or use.index >= len(op.uses) - 1:
        return False
    return [type(user) for user in op.body.arguments[use.index].users] == [arith.AddFOp]


def make_rough(step: Operation) -> None:
    """The sums have about three good digits, so an activation function needs no more than four."""
    for op in step.find(arith.ElementwiseOp):
        op.rough = isinstance(op, math.ExpOp | math.ErfOp) and op.result.type == types.f32


def only_reader(value: Value) -> Use | None:
    uses = [use for use in value.uses if not isinstance(use.op, tensor.DimOp)]
    if len(uses) != 1:
        return None
    return only_reader(uses[0].op.result) if is_move(uses[0].op) else uses[0]


def sums_windows_apart(use: Use, shapes: Shapes) -> bool:
    """Whether its op works on each channel's windows alone, and so waits for memory."""
    op = use.op
    if not isinstance(op, linalg.GenericOp) or use.index >= len(op.inputs) or len(op.results) != 1:
        return False
    return bool(op.reduction_dims) and access.is_windowed(op) and not match_contraction(op, shapes)
