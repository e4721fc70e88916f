"""Shapes and index values as symbolic integers, so that equal sizes are seen to be equal."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from tensmith.compiler.dialects import affine, arith, func, linalg, memref, scf, tensor, tsm, util
from tensmith.compiler.dialects.indices import emit_index
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.ir import (
    DYNAMIC,
    Builder,
    Index,
    MemRefType,
    Operation,
    ShapedType,
    Value,
    expr,
    types,
)

Shape = tuple[Index, ...]


class _Emitted(dict[Hashable, Value]):
    """Index arithmetic, of which only that counts as present which `builder` can use."""

    builder: Builder

    def __contains__(self, key: object) -> bool:
        op, anchor = self[key].op if super().__contains__(key) else None, self.builder.anchor
        if op is None or op.parent is not self.builder.block:
            return False
        return anchor is None or op.is_before(anchor)


class Shapes:
    """Answers on demand, so it also knows ops that were made after it.

    What cannot be derived becomes a variable that stands for one value, or one axis of a value.
    """

    def __init__(self, scope: Operation) -> None:
        self._known: dict[Value, Shape] = {}  # an index value is kept as a shape of one axis
        self._sources: dict[str, tuple[Value, int | None]] = {}
        self._emitted = _Emitted()
        for function in scope.body if not isinstance(scope, func.FunctionLike) else [scope]:
            if isinstance(function, func.FunctionLike) and not function.is_declaration:
                self._name_arguments(function)

    def of(self, value: Value) -> Shape:
        return value.shaped.shape if value.shaped.is_static else self._resolve(value)

    def index(self, value: Mixed) -> Index:
        return value if isinstance(value, int) else self._resolve(value)[0]

    def loops(self, op: linalg.StructuredOp) -> Shape:
        """The extent of each loop, static where any operand says so."""
        extents: dict[int, Index] = {}
        for operand, indexing in reversed(list(zip(op.operands, op.maps, strict=True))):
            for axis, loop in enumerate(indexing.positions):
                if loop is not None and not isinstance(extents.get(loop), int):
                    size = self.of(operand)[axis]
                    if isinstance(size, int) or loop not in extents:
                        extents[loop] = size
        return tuple(extents[loop] for loop in range(len(op.iterators)))

    def assume(self, value: Value, known: Shape | Index) -> None:
        """States the shape or index that `value`, such as a region's argument, has."""
        self._known[value] = known if isinstance(known, tuple) else (known,)

    def emit(self, builder: Builder, index: Index) -> Value:
        """Builds on what it emitted earlier in the block, so that a deep size is spelled once."""

        def lookup(name: str) -> Value:
            source, axis = self._sources[name]
            if axis is None:
                return source
            dim = memref.DimOp if isinstance(source.type, MemRefType) else tensor.DimOp
            return builder.emit(dim(source, arith.constant(builder, axis)))

        self._emitted.builder = builder
        value = emit_index(builder, index, lookup, known=self._emitted)
        self._known[value] = (index,)
        return value

    def source(self, variable: expr.Var) -> tuple[Value, int | None]:
        """The value that a variable stands for, and the axis if that value is no index."""
        return self._sources[variable.name]

    def mixed(self, builder: Builder, index: Index) -> Mixed:
        return index if isinstance(index, int) else self.emit(builder, index)

    def sizes(self, builder: Builder, value: Value) -> list[Mixed]:
        """Operands for the shape of `value`, which are static exactly where its type is."""
        axes = zip(value.shaped.shape, self.of(value), strict=True)
        return [self.emit(builder, size) if static == DYNAMIC else static for static, size in axes]

    def _name_arguments(self, function: func.FunctionLike) -> None:
        named: dict[str, Index] = {}
        for argument in function.body.arguments:
            names = function.argument_attributes(argument.index).get(tsm.DIMS)
            if names and isinstance(argument.type, ShapedType):
                sizes = zip(names, self._unknown(argument), strict=True)
                self._known[argument] = tuple(
                    named.setdefault(name, size) if name and not isinstance(size, int) else size
                    for name, size in sizes
                )

    def _variable(self, source: Value, axis: int | None) -> Index:
        name = f"n{len(self._sources)}"
        self._sources[name] = source, axis
        if isinstance(source.op, util.GlobalLoadOp) and source.op.capacity is not None:
            return expr.var(name, 0, source.op.capacity + 1)
        loop = source.block.parent_op
        if isinstance(loop, scf.ForOp) and source is loop.induction and loop.counts_up:
            lowest = 0 if expr.at_most(0, self.index(loop.lower)) else None
            return expr.var(name, lowest, self.index(loop.upper))
        return expr.var(name, None if axis is None else 0)

    def _unknown(self, value: Value) -> Shape:
        if not isinstance(value.type, ShapedType):
            return (self._variable(value, None),)
        return tuple(
            self._variable(value, axis) if size < 0 else size
            for axis, size in enumerate(value.type.shape)
        )

    def _resolve(self, wanted: Value) -> Shape:
        """Works up the use-def chains with a stack, since these are as long as a model is deep."""
        if wanted in self._known:
            return self._known[wanted]
        pending = [wanted]
        while pending:
            value = pending[-1]
            if value in self._known:
                pending.pop()
                continue
            kind: type = type(value.owner)
            rule = _rule_for(kind)
            operands = value.op.operands if value.op and rule else []
            missing = [v for v in operands if v not in self._known and _is_symbolic(v)]
            if missing:
                pending += missing
                continue
            derived = rule(self, value.op, value) if rule else None
            self._known[value] = self._unknown(value) if derived is None else _fit(derived, value)
        return self._known[wanted]


