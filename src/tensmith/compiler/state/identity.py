"""Tells one model's state from another's, even if their tensors have equal names and shapes."""

import numpy as np
from xxhash import xxh3_128

from tensmith.compiler.dialects import tsm, util
from tensmith.compiler.ir import DenseElements, FloatAttr, IntegerAttr, Operation


def identify(module: Operation) -> None:
    """Notes a hash of a stateful source's ops and numbers, which no target or option changes."""
    is_stateful = any(op.is_mutable for op in module.find(util.GlobalOp))
    if is_stateful and tsm.IDENTITY not in module.attributes:
        module.attributes[tsm.IDENTITY] = digest(module)


def digest(module: Operation) -> str:
    hasher = xxh3_128()
    for op in module.walk():
        hasher.update(op.name.encode())
        for attribute in op.attributes.values():
            if isinstance(attribute, IntegerAttr | FloatAttr):
                hasher.update(repr(attribute.value).encode())
            elif isinstance(attribute, DenseElements):
                array = attribute.array.flat[:1] if attribute.is_splat else attribute.array
                hasher.update(array.ravel("K").view(np.uint8).data)
    return hasher.hexdigest()
