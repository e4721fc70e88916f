"""Several sources as the entry points of one module: `{"prefill": ..., "decode": ...}`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensmith.compiler.dialects import func, util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import import_source
from tensmith.compiler.hal.symbols import Symbols
from tensmith.compiler.ir import Builder, DenseElements, Operation, SymbolRef
from tensmith.errors import CompileError


def has_entries(source: object) -> bool:
    """A mapping of arrays is a state dict, which `import_source` explains."""
    return isinstance(source, Mapping) and not any(hasattr(v, "dtype") for v in source.values())


def import_entries(sources: Mapping[str, object], example_inputs: Any, shapes: Any) -> ModuleOp:
    """Mutable globals of one name are one. Equal weights are merged when the file is written."""
    if not sources or not all(isinstance(name, str) and name for name in sources):
        raise CompileError(f"expected entry points by name, but the names are {list(sources)}")
    if isinstance(example_inputs, Mapping) and not example_inputs.keys() <= sources.keys():
        raise CompileError(
            f"example_inputs has {list(example_inputs)}, but the entry points are {list(sources)}"
        )
    merged = ModuleOp()
    symbols = Symbols(merged)
    symbols.update(dict.fromkeys(sources, merged))  # Their names are spoken for.
    for name, source in sources.items():
        by_entry = isinstance(example_inputs, Mapping)
        examples = example_inputs.get(name) if by_entry else example_inputs
        try:
            module = import_source(source, examples, shapes_of(name, sources, shapes))
            _move_into(merged, symbols, module, name)
        except CompileError as error:
            raise CompileError(f"entry point {name!r}: {error}") from error.__cause__
    return merged


def shapes_of(name: str, sources: Mapping[str, object], shapes: Any) -> Any:
    """What `shapes` says of all entry points, and what it says under the name of this one."""
    if not isinstance(shapes, Mapping):
        return shapes
    nested = {key for key, value in shapes.items() if isinstance(value, Mapping)}
    if unknown := nested - sources.keys():
        raise CompileError(f"shapes names {min(unknown)!r}, but there is no such entry point")
    common = {key: value for key, value in shapes.items() if key not in nested}
    return common | dict(shapes[name] if name in nested else {}) or None


def _move_into(merged: ModuleOp, symbols: Symbols, module: Operation, name: str) -> None:
    public = [op for op in module.body if isinstance(op, func.FunctionLike) and op.is_public]
    chosen = public if len(public) == 1 else [op for op in public if op.sym_name == name]
    if not chosen:
        raise CompileError(f"it has several functions, and none is named {name!r}")
    builder, ops, renamed = Builder(merged.body), module.body.ops, {}
    for op in ops:
        old = op.attributes.get("sym_name")
        if op in chosen:
            op.attributes["sym_name"] = renamed[old] = name
            builder.insert(op)
        elif old is None:
            builder.insert(op)
        elif not _is_shared(op, symbols.get(old)):
            op.attributes["sym_visibility"] = "private"
            renamed[old] = symbols.define(builder, op).attributes["sym_name"]
    for op in (nested for top in ops for nested in top.walk()):
        for key, value in op.attributes.items():
            if isinstance(value, SymbolRef) and value.name in renamed:
                op.attributes[key] = SymbolRef(renamed[value.name])


def _is_shared(op: Operation, earlier: Operation | None) -> bool:
    if not (isinstance(op, util.GlobalOp) and isinstance(earlier, util.GlobalOp)):
        return False
    if not (op.is_mutable and earlier.is_mutable):
        return False
    a, b = op.initial_value, earlier.initial_value
    are_dense = isinstance(a, DenseElements) and isinstance(b, DenseElements)
    if op.type != earlier.type or not (_same_bytes(a, b) if are_dense else a == b):
        raise CompileError(
            f"its state {op.sym_name!r} differs in type or initial value from an earlier entry's"
        )
    return True


def _same_bytes(a: Any, b: Any) -> bool:
    return np.array_equal(*(np.ravel(each.array).view(np.uint8) for each in (a, b)))
