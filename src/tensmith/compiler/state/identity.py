"""Tells one model's state from another's, even if their tensors have equal names and shapes."""

from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
from xxhash import xxh3_128, xxh3_128_digest, xxh3_128_hexdigest

from tensmith.compiler.dialects import util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.ir import DenseElements, FloatAttr, IntegerAttr, Operation
from tensmith.formats.identity import Identity

_LEAST_WEIGHT = 64  # elements; smaller constants are often the importer's own
_EXPORTERS = ("jax", "onnx", "torch")


def identify(module: Operation) -> None:
    """Notes a hash of a stateful source's ops and numbers, which no target or option changes."""
    is_stateful = any(op.is_mutable for op in module.find(util.GlobalOp))
    if is_stateful and isinstance(module, ModuleOp) and not module.identity:
        module.identity = digest(module)


def digest(module: Operation) -> str:
    ops, weights = xxh3_128(), set()
    for op in module.walk():
        ops.update(op.name.encode())
        for attribute in op.attributes.values():
            if isinstance(attribute, IntegerAttr | FloatAttr):
                ops.update(repr(attribute.value).encode())
            elif isinstance(attribute, DenseElements):
                array = attribute.array.flat[:1] if attribute.is_splat else attribute.array
                ops.update(contents := xxh3_128_digest(array.ravel("K").view(np.uint8).data))
                if array.size >= _LEAST_WEIGHT:
                    weights.add(contents)
    all_weights = xxh3_128_hexdigest(b"".join(sorted(weights)))
    return str(Identity(ops.hexdigest(), all_weights, _importer()))


@cache
def _importer() -> str:
    """Changes with anything that could make other ops of the same source."""
    hasher = xxh3_128()
    for package in _EXPORTERS:
        with suppress(metadata.PackageNotFoundError):
            hasher.update(f"{package} {metadata.version(package)}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        hasher.update(source.read_bytes())
    return hasher.hexdigest()
