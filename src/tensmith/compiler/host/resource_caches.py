"""Makes layouts and executables once for each device, at load."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

from tensmith.compiler.dialects import arith, hal, util
from tensmith.compiler.host import devices
from tensmith.compiler.ir import Builder, Operation, Pass, Type, Value
from tensmith.compiler.rewriting.symbols import Symbols

_ExecutableLayout: TypeAlias = tuple[tuple[hal.SetLayout, ...], int]


@dataclass(frozen=True)
class MaterializeResourceCaches(
    Pass, name="hal-materialize-resource-caches", aliases=("iree-hal-materialize-resource-caches",)
):
    """Replaces lookups with loads of immutable globals, which initializers fill."""

    def run(self, module: Operation) -> None:
        symbols, lookups = Symbols(module), module.find(hal.LookupOp)
        executables = [op for op in module.body if isinstance(op, hal.ExecutableOp)]
        if not lookups and not executables:
            return
        devices.default_device(module, symbols)
        declared = devices.device_globals(module)
        caches = {
            device: _Resources(module, symbols, device, named=len(declared) > 1)
            for device in declared
        }
        analysis = devices.DeviceAnalysis(module)
        owners = {
            op: [caches[d] for d in analysis.devices_of(op.device) or declared] for op in lookups
        }
        for cache in caches.values():
            cache.materialize([op for op in lookups if cache in owners[op]], executables)
        for lookup in lookups:
            lookup.replace_with([_select(lookup, owners[lookup])])


def _select(lookup: hal.LookupOp, owners: list["_Resources"]) -> Value:
    builder = Builder.before(lookup)
    chosen = devices.load(builder, owners[0].global_for(lookup))
    for owner in owners[1:]:
        matches = builder.emit(util.CmpEqOp(lookup.device, devices.load(builder, owner.device)))
        resource = devices.load(builder, owner.global_for(lookup))
        chosen = builder.emit(arith.SelectOp(matches, resource, chosen))
    return chosen


class _Resources:
    """The globals of one device. They follow the device itself, and so precede all their users."""

    def __init__(
        self, module: Operation, symbols: Symbols, device: util.GlobalOp, named: bool
    ) -> None:
        self.device = device
        self._symbols = symbols
        self._suffix = f"_{devices.device_suffix(device)}" if named else ""
        self._builder = Builder.after(devices.completions(module)[device.sym_name])
        self._globals: dict[Hashable, util.GlobalOp] = dict(_prepared(module, device, symbols))
        self._numbers: dict[Type, count[int]] = defaultdict(count)

    def materialize(self, lookups: list[hal.LookupOp], executables: list[hal.ExecutableOp]) -> None:
        executables = [each for each in executables if each.sym_name not in self._globals]
        layouts = [_key(op) for op in lookups if isinstance(op, hal.ExecutableLayoutLookupOp)]
        layouts += [_layout_of(export) for each in executables for export in each.exports]
        sets = [op.bindings for op in lookups if isinstance(op, hal.SetLayoutLookupOp)]
        for bindings in dict.fromkeys([*sets, *(each for group, _ in layouts for each in group)]):
            self._define_set_layout(bindings)
        for layout in dict.fromkeys(layouts):
            self._define_executable_layout(layout)
        if executables:
            self._prepare(executables)

    def global_for(self, lookup: hal.LookupOp) -> util.GlobalOp:
        if isinstance(lookup, hal.SetLayoutLookupOp):
            return self._globals[lookup.bindings]
        if isinstance(lookup, hal.ExecutableLayoutLookupOp):
            return self._globals[_key(lookup)]
        name = lookup.attributes["executable"].name
        if name not in self._globals:
            raise lookup.error(f"refers to @{name}, which is no executable of this module")
        return self._globals[name]

    def _define_set_layout(self, bindings: hal.SetLayout) -> None:
        self._globals[bindings] = self._define_layout(
            "_descriptor_set_layout",
            hal.SET_LAYOUT,
            lambda _, device: hal.SetLayoutCreateOp(device, bindings),
        )

    def _define_executable_layout(self, layout: _ExecutableLayout) -> None:
        def create(builder: Builder, device: Value) -> Operation:
            sets = [devices.load(builder, self._globals[each]) for each in layout[0]]
            return hal.ExecutableLayoutCreateOp(device, sets, layout[1])

        self._globals[layout] = self._define_layout(
            "_executable_layout", hal.EXECUTABLE_LAYOUT, create
        )

    def _define_layout(
        self, prefix: str, type: Type, create: Callable[[Builder, Value], Operation]
    ) -> util.GlobalOp:
        declared = self._declare(f"{prefix}_{next(self._numbers[type])}", type)
        builder, device = self._initializer()
        builder.insert(util.GlobalStoreOp(builder.emit(create(builder, device)), declared.sym_name))
        return declared

    def _prepare(self, executables: list[hal.ExecutableOp]) -> None:
        declared = self._declare("_executable_cache", hal.EXECUTABLE_CACHE)
        for name in (each.sym_name for each in executables):
            self._globals[name] = self._declare(f"_executable_{name}", hal.EXECUTABLE)
        builder, device = self._initializer()
        cache = builder.emit(hal.ExecutableCacheCreateOp(device))
        builder.insert(util.GlobalStoreOp(cache, declared.sym_name))
        for executable in executables:
            name, keys = executable.sym_name, [_layout_of(each) for each in executable.exports]
            loaded = {key: devices.load(builder, self._globals[key]) for key in dict.fromkeys(keys)}
            prepare = hal.PrepareOp(cache, name, [loaded[key] for key in keys], hal.PrepareOp.MODES)
            builder.insert(util.GlobalStoreOp(builder.emit(prepare), self._globals[name].sym_name))

    def _declare(self, name: str, type: Type) -> util.GlobalOp:
        return self._symbols.define(self._builder, util.GlobalOp(name + self._suffix, type))

    def _initializer(self) -> tuple[Builder, Value]:
        body = self._builder.insert(util.InitializerOp()).body
        builder = Builder.before(body.insert(util.ReturnOp()))
        return builder, devices.load(builder, self.device)


def _prepared(
    module: Operation, device: util.GlobalOp, symbols: Symbols
) -> Iterator[tuple[str, util.GlobalOp]]:
    """The executables that an earlier run of the pass has put in globals for `device`."""
    for initializer in (op for op in module.body if isinstance(op, util.InitializerOp)):
        if any(load.symbol.name == device.sym_name for load in initializer.find(util.GlobalLoadOp)):
            for store in initializer.find(util.GlobalStoreOp):
                source, target = store.value.op, symbols[store.symbol.name]
                if isinstance(source, hal.PrepareOp) and isinstance(target, util.GlobalOp):
                    yield source.executable.name, target


def _key(lookup: hal.ExecutableLayoutLookupOp) -> _ExecutableLayout:
    return lookup.sets, lookup.push_constants


def _layout_of(export: hal.ExecutableExportOp) -> _ExecutableLayout:
    return (export.set_layout,), export.constants
