"""Imports one source or several, with the state that the caller asks for."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from tensmith.compiler import progress
from tensmith.compiler.frontends import import_source
from tensmith.compiler.frontends.entries import has_entries, import_entries, shapes_of
from tensmith.compiler.ir import Operation
from tensmith.compiler.state.feedback import feed_back
from tensmith.compiler.state.identity import digest
from tensmith.compiler.state.pairs import batch_pins, find_pairs
from tensmith.errors import CompileError

_MAX_CAPACITY = 2**31 - 1


def import_with_state(
    source: Any, example_inputs: Any, shapes: Any, state: Mapping[str, str] | None, capacity: int
) -> Operation:
    _check_options(state, capacity)
    progress.report("import")
    load = import_entries if has_entries(source) else import_source
    module = load(source, example_inputs, shapes)
    if not state:
        return module
    entries, pairs = find_pairs(module, state)
    pins = {entry.function.sym_name: batch_pins(entry, pairs) for entry in entries}
    if any(pins.values()):  # Frontends make better code of sizes that they know.
        if has_entries(source):
            shapes = {name: (shapes_of(name, source, shapes) or {}) | pins[name] for name in pins}
        else:
            shapes = {**(shapes or {}), **{k: v for own in pins.values() for k, v in own.items()}}
        module = load(source, example_inputs, shapes)
        entries, pairs = find_pairs(module, state)
    module.identity = digest(module)  # before the capacity is part of it
    feed_back(module, entries, pairs, int(capacity))
    return module


def _maps_names(state: object) -> bool:
    return isinstance(state, Mapping) and all(isinstance(n, str) for n in (*state, *state.values()))


def _check_options(state: object, capacity: object) -> None:
    if state is not None and not _maps_names(state):
        raise CompileError(
            f'state must map inputs to outputs, as in {{"past.*": "present.*"}}, but is {state!r}'
        )
    is_integer = isinstance(capacity, Integral) and not isinstance(capacity, bool)
    if not (is_integer and 1 <= capacity <= _MAX_CAPACITY):  # type: ignore[operator]
        raise CompileError(f"capacity must be from 1 to {_MAX_CAPACITY}, but is {capacity!r}")
