"""Several sources as the entry points of one module: `{"prefill": ..., "decode": ...}`."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from tensmith.compiler.dialects import func, util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import import_source
from tensmith.compiler.ir import Builder, DenseElements, Operation, SymbolRef
from tensmith.compiler.rewriting.symbols import Symbols
from tensmith.errors import CompileError


def has_entries(source: object) -> bool:
    """A mapping of arrays is a state dict, which `import_source` explains."""
    return isinstance(source, Mapping) and not any(hasattr(v, "dtype") for v in source.values())


def import_entries(sources: Mapping[str, object], example_inputs: Any, shapes: Any) -> ModuleOp:
    """They share their state. Equal weights are merged later, when the file is written."""
    if not sources or not all(isinstance(name, str) and name for name in sources):
        raise CompileError(f"expected entry points by name, but the names are {list(sources)}")
    if isinstance(example_inputs, Mapping) and not example_inputs.keys() <= sources.keys():
        raise CompileError(
            f"example_inputs has {list(example_inputs)}, but the entry points are {list(sources)}"
        )
    modules, siblings = {}, list[Any]() if len(sources) > 1 else None
    for name, source in sources.items():
        by_entry = isinstance(example_inputs, Mapping)
        examples = example_inputs.get(name) if by_entry else example_inputs
        with _naming(name):
            own_shapes = shapes_of(name, sources, shapes)
            modules[name] = import_source(source, examples, own_shapes, siblings)
    _rename_namesakes(modules, sources)
    merged = ModuleOp()
    if metadata := dict(pair for module in modules.values() for pair in module.metadata):
        merged.metadata = tuple(metadata.items())
    symbols = Symbols(merged)
    symbols.update(dict.fromkeys(sources, merged))  # Their names are spoken for.
    for name, module in modules.items():
        with _naming(name):
            _move_into(merged, symbols, module, name)
    return merged


@contextmanager
def _naming(entry: str) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise CompileError(f"entry point {entry!r}: {error}") from error.__cause__


class _Buffer(NamedTuple):
    op: util.GlobalOp
    entry: str
    file: Path | None
    tensor: Hashable


def _rename_namesakes(modules: Mapping[str, ModuleOp], sources: Mapping[str, object]) -> None:
    """Keeps PyTorch's buffers apart that have one name but are different tensors, if it matters."""
    buffers, written = [], set()
    for entry, module in modules.items():
        source = sources[entry]
        file = Path(source).resolve() if isinstance(source, str | os.PathLike) else None
        stored = {op.symbol.name for op in module.find(util.GlobalStoreOp)}
        for op in module.find(util.GlobalOp):
            if op.is_torch_buffer:
                buffers.append(
                    _Buffer(op, entry, file, (file, op.sym_name) if file else _place(op))
                )
                written |= {buffers[-1].tensor} if op.sym_name in stored else set()
    for changed in (each for each in buffers if each.tensor in written):
        for other in (each for each in buffers if each.tensor != changed.tensor):
            _refuse_doubt(changed, other)
    owners: dict[str, Hashable] = {}
    for op, entry, _, tensor in buffers:
        name = op.state_name
        while (owner := owners.setdefault(name, tensor)) != tensor and {owner, tensor} & written:
            name = f"{entry}.{name}"
        op.state_name = name


def _refuse_doubt(changed: _Buffer, other: _Buffer) -> None:
    name, other_name = changed.op.state_name, other.op.state_name
    if changed.file and other.file and name == other_name:
        raise CompileError(
            f"entry points {changed.entry!r} and {other.entry!r} both have a buffer {name!r}, but "
            "files do not say whether that is one tensor; compile the modules themselves, or "
            "their exported programs, or each file alone"
        )
    a, b = (each.op.initial_value.array for each in (changed, other))
    if np.shares_memory(a, b):
        raise CompileError(
            f"the buffers {name!r} of {changed.entry!r} and {other_name!r} of {other.entry!r} "
            "share memory that is written to; keep one, and take views of it in forward"
        )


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
    earlier = [op for op in merged.body if _is_state(op)]
    stored = {op.symbol.name for each in (merged, module) for op in each.find(util.GlobalStoreOp)}
    for op in ops:
        old = op.attributes.get("sym_name")
        if isinstance(op, util.GlobalOp):
            op.is_shared = False
        if op in chosen:
            op.attributes["sym_name"] = renamed[old] = name
            builder.insert(op)
        elif old is None:
            builder.insert(op)
        elif twin := _twin_of(op, earlier, stored):
            renamed[old] = twin.sym_name
        else:
            op.attributes["sym_visibility"] = "private"
            renamed[old] = symbols.define(builder, op).attributes["sym_name"]
    _rename_references(ops, renamed)


def _rename_references(ops: Iterable[Operation], renamed: Mapping[Any, str]) -> None:
    for op in (nested for top in ops for nested in top.walk()):
        for key, value in op.attributes.items():
            if isinstance(value, SymbolRef) and value.name in renamed:
                op.attributes[key] = SymbolRef(renamed[value.name])


def _is_state(op: Operation) -> TypeGuard[util.GlobalOp]:
    return isinstance(op, util.GlobalOp) and op.is_mutable


def _twin_of(op: Operation, earlier: list[util.GlobalOp], stored: set[str]) -> util.GlobalOp | None:
    """The same state in an earlier entry point: in the same memory, or else of the same name."""
    if not _is_state(op):
        return None
    name = op.state_name = op.state_name or op.sym_name
    place = _place(op)
    if twin := next((other for other in earlier if place and _place(other) == place), None):
        return twin
    twin = next((other for other in earlier if other.state_name == name), None)
    if twin is None:
        return None
    a, b = op.initial_value, twin.initial_value
    are_dense = isinstance(a, DenseElements) and isinstance(b, DenseElements)
    if op.type == twin.type and (_same_bytes(a, b) if are_dense else a == b):
        return twin
    if stored & {op.sym_name, twin.sym_name}:
        raise CompileError(f"its state {name!r} has another type or first value than before")
    return None


def _place(op: util.GlobalOp) -> Hashable:
    if not isinstance(contents := op.initial_value, DenseElements) or not contents.array.size:
        return None
    return contents.array.ctypes.data, contents.array.strides, contents.type


def _same_bytes(a: Any, b: Any) -> bool:
    return np.array_equal(np.ravel(a.array).view(np.uint8), np.ravel(b.array).view(np.uint8))
