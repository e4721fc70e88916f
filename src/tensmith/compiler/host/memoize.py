"""Outlines `hal.device.memoize` regions, and runs each as rarely as the analysis allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensmith.compiler import ir
from tensmith.compiler.analysis import flow
from tensmith.compiler.dialects import arith, cf, func, hal, scf, util
from tensmith.compiler.host import devices
from tensmith.compiler.rewriting.symbols import Symbols
from tensmith.errors import CompileError

_Fetch: TypeAlias = Callable[[ir.Builder, Sequence[ir.Value]], Sequence[ir.Value]]
"""Emits one device's results, given the lookup function's arguments."""


@dataclass(frozen=True)
class OutlineMemoizeRegions(
    ir.Pass, name="hal-outline-memoize-regions", aliases=("iree-hal-outline-memoize-regions",)
):
    """With `cache_dynamic`, a region that captures scalars keeps that many results per device."""

    cache_dynamic: int = 0

    def run(self, module: ir.Operation) -> None:
        if self.cache_dynamic < 0:
            raise CompileError(f"cache-dynamic must not be negative, got {self.cache_dynamic}")
        symbols = Symbols(module)
        for site in list(_sites(module, symbols)):
            _Outliner(site, symbols, self.cache_dynamic).outline()


@dataclass(frozen=True)
class _Site:
    """What is known of a region before anything is rewritten."""

    op: hal.MemoizeOp
    function: ir.Operation
    devices: list[util.GlobalOp] | None
    """None if the results cannot be kept."""
    ready_at: ir.Operation | None
    """The op of the module, from `function` on, before which all the region reads is set."""


def _sites(module: ir.Operation, symbols: Symbols) -> Iterator[_Site]:
    analysis, completions = devices.DeviceAnalysis(module), devices.completions(module)
    order = {op: position for position, op in enumerate(module.body)}
    regions = [(op, f) for f in flow.host_functions(module) for op in _inner_first(f)]
    # What runs at load may run before any result is ready.
    initializers = [op for op in module.body if isinstance(op, util.InitializerOp)]
    at_load = _with_callees([*initializers, *(op for op, _ in regions)], symbols)
    for op, function in regions:
        targets = None if function in at_load else analysis.devices_of(op.device)
        nested = (each for scope in _with_callees([op], symbols) for each in scope.walk())
        reads = [*nested, *(value.op for value in op.captures())]
        names = [load.symbol.name for load in reads if isinstance(load, util.GlobalLoadOp)]
        names += [device.sym_name for device in targets or ()]
        last = max([function, *(completions[name] for name in names)], key=order.__getitem__)
        yield _Site(op, function, targets, function if last is function else last.next)


def _inner_first(scope: ir.Operation) -> list[hal.MemoizeOp]:
    parents = (op for block in scope.blocks for op in block if op.regions)
    inner = [found for op in parents for found in _inner_first(op)]
    return [*inner, scope] if isinstance(scope, hal.MemoizeOp) else inner


def _with_callees(scopes: list[ir.Operation], symbols: Symbols) -> set[ir.Operation]:
    pending, reached = list(scopes), set(scopes)
    while pending:
        callees = {symbols[call.callee.name] for call in pending.pop().find(func.CallLike)}
        pending += callees - reached
        reached |= callees
    return reached


@dataclass(frozen=True)
class _Captures:
    constants: list[ir.Operation]
    globals: list[util.GlobalLoadOp]
    dynamics: list[ir.Value]

    @classmethod
    def of(cls, op: hal.MemoizeOp, symbols: Symbols) -> "_Captures":
        captures = cls([], [], [])
        for value in op.captures():
            if value in (op.device, op.affinity):
                continue
            if isinstance(value.op, arith.ConstantOp | util.NullOp):
                captures.constants.append(value.op)
            elif isinstance(value.op, util.GlobalLoadOp) and _is_immutable(value.op, symbols):
                captures.globals.append(value.op)
            else:
                captures.dynamics.append(value)
        return captures

    @property
    def passed(self) -> list[ir.Value]:
        return [*(load.result for load in self.globals), *self.dynamics]


def _is_immutable(load: util.GlobalLoadOp, symbols: Symbols) -> bool:
    declared = symbols[load.symbol.name]
    return isinstance(declared, util.GlobalOp) and not declared.is_mutable


def _is_scalar(type: ir.Type) -> bool:
    return type == ir.types.index or isinstance(type, ir.IntegerType | ir.FloatType)


class _Outliner:
    def __init__(self, site: _Site, symbols: Symbols, capacity: int) -> None:
        op, function = site.op, site.function
        self._op, self._site, self._symbols, self._capacity = op, site, symbols, capacity
        self._captures = _Captures.of(op, symbols)
        self._prefix = f"__{function.attributes.get('sym_name', 'initializer')}_memoize"
        self._types = [result.type for result in op.results]
        self._module = ir.Builder(function.block, function, op.location)
        self._apply = self._outline_body()

    def outline(self) -> None:
        op, targets, dynamics = self._op, self._site.devices, self._captures.dynamics
        can_cache = self._capacity > 0 and all(_is_scalar(value.type) for value in dynamics)
        if targets is None or (dynamics and not can_cache):
            callee, arguments = self._apply, self._captures.passed
        else:
            store = self._store_in_memo if dynamics else self._store_in_globals
            callee, arguments = self._lookup({each: store(each) for each in targets}), dynamics
        call = util.CallOp(callee.sym_name, [op.device, op.affinity, *arguments], self._types)
        op.replace_with(ir.Builder.before(op).insert(call).results)

    def _function(self, suffix: str, arguments: Sequence[ir.Value]) -> util.FuncOp:
        inputs = [value.type for value in (*self._op.operands, *arguments)]
        function = util.FuncOp(f"{self._prefix}_{suffix}", inputs, self._types, private=True)
        return self._symbols.define(self._module, function)

    def _outline_body(self) -> util.FuncOp:
        """The region's ops move, which for a large recording is much quicker than cloning them."""
        op, passed = self._op, self._captures.passed
        function = self._function("apply", passed)
        function.attributes["inlining_policy"] = ir.DialectAttr("util.inline.never")
        inner = dict(zip((*op.operands, *passed), function.body.arguments, strict=True))
        for constant in self._captures.constants:
            inner[constant.result] = function.body.insert(constant.clone()).result
        for use in [use for each in op.walk() if each is not op for use in each.uses]:
            if use.value in inner:
                use.set(inner[use.value])
        entry, *others = op.regions[0].blocks
        for member in entry:
            function.body.insert(member)
        for block in others:
            function.regions[0].append(block)
        for end in [block.terminator for block in function.regions[0].blocks]:
            if isinstance(end, hal.ReturnOp):
                ir.Builder.before(end).insert(util.ReturnOp(end.values))
                end.erase()
        return function

    def _store_in_globals(self, device: util.GlobalOp) -> _Fetch:
        module = ir.Builder(self._module.block, self._site.ready_at, self._op.location)
        results = []
        for number, type in enumerate(self._types):
            name = f"{self._prefix}_result_{number}_{devices.device_suffix(device)}"
            results.append(self._symbols.define(module, util.GlobalOp(name, type)))
            results[-1].location = self._location_of_result(number)
        builder = ir.Builder(module.insert(util.InitializerOp()).body, location=self._op.location)
        call = util.CallOp(
            self._apply.sym_name, self._fixed_arguments(builder, device), self._types
        )
        for value, result in zip(builder.insert(call).results, results, strict=True):
            builder.insert(util.GlobalStoreOp(value, result.sym_name))
        builder.insert(util.ReturnOp())
        return lambda builder, _: [devices.load(builder, each, immutable=False) for each in results]

    def _store_in_memo(self, device: util.GlobalOp) -> _Fetch:
        name = f"{self._prefix}_cache_{devices.device_suffix(device)}"
        memo = self._symbols.define(self._module, util.GlobalOp(name, hal.MEMO))
        builder = ir.Builder(self._module.insert(util.InitializerOp()).body)
        created = builder.emit(hal.MemoCreateOp(self._capacity))
        builder.insert(util.GlobalStoreOp(created, memo.sym_name))
        builder.insert(util.ReturnOp())

        def fetch(builder: ir.Builder, arguments: Sequence[ir.Value]) -> list[ir.Value]:
            loaded = devices.load(builder, memo)
            key = [*self._fixed_arguments(builder, device, arguments[0]), *arguments[2:]]
            call = hal.MemoCallOp(loaded, self._apply.sym_name, key, self._types)
            return builder.insert(call).results

        return fetch

    def _fixed_arguments(
        self, builder: ir.Builder, device: util.GlobalOp, loaded: ir.Value | None = None
    ) -> list[ir.Value]:
        """The arguments of the apply function that are the same in every call for `device`."""
        affinity = arith.constant_int(self._op.affinity)
        return [
            loaded or devices.load(builder, device),
            arith.constant(builder, hal.ANY_QUEUE if affinity is None else affinity, ir.types.i64),
            *(builder.emit(load.clone()) for load in self._captures.globals),
        ]

    def _location_of_result(self, number: int) -> ir.Location:
        sources = (end.values[number].op for end in self._apply.returns)
        known = (op.location for op in sources if op and op.location != ir.UNKNOWN)
        return next(known, self._op.location)

    def _lookup(self, fetches: dict[util.GlobalOp, _Fetch]) -> util.FuncOp:
        function = self._function("lookup", self._captures.dynamics)
        function.is_lookup = True
        builder = ir.Builder(function.body, location=self._op.location)
        arguments = function.body.arguments
        end: Callable[[Sequence[ir.Value]], ir.Operation] = util.ReturnOp
        for device, fetch in fetches.items():
            candidate = devices.load(builder, device, immutable=False)
            matches = builder.emit(util.CmpEqOp(arguments[0], candidate))
            branch = builder.insert(scf.IfOp(matches, self._types))
            builder.insert(end(branch.results))
            with builder.inside(branch.body):
                builder.insert(scf.YieldOp(fetch(builder, arguments)))
            builder.block, end = branch.regions[1].blocks[0], scf.YieldOp
        if self._capacity:
            message = "a memoized result was looked up on a device that the program does not know"
            builder.insert(cf.AssertOp(arith.constant(builder, 0, ir.types.i1), message))
        builder.insert(end([_nothing(builder, type) for type in self._types]))
        return function


