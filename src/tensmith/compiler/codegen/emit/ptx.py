"""Emits instructions of NVIDIA's GPUs by their text."""

from collections.abc import Sequence
from string import Template

from tensmith.compiler.analysis.formulas import spell_formula
from tensmith.compiler.codegen.emit.emitter import Emitter
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.dialects import gpu, ptx
from tensmith.compiler.ir import Index, Type, Value, expr, types
from tensmith.formats.formulas import Formula

Operand = Value | int | Sequence[Value]


def instruction(
    e: Emitter,
    text: str,
    /,
    *,
    results: Sequence[Type] = (),
    updates: Sequence[Value] = (),
    pure: bool = False,
    **operands: Operand,
) -> list[Value]:
    """`text` names each operand as `$name`, and its results as `$out`, or `$out0` and so on.

        [x] = instruction(e, "ex2.approx.f32 $out, $x;", results=[f32], x=x, pure=True)

    Several values go in braces. The results start as `updates`, if those are given instead.
    """
    kinds, inputs = [*results, *(value.type for value in updates)], list(updates)
    names = {f"out{n}": f"${{{n}}}" for n in range(len(kinds))}
    names["out"] = _listed(range(len(kinds)), len(kinds) > 1)
    for name, operand in operands.items():
        if isinstance(operand, int):
            names[name] = str(operand)
        else:
            first = len(kinds) + len(inputs)
            inputs += [operand] if isinstance(operand, Value) else operand
            numbers = range(first, len(kinds) + len(inputs))
            names[name] = _listed(numbers, not isinstance(operand, Value))
    kind = ptx.PureInstructionOp if pure else ptx.InstructionOp
    op = kind(Template(text).substitute(names), inputs, kinds, len(updates))
    return [e.emit(op)] if pure else list(e.insert(op).results)


def address(e: Emitter, array: Array, position: Sequence[Index]) -> Value:
    """An i32 for a tile, and an i64 for the device's memory."""
    type = types.i32 if isinstance(array.buffer.op, gpu.TileMemoryOp) else types.i64
    return e.emit(ptx.AddressOp(array.buffer, e.index(array.address(position)), type))


def special(e: Emitter, register: str) -> Value:
    """An index, such as `laneid` or `nctaid.x`."""
    return e.emit(ptx.SpecialRegisterOp(register))


def formula(kernel: Kernel, index: Index) -> Formula:
    """For the kernel's `launch`, of an index that depends on its push constants alone."""
    return spell_formula(
        index, lambda c: c.name.replace("c", "p") if kernel.changes(expr.alone(c)) else c.name
    )


def _listed(numbers: range, in_braces: bool) -> str:
    registers = ", ".join(f"${{{n}}}" for n in numbers)
    return f"{{{registers}}}" if in_braces else registers
