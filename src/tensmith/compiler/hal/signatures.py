"""What the manifest says of an entry point."""

from collections.abc import Mapping

from tensmith.compiler.dialects import func, tsm
from tensmith.compiler.hal.lower import INPUTS, OUTPUTS, TYPE
from tensmith.compiler.ir import DYNAMIC, Attribute, ShapedType, types
from tensmith.formats.manifest import Signature, TensorSpec, named_dtype


def signature_of(entry: func.FunctionLike) -> Signature:
    inputs, outputs = (
        tuple(_spec(f"{prefix}{n}", each) for n, each in enumerate(entry.attributes[key]))
        for key, prefix in ((INPUTS, "input"), (OUTPUTS, "output"))
    )
    return Signature(entry.sym_name, inputs, outputs)


def _spec(default_name: str, attributes: Mapping[str, Attribute]) -> TensorSpec:
    type = attributes[TYPE]
    dtype = named_dtype(attributes.get(tsm.DTYPE) or types.dtype_of(types.element_of(type)))
    sizes = type.shape if isinstance(type, ShapedType) else ()
    axes = zip(sizes, attributes.get(tsm.DIMS) or [""] * len(sizes), strict=True)
    shape = tuple(name or None if size == DYNAMIC else size for size, name in axes)
    name = attributes.get(tsm.NAME, default_name)
    return TensorSpec(name, dtype, shape, scalar=not isinstance(type, ShapedType))
