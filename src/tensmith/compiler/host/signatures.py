"""What the manifest says of the entry points and of the state."""

import json
from collections.abc import Iterator, Mapping

from tensmith.compiler import ir
from tensmith.compiler.dialects import func, tsm, util
from tensmith.formats.manifest import (
    STRING_DTYPE,
    Signature,
    StateSpec,
    TensorSpec,
    named_dtype,
    squeezes,
)


def signature_of(entry: func.FunctionLike) -> Signature:
    inputs, outputs = (
        tuple(_spec(f"{prefix}{n}", each) for n, each in enumerate(ports))
        for prefix, ports in (("input", entry.declared_inputs), ("output", entry.declared_outputs))
    )
    return Signature(entry.sym_name, inputs, outputs)


def appends_of(entry: func.FunctionLike) -> tuple[str, ...]:
    """If a store is left, the new value is another buffer, and the old one may have been reused."""
    replaced = {store.symbol.name for store in entry.find(util.GlobalStoreOp)}
    return tuple(name for name in entry.appends if name not in replaced)


def state_of(module: ir.Operation) -> Iterator[StateSpec]:
    variables = [op for op in module.body if isinstance(op, util.GlobalOp) and op.is_mutable]
    lengths = {op.length for op in variables}
    for op in variables:
        type = op.declared_type or op.type
        is_number = type == ir.types.index or isinstance(type, ir.IntegerType | ir.FloatType)
        is_tensor = isinstance(type, ir.ShapedType) and type.is_static
        if is_tensor or (is_number and op.sym_name not in lengths):
            spec = _spec(op.state_name or op.sym_name, {tsm.DTYPE: op.dtype, tsm.TYPE: type})
            shape, growth = getattr(type, "shape", ()), (op.axis, op.length) if op.length else ()
            yield StateSpec(spec.name, spec.dtype, shape, spec.scalar, op.sym_name, *growth)


def _spec(default_name: str, attributes: Mapping[str, ir.Attribute]) -> TensorSpec:
    type = attributes[tsm.TYPE]
    dtype = named_dtype(attributes.get(tsm.DTYPE) or ir.types.dtype_of(ir.types.element_of(type)))
    sizes = type.shape if isinstance(type, ir.ShapedType) else ()
    axes = zip(sizes, attributes.get(tsm.DIMS) or [""] * len(sizes), strict=True)
    shape = tuple(name or None if size == ir.DYNAMIC else size for size, name in axes)
    name = attributes.get(tsm.NAME, default_name)
    squeezed = squeezes(json.loads(attributes.get(tsm.SQUEEZED, "[]")))
    strings = tuple(json.loads(attributes.get(tsm.STRINGS, "{}")).items())
    keys = tuple(json.loads(attributes.get(tsm.KEYS, "[]")))
    dtype = STRING_DTYPE if tsm.STRINGS in attributes else dtype
    is_scalar = not isinstance(type, ir.ShapedType)
    return TensorSpec(name, dtype, shape, is_scalar, squeezed, strings, keys)
