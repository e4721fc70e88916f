"""Instructions that a kernel spells out, as LLVM's inline assembly."""

from collections.abc import Sequence

from tensmith.compiler.codegen.backends.llvm.terms import SHORT_INDEX, Term, quote, spell
from tensmith.compiler.codegen.backends.ptx.function import GpuFunction, prints
from tensmith.compiler.dialects import ptx
from tensmith.compiler.ir import Type, VectorType, types

_REGISTERS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


def assemble(
    f: GpuFunction,
    text: str,
    inputs: Sequence[Term],
    results: Sequence[str] = (),
    tied: int = 0,
    is_pure: bool = False,
) -> list[Term]:
    """As `ptx.InstructionOp` describes it."""
    constraints = [f"={_REGISTERS[result]}" for result in results]
    constraints += [str(n) if n < tied else _REGISTERS[x.type] for n, x in enumerate(inputs)]
    type = results[0] if len(results) == 1 else f"{{{', '.join(results)}}}" if results else "void"
    listed = ",".join(constraints if is_pure else [*constraints, "~{memory}"])
    call = f'call {type} asm {"" if is_pure else "sideeffect "}{quote(text)}, "{listed}"'
    call += f"({', '.join(map(str, inputs))}) {'memory(none)' if is_pure else 'convergent'}"
    if not results:
        f.write(call)
        return []
    template = call.replace("{", "{{").replace("}", "}}")
    made = (f.pure if is_pure and inputs else f.pinned)(type, template, *inputs)
    if len(results) == 1:
        return [made]
    return [f.pure(result, f"extractvalue {{0}}, {n}", made) for n, result in enumerate(results)]


@prints(ptx.InstructionOp, ptx.PureInstructionOp)
def _instruction(f: GpuFunction, op: ptx.InstructionOp, *inputs: Term) -> list[Term]:
    typed = zip(inputs, op.operands, strict=True)
    registers = [_convert(f, x, value.type, _register_for(value.type)) for x, value in typed]
    kinds = [_register_for(result.type) for result in op.results]
    made = assemble(f, op.text, registers, kinds, op.tied, op.pure)
    return [
        _convert(f, x, result.type, spell(result.type))
        for x, result in zip(made, op.results, strict=True)
    ]


def _register_for(type: Type) -> str:
    """An index takes 32 bits, and the lanes of a vector share one register."""
    if isinstance(type, VectorType):
        return f"i{type.size * types.bit_width(type)}"
    return spell(SHORT_INDEX if type == types.index else type)


def _convert(f: GpuFunction, x: Term, type: Type, wanted: str) -> Term:
    resizing = "trunc" if wanted == "i32" else "sext"
    return f.cast(resizing if type == types.index else "bitcast", x, wanted)
