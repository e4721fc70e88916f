"""The Python values that a module can reach, and so may change from one call to the next."""

from __future__ import annotations

import copyreg
import inspect
import itertools
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from functools import partial
from operator import length_hint, setitem
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module())) - {"training"}
_PLAIN = bool | int | float | complex | str | bytes | np.generic | torch.dtype | torch.device | None
_COLLECTIONS: Any = dict | list | deque | set
_DATA: Any = _PLAIN | _COLLECTIONS | tuple | np.ndarray | SimpleNamespace
_LIBRARIES = ("torch", "numpy", "sympy", "tensmith")
_ABSENT = object()


class Slot(NamedTuple):
    """Where a value is kept. `put` replaces it, unless it is in a tuple."""

    path: str
    value: Any
    put: Callable[[Any], object] | None
    is_in_module: bool = False
    """Whether it is a module's attribute, or in a container that is."""


class Token(NamedTuple):
    """Describes a value that shows in the graph if it matters, however often it changes."""

    state: object


def slots(module: torch.nn.Module) -> Iterator[Slot]:
    """Goes through containers, the model's own classes, and the variables that its code names."""
    roots = {"": module, "random": random._inst, "numpy.random": np.random.mtrand._rand}
    pending, seen = deque(Slot(path, root, None) for path, root in roots.items()), set()
    while pending:
        yield (slot := pending.popleft())
        if id(slot.value) not in seen and not isinstance(slot.value, _PLAIN):
            seen.add(id(slot.value))
            pending.extend(_inside(slot))


def _inside(slot: Slot) -> Iterator[Slot]:
    path, value, _, is_in_module = slot
    if isinstance(value, dict):
        for key, item in value.items():
            yield Slot(f"{path}[{key!r}]", item, partial(setitem, value, key), is_in_module)
    elif isinstance(value, list | deque | tuple):
        for n, item in enumerate(value):
            put = None if isinstance(value, tuple) else partial(setitem, value, n)
            yield Slot(f"{path}[{n}]", item, put, is_in_module)
    elif isinstance(value, partial):
        yield Slot(f"{path}.func", (value.func, value.args, value.keywords), None)
    elif isinstance(value, MethodType):
        yield Slot(f"{path}.__self__", (value.__self__, value.__func__), None)
    elif isinstance(value, FunctionType):
        yield from _variables(inspect.unwrap(value))
    elif isinstance(value, type):
        for name, item in vars(value).items() if _is_the_models(value) else ():
            if isinstance(item, FunctionType | _DATA) and not name.startswith("__"):
                yield Slot(f"{value.__name__}.{name}", item, partial(setattr, value, name))
    elif _has_attributes(value):
        yield from _attributes(path, value)
        yield from (Slot(base.__name__, base, None) for base in type(value).__mro__)


def _attributes(path: str, owner: Any) -> Iterator[Slot]:
    own, is_module = getattr(owner, "__dict__", {}), isinstance(owner, torch.nn.Module)
    for holder in (own, owner._modules, owner._buffers) if is_module else (own,):
        for name, item in holder.items():
            if not is_module or name not in _OF_EVERY_MODULE:
                put = partial(setitem, holder, name)
                yield Slot(f"{path}.{name}".lstrip("."), item, put, is_module)
    for hooks in (owner._forward_pre_hooks, owner._forward_hooks) if is_module else ():
        own_hooks = ((key, hook) for key, hook in hooks.items() if _is_the_models(hook))
        yield from (Slot(f"hook {key}", hook, None) for key, hook in own_hooks)
    for name in () if is_module else copyreg._slotnames(type(owner)):  # type: ignore[attr-defined]
        if hasattr(owner, name):
            yield Slot(f"{path}.{name}", getattr(owner, name), partial(setattr, owner, name))


def _variables(function: Any) -> Iterator[Slot]:
    if not isinstance(function, FunctionType) or not _is_the_models(function):
        return
    code, namespace = function.__code__, function.__globals__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != type(cell)():  # which is empty
            put = partial(setattr, cell, "cell_contents")
            yield Slot(f"{name} of {function.__qualname__}", cell.cell_contents, put)
    for name in code.co_names:
        value = namespace.get(name, _ABSENT)
        is_helper = isinstance(value, FunctionType) and value.__globals__ is namespace
        if isinstance(value, _DATA) or is_helper:
            yield Slot(f"{function.__module__}.{name}", value, partial(setitem, namespace, name))


