"""The Python values that a module can reach, and so may change from one call to the next."""

from __future__ import annotations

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
_COLLECTIONS = dict | list | deque | set
_DATA = _PLAIN | _COLLECTIONS | tuple | np.ndarray | SimpleNamespace
_ABSENT = object()


class Slot(NamedTuple):
    """Where a value is kept. `put` replaces it, unless it is in a tuple."""

    path: str
    value: Any
    put: Callable[[Any], object] | None


def slots(module: torch.nn.Module) -> Iterator[Slot]:
    """Goes through containers, the model's own classes, and the variables that its code names."""
    pending, seen = deque([Slot("", module, None)]), set()
    while pending:
        yield (slot := pending.popleft())
        if id(slot.value) not in seen:
            seen.add(id(slot.value))
            pending.extend(_inside(slot.path, slot.value))


def _inside(path: str, value: Any) -> Iterator[Slot]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield Slot(f"{path}[{key!r}]", item, partial(setitem, value, key))
    elif isinstance(value, list | deque | tuple):
        for n, item in enumerate(value):
            put = None if isinstance(value, tuple) else partial(setitem, value, n)
            yield Slot(f"{path}[{n}]", item, put)
    elif isinstance(value, FunctionType | MethodType):
        yield from _variables(inspect.unwrap(getattr(value, "__func__", value)))
    elif isinstance(value, type):
        if _is_the_models(value):
            for name, item in vars(value).items():
                if isinstance(item, FunctionType | _DATA) and not name.startswith("__"):
                    yield Slot(f"{value.__name__}.{name}", item, partial(setattr, value, name))
    elif _has_attributes(value):
        own = vars(value)
        hidden = _OF_EVERY_MODULE if isinstance(value, torch.nn.Module) else ()
        for holder in own, *(own[name] for name in ("_modules", "_buffers") if name in hidden):
            for name, item in holder.items():
                if name not in hidden:
                    yield Slot(f"{path}.{name}".lstrip("."), item, partial(setitem, holder, name))
        yield from (Slot(base.__name__, base, None) for base in type(value).__mro__)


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
    package = str(definition.__module__).partition(".")[0]
    return package not in sys.stdlib_module_names and package not in ("torch", "numpy", "sympy")


def _has_attributes(value: Any) -> bool:
    if isinstance(value, torch.nn.Module | SimpleNamespace):
        return True
    is_opaque = isinstance(value, torch.Tensor | ModuleType | type)
    return not is_opaque and _is_the_models(type(value)) and hasattr(value, "__dict__")


def described(module: torch.nn.Module) -> dict[str, object]:
    """By path, something that is equal for equal values. Tensors are all alike."""
    return {slot.path: _description(slot.value) for slot in slots(module)}


def _description(value: Any) -> object:
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return repr(value if value.node.hint is None else value.node.hint)
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, hash(value.tobytes())
    if isinstance(value, _COLLECTIONS | tuple):
        return frozenset(value) if isinstance(value, set) else len(value)
    if isinstance(value, FunctionType | MethodType):
        return value.__qualname__
    return "tensor" if isinstance(value, torch.Tensor) else _description(_position(value))


def _position(value: Any) -> object:
    """How far a counter or a generator of random numbers has come, or else the value's type."""
    match value:
        case np.random.Generator():
            return str(value.bit_generator.state)
        case np.random.RandomState():
            return str(value.get_state())
        case random.Random():
            return str(value.getstate())
        case itertools.count():
            return repr(value)
        case Iterator():
            return length_hint(value)
    return value.__name__ if isinstance(value, type) else "object"


def differing(a: dict[str, object], b: dict[str, object]) -> list[str]:
    return [path for path in a | b if a.get(path, _ABSENT) != b.get(path, _ABSENT)]


@contextmanager
def preserved(module: torch.nn.Module) -> Iterator[None]:
    """Afterwards every slot holds the very object that it held, and there are no new ones."""
    found = list(slots(module))
    holders = {id(holder): holder for slot in found for holder in _holders(slot.value)}
    contents = [(holder, holder.copy()) for holder in holders.values()]
    try:
        yield
    finally:
        for holder, old in contents:
            _refill(holder, old)
        now = {slot.path: slot.value for slot in slots(module)}
        for path, value, put in found:
            if put and now.get(path, _ABSENT) is not value:
                put(value)


def _holders(value: Any) -> list[Any]:
    if isinstance(value, torch.nn.Module):
        own = value._modules, value._parameters, value._buffers, value._non_persistent_buffers_set
        return [vars(value), *own]
    if type(value).__module__ in ("builtins", "collections", "numpy"):
        return [value] if isinstance(value, _COLLECTIONS | np.ndarray) else []
    return [vars(value)] if _has_attributes(value) else []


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