def _nothing(builder: ir.Builder, type: ir.Type) -> ir.Value:
    if _is_scalar(type) or (isinstance(type, ir.ShapedType) and type.is_static):
        return arith.constant(builder, 0, type)
    return builder.emit(util.NullOp(type))


@dataclass(frozen=True)
class InlineLookups(ir.Pass, name="hal-inline-lookups"):
    """Where the device is a known global, takes the lookup's branch for it without comparing."""

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        for name, calls in flow.calls_by_callee(module).items():
            if isinstance(lookup := symbols[name], util.FuncOp) and lookup.is_lookup:
                inlined = [_inline_lookup(call, lookup) for call in calls]
                if all(inlined):
                    lookup.erase()


def _inline_lookup(call: func.CallLike, lookup: ir.Operation) -> bool:
    device = call.arguments[0].op
    if not isinstance(device, util.GlobalLoadOp):
        return False
    for branch in lookup.find(scf.IfOp):
        candidate = branch.condition.op and branch.condition.op.operands[1].op
        if isinstance(candidate, util.GlobalLoadOp) and candidate.symbol == device.symbol:
            mapping: dict[Any, Any] = dict(zip(lookup.body.arguments, call.arguments, strict=True))
            *ops, end = branch.body.ops
            for op in ops:
                ir.Builder.before(call).insert(op.clone(mapping))
            call.replace_with([mapping[value] for value in end.operands])
            return True
    return False
