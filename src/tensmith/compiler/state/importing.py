"""Imports one source or several, with the state that the caller asks for."""

from typing import Any

from tensmith.compiler import progress
from tensmith.compiler.frontends import import_source
from tensmith.compiler.frontends.entries import has_entries, import_entries, shapes_of
from tensmith.compiler.ir import Operation
from tensmith.compiler.state.feedback import feed_back
from tensmith.compiler.state.identity import digest
from tensmith.compiler.state.narrowing import narrow_caches
from tensmith.compiler.state.options import CACHE_TYPES, StateOptions
from tensmith.compiler.state.pairs import batch_pins, find_pairs
from tensmith.compiler.state.rows import feed_back_by_row


def import_with_state(
    source: Any, example_inputs: Any, shapes: Any, options: StateOptions
) -> Operation:
    progress.report("import")
    load = import_entries if has_entries(source) else import_source
    module = load(source, example_inputs, shapes)
    if not options.state:
        return module
    entries, pairs = find_pairs(module, options.state, by_row=bool(options.rows))
    pins = {entry.function.sym_name: batch_pins(entry, pairs) for entry in entries}
    if any(pins.values()):  # Frontends make better code of sizes that they know.
        if has_entries(source):
            shapes = {name: (shapes_of(name, source, shapes) or {}) | pins[name] for name in pins}
        else:
            shapes = {**(shapes or {}), **{k: v for own in pins.values() for k, v in own.items()}}
        module = load(source, example_inputs, shapes)
        entries, pairs = find_pairs(module, options.state)
    module.identity = digest(module)  # before the capacity is part of it
    if options.cache:
        narrow_caches(pairs, CACHE_TYPES[options.cache])
    if options.rows:
        feed_back_by_row(module, entries, pairs, options.capacity, options.rows)
    else:
        feed_back(module, entries, pairs, options.capacity)
    return module
