"""The Python values that a module can reach, and so may change from one call to the next."""

import copyreg
import inspect
import random
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from functools import partial
from io import IOBase
from operator import length_hint, setitem
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from tensmith.compiler.frontends.torch.attributes import refusal

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module())) - {"training"}
_PLAIN = bool | int | float | complex | str | bytes | np.generic | torch.dtype | torch.device | None
_COLLECTIONS: Any = dict | list | deque | set
_DATA: Any = _PLAIN | _COLLECTIONS | tuple | np.ndarray | SimpleNamespace
_LIBRARIES = ("torch", "numpy", "sympy", "tensmith")
_CALLED_BY_PYTHON = ("__call__", "__getitem__", "__iter__", "__next__", "__enter__", "__exit__")
_ABSENT = object()
_GENERATORS = {"random": random._inst, "numpy.random": np.random.mtrand._rand}


class Slot(NamedTuple):
    """Where a value is kept. `put` replaces it, unless it is in a tuple."""

    path: str
    value: Any
    put: Callable[[Any], object] | None
    is_in_module: bool = False
    """Whether it is a module's attribute, or in a container that is."""
    name: str = ""
    """If given, the slot counts only where some code that the model can reach has this name."""


class Token(NamedTuple):
    """Describes a value that shows in the graph if it matters, however often it changes."""

    state: object


class _Withheld(Iterator[Any]):
    """Stands in for an iterator, which could not be rewound."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __next__(self) -> Any:
        raise refusal([self.path], "as an iterator that each call moves on")


def slots(module: torch.nn.Module) -> Iterator[Slot]:
    """Goes through containers, the model's own classes, and the variables that its code names."""
    roots = {"": module, **_GENERATORS}
    pending, seen = deque(Slot(path, root, None) for path, root in roots.items()), {}
    named, unnamed = {"", "forward", *_CALLED_BY_PYTHON}, defaultdict(list)
    while pending:
        if (slot := pending.popleft()).name not in named:
            unnamed[slot.name].append(slot)
            continue
        yield slot
        if id(slot.value) not in seen and not isinstance(slot.value, _PLAIN):
            seen[id(slot.value)] = slot  # which keeps the id from being used again
            pending.extend(_inside(slot))
            for name in _names(own.__code__) if (own := _own_function(slot.value)) else ():
                named.add(name)
                pending.extend(unnamed.pop(name, ()))


def _inside(slot: Slot) -> Iterator[Slot]:
    path, value, _, is_in_module, _ = slot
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
    elif isinstance(value, staticmethod | classmethod | property):
        yield Slot(path, value.fget if isinstance(value, property) else value.__func__, None)
    elif function := _own_function(value):
        yield from _variables(function)
    elif isinstance(value, type):
        for name, item in vars(value).items() if _is_the_models(value) else ():
            put = partial(setattr, value, name)
            yield Slot(f"{value.__name__}.{name}", item, put, name=name)
        yield from (Slot(base.__name__, base, None) for base in value.__bases__)
    elif isinstance(value, ModuleType):
        if _is_the_models(value) or value in (random, np, np.random):
            yield from _globals(vars(value), [*vars(value)])
    elif _has_attributes(value):
        yield from _attributes(path, value)
        yield Slot(type(value).__name__, type(value), None)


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


def _own_function(value: Any) -> FunctionType | None:
    inner = inspect.unwrap(value) if isinstance(value, FunctionType) else None
    return inner if isinstance(inner, FunctionType) and _is_the_models(inner) else None


def _variables(function: FunctionType) -> Iterator[Slot]:
    code, own = function.__code__, function.__qualname__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != type(cell)():  # which is empty
            put = partial(setattr, cell, "cell_contents")
            yield Slot(f"{name} of {own}", cell.cell_contents, put)
    yield Slot(f"defaults of {own}", (function.__defaults__, function.__kwdefaults__), None)
    yield Slot(own, vars(function), None)
    names = list(dict.fromkeys(_names(code)))
    yield from _globals(function.__globals__, names)
    yield from (Slot(n, sys.modules[n], None) for n in names if n in sys.modules)  # local imports


def _names(code: CodeType) -> Iterator[str]:
    """Of globals and attributes, in comprehensions and inner functions too."""
    yield from code.co_names
    yield from (text for text in code.co_consts if isinstance(text, str))  # as for getattr
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _globals(namespace: dict[str, Any], names: list[str]) -> Iterator[Slot]:
    for name in filter(namespace.__contains__, names):
        put = partial(setitem, namespace, name)
        yield Slot(f"{namespace.get('__name__')}.{name}", namespace[name], put, name=name)


def _is_the_models(definition: Any) -> bool:
    key = "__name__" if isinstance(definition, ModuleType) else "__module__"
    package = str(getattr(definition, key, "builtins")).partition(".")[0]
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
    if access := _generator_state(_drawn_from(value)):  # What code draws through has its own slot.
        return Token(repr(access[0]())) if value in _GENERATORS.values() else repr(access[0]())
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, hash(value.tobytes())
    if isinstance(value, _COLLECTIONS | tuple):
        return frozenset(value) if isinstance(value, set) else len(value)
    if _is_iterator(value):  # One that does not say how far it has come may have moved.
        return length_hint(value) or object()
    return value.__qualname__ if isinstance(value, FunctionType | MethodType | type) else "object"


def _is_iterator(value: Any) -> bool:
    """Other than those whose attributes say where they are, and files, which are mostly logs."""
    is_known = isinstance(value, _Withheld | IOBase) or _has_attributes(value)
    return not is_known and isinstance(value, Iterator)


def _drawn_from(value: Any) -> Any:
    """A function such as `random.uniform` is a method of a generator."""
    return value.__self__ if isinstance(value, MethodType | BuiltinMethodType) else value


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
        for path, value, put, *_ in found:
            if put and _is_iterator(value):
                put(_Withheld(path))
        yield
    finally:
        for rewind, position in positions:
            rewind(position)
        for holder, old in contents:
            _refill(holder, old)
        now = {(slot.path, id(slot.value)) for slot in slots(module)}
        for path, value, put, *_ in found:
            if put and (path, id(value)) not in now:
                with suppress(TypeError, AttributeError):  # What cannot be set has not changed.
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