def _is_symbolic(value: Value) -> bool:
    if isinstance(value.type, ShapedType):
        return not value.type.is_static
    return value.type == types.index


def _fit(derived: Index | Shape | list[Index], value: Value) -> Shape:
    if not isinstance(derived, tuple | list):
        return (derived,)
    sizes = zip(value.shaped.shape, derived, strict=True)
    return tuple(size if static == DYNAMIC else static for static, size in sizes)


Rule = Callable[[Shapes, Any, Value], "Index | Shape | list[Index] | None"]


def _sizes(shapes: Shapes, op: Any, result: Value) -> list[Index]:
    return [shapes.index(size) for size in op.sizes]


def _slice(shapes: Shapes, op: Any, result: Value) -> list[Index]:
    return [shapes.index(op.sizes[axis]) for axis in op.kept_axes(result.shaped.shape)]


def _pad(shapes: Shapes, op: tensor.PadOp, result: Value) -> list[Index]:
    axes = zip(op.low, shapes.of(op.source), op.high, strict=True)
    return [shapes.index(low) + size + shapes.index(high) for low, size, high in axes]


def _concat(shapes: Shapes, op: tensor.ConcatOp, result: Value) -> list[Index]:
    shape = list(shapes.of(op.inputs[0]))
    shape[op.axis] = expr.total(shapes.of(part)[op.axis] for part in op.inputs)
    return shape


def _rows(shapes: Shapes, op: tsm.ReadStateOp, result: Value) -> Shape:
    return shapes.of(op.rows or op.source)[0], *shapes.of(op.source)[1:]


def _dim(shapes: Shapes, op: tensor.DimOp | memref.DimOp, result: Value) -> Index | None:
    axis = arith.constant_int(op.axis)
    if axis is None or types.is_unranked(op.source.type) or not 0 <= axis < op.source.shaped.rank:
        return None
    return shapes.of(op.source)[axis]


def _affine(shapes: Shapes, op: affine.ApplyOp, result: Value) -> Index:
    arguments = [shapes.index(argument) for argument in op.arguments]
    return op.map(arguments[: op.map.dims], arguments[op.map.dims :])[0]


def _source(shapes: Shapes, op: Operation, result: Value) -> Shape | None:
    source = op.operands[0]
    return None if any(types.is_unranked(v.type) for v in (source, result)) else shapes.of(source)


def _arithmetic(shapes: Shapes, op: arith.BinaryOp, result: Value) -> Index | None:
    if result.type != types.index:
        return None
    return fold_indices(op, shapes.index(op.lhs), shapes.index(op.rhs))


def fold_indices(op: Operation, a: Index, b: Index) -> Index | None:
    """The symbolic result of an op in `INDEX_ARITHMETIC`, if signs are known and it stays small."""
    result = INDEX_ARITHMETIC[type(op)](a, b)
    return result if result is not None and expr.is_small(result) else None


def _floor_quotient(a: Index, b: Index) -> Index | None:
    return a // b if expr.at_most(1, b) else None


def _quotient(a: Index, b: Index) -> Index | None:
    return _floor_quotient(a, b) if expr.at_most(0, a) else None


def _remainder(a: Index, b: Index) -> Index | None:
    return None if _quotient(a, b) is None else a % b


INDEX_ARITHMETIC: dict[type[Operation], Callable[[Index, Index], Index | None]] = {
    arith.AddIOp: lambda a, b: a + b,
    arith.SubIOp: lambda a, b: a - b,
    arith.MulIOp: lambda a, b: a * b,
    arith.MinSIOp: expr.minimum,
    arith.MaxSIOp: expr.maximum,
    arith.FloorDivSIOp: _floor_quotient,
    arith.CeilDivSIOp: lambda a, b: _floor_quotient(a + b - 1, b),
    arith.DivSIOp: _quotient,
    arith.DivUIOp: _quotient,
    arith.RemSIOp: _remainder,
    arith.RemUIOp: _remainder,
}

_RULES: dict[type[Operation], Rule] = {
    **dict.fromkeys(INDEX_ARITHMETIC, _arithmetic),
    arith.ConstantOp: lambda shapes, op, result: arith.constant_int(result),
    affine.ApplyOp: _affine,
    tensor.DimOp: _dim,
    tensor.EmptyOp: _sizes,
    tensor.CastOp: _source,
    tensor.PadOp: _pad,
    tensor.ConcatOp: _concat,
    tensor.ExpandShapeOp: _sizes,
    tensor.ExtractSliceOp: _slice,
    tensor.InsertSliceOp: lambda shapes, op, result: shapes.of(op.dest),
    tensor.InsertOp: lambda shapes, op, result: shapes.of(op.dest),
    linalg.StructuredOp: lambda shapes, op, result: shapes.of(op.outputs[result.index]),
    linalg.SoftmaxOp: _source,
    tsm.ReshapeOp: _sizes,
    tsm.ReadStateOp: _rows,
    tsm.AttentionOp: lambda shapes, op, result: shapes.of(op.output),
    tsm.ProcedureOp: lambda shapes, op, result: shapes.of(op.outputs[result.index]),
    tsm.AlternativeOp: lambda shapes, op, result: shapes.of(op.usual[result.index]),
    tsm.DispatchOp: lambda shapes, op, result: shapes.of(op.outputs[result.index]),
    memref.DimOp: _dim,
    memref.AllocLike: _sizes,
    memref.CastOp: _source,
    memref.ViewOp: _slice,
}


@cache
def _rule_for(kind: type) -> Rule | None:
    return next((_RULES[base] for base in kind.__mro__ if base in _RULES), None)
