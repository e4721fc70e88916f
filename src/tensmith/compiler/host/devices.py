"""Device analysis: which device globals a value can be."""

from collections import defaultdict

from tensmith.compiler.analysis import flow
from tensmith.compiler.dialects import arith, hal, util
from tensmith.compiler.ir import Builder, DialectAttr, Operation, Value
from tensmith.compiler.rewriting.symbols import Symbols


def device_globals(module: Operation) -> list[util.GlobalOp]:
    """The globals that stand for one device each, in the module's order."""
    declared = (op for op in module.body if isinstance(op, util.GlobalOp))
    return [op for op in declared if op.type == hal.DEVICE and not op.is_mutable]


def default_device(module: Operation, symbols: Symbols) -> util.GlobalOp:
    """The first device. A module without one gets the device that it is loaded on."""
    if devices := device_globals(module):
        return devices[0]
    target = DialectAttr("hal.device.target", '"local"', hal.DEVICE)
    device = util.GlobalOp("__device_0", hal.DEVICE, target)
    return symbols.define(Builder.at_start(module.body), device)


def device_suffix(device: util.GlobalOp) -> str:
    return device.sym_name.removeprefix("__")


def load(builder: Builder, source: util.GlobalOp, immutable: bool = True) -> Value:
    return builder.emit(util.GlobalLoadOp(source.sym_name, source.type, immutable))


def completions(module: Operation) -> dict[str, Operation]:
    """For each global, the op of the module after which it has its value."""
    done: dict[str, Operation] = {}
    for op in module.body:
        if isinstance(op, util.GlobalOp):
            done[op.sym_name] = op
        elif isinstance(op, util.InitializerOp):
            done |= {store.symbol.name: op for store in op.find(util.GlobalStoreOp)}
    return done


class DeviceAnalysis:
    """Follows devices back through selects, branches, loops and calls."""

    def __init__(self, module: Operation) -> None:
        self._devices = {device.sym_name: device for device in device_globals(module)}
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        for senders, receivers in flow.channels(module):
            for sender in senders:
                for receiver in receivers:
                    for use, value in zip(sender.uses, receiver.values, strict=True):
                        if value.type == hal.DEVICE:
                            self._sources[value].append(use.value)

    def devices_of(self, device: Value) -> list[util.GlobalOp] | None:
        """In the module's order; None if `device` may be something else."""
        names: set[str] = set()
        pending, seen = [device], {device}
        while pending:
            value = pending.pop()
            if isinstance(value.op, util.GlobalLoadOp) and value.op.symbol.name in self._devices:
                names.add(value.op.symbol.name)
                continue
            is_select = isinstance(value.op, arith.SelectOp)
            sources = value.op.operands[1:] if value.op and is_select else self._sources[value]
            if not sources:
                return None
            pending += set(sources) - seen
            seen.update(sources)
        return [device for name, device in self._devices.items() if name in names] or None