def _is_the_models(definition: Any) -> bool:
    package = str(getattr(definition, "__module__", "builtins")).partition(".")[0]
    return package not in sys.stdlib_module_names and package not in _LIBRARIES


def _has_attributes(value: Any) -> bool:
    if isinstance(value, torch.nn.Module | SimpleNamespace):
        return True
    is_opaque = isinstance(value, torch.Tensor | ModuleType | type)
    return not is_opaque and _is_the_models(type(value))


def described(module: torch.nn.Module) -> dict[str, object]:
    """By path, something that is equal for equal values."""
    return {slot.path: _description(slot.value, slot.is_in_module) for slot in slots(module)}


def _description(value: Any, is_in_module: bool) -> object:
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return repr(value if value.node.hint is None else value.node.hint)
    if isinstance(value, torch.Tensor):  # A module's own become state, if they are replaced.
        return Token((str(value.shape), value.dtype) if is_in_module else id(value))
    if access := _generator_state(value):
        return Token(repr(access[0]()))
    if isinstance(value, _PLAIN | itertools.count):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, hash(value.tobytes())
    if isinstance(value, _COLLECTIONS | tuple):
        return frozenset(value) if isinstance(value, set) else len(value)
    if isinstance(value, Iterator):  # One that does not say how far it has come may have moved.
        return length_hint(value) or object()
    return value.__qualname__ if isinstance(value, FunctionType | MethodType | type) else "object"


def _generator_state(value: Any) -> tuple[Callable[[], Any], Callable[[Any], object]] | None:
    """For a generator of random numbers, the functions that get and set how far it has come."""
    if isinstance(value, np.random.Generator):
        return lambda: value.bit_generator.state, partial(setattr, value.bit_generator, "state")
    if isinstance(value, np.random.RandomState):
        return value.get_state, value.set_state
    return (value.getstate, value.setstate) if type(value) is random.Random else None


def differing(a: dict[str, object], b: dict[str, object]) -> list[str]:
    return [path for path in a | b if a.get(path, _ABSENT) != b.get(path, _ABSENT)]


@contextmanager
def preserved(module: torch.nn.Module) -> Iterator[None]:
    """Afterwards every slot holds the very object that it held, and there are no new ones."""
    found = list(slots(module))
    holders = {id(holder): holder for slot in found for holder in _holders(slot.value)}
    contents = [(holder, holder.copy()) for holder in holders.values()]
    generators = filter(None, (_generator_state(slot.value) for slot in found))
    positions = [(put, get()) for get, put in generators]
    try:
        yield
    finally:
        for rewind, position in positions:
            rewind(position)
        for holder, old in contents:
            _refill(holder, old)
        now = {slot.path: slot.value for slot in slots(module)}
        for path, value, put, _ in found:
            if put and now.get(path, _ABSENT) is not value:
                put(value)


def _holders(value: Any) -> list[Any]:
    if isinstance(value, torch.nn.Module):
        own = value._modules, value._parameters, value._buffers, value._non_persistent_buffers_set
        return [vars(value), *own]
    if type(value).__module__ in ("builtins", "collections", "numpy"):
        return [value] if isinstance(value, _COLLECTIONS | np.ndarray) else []
    return [vars(value)] if _has_attributes(value) and hasattr(value, "__dict__") else []


def _refill(holder: Any, old: Any) -> None:
    """Touches nothing that is as it was, since other threads may be reading it."""
    if isinstance(holder, np.ndarray):
        if holder.tobytes() != old.tobytes():
            holder[...] = old
    elif _identities(holder) != _identities(old):
        holder.clear()
        if isinstance(holder, MutableMapping):
            for key, item in old.items():
                holder[key] = item
        else:
            (holder.update if isinstance(holder, set) else holder.extend)(old)


def _identities(holder: Any) -> list[int]:
    found = [*map(id, holder), *map(id, holder.values() if isinstance(holder, dict) else ())]
    return sorted(found) if isinstance(holder, set) else found
