"""Cut and mutated MLIR must give a diagnostic or a result, and never a crash or a hang."""

import random
import re
import signal
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from conformance import Suite, corpus
from tensmith.compiler import mlir
from tensmith.compiler.bufferize import EliminateEmptyTensors, OneShotBufferize
from tensmith.compiler.ir import (
    DYNAMIC,
    DenseArray,
    Diagnostic,
    Operation,
    Pass,
    Region,
    ShapedType,
    Type,
)
from tensmith.compiler.rewriting.cse import CommonSubexpressions
from tensmith.compiler.simplify.canonicalize import Canonicalize
from tensmith.errors import CompileError

MUTANTS_PER_CASE = 60
PASSES = (
    Canonicalize(),
    CommonSubexpressions(),
    EliminateEmptyTensors(),
    OneShotBufferize(
        bufferize_function_boundaries=True,
        allow_unknown_ops=True,
        allow_return_allocs_from_loops=True,
    ),
)

_CPU_SECONDS = 20
_TOKEN = re.compile(r'"[^"\n]*"|[%@^#!][\w.$]+|[a-z_]+\.[\w.]+|[0-9]+|[a-wyzA-Z]\w*|->|\S')
_ODD_TOKENS = (
    *("0", "1", "-1", "7", "99999999999", "-9223372036854775808", "1" + "0" * 30, "1.5", "0x"),
    *("?", "*", "[]", "{}", "()", '""', "unit", "true", "i1", "i64", "index", "f16", "none"),
    *("tensor<f32>", "memref<2xf32>", "vector<2xi1>", "dense<0>", "@a::@b", "\0", "é", "\\", '"'),
)


def _kind(token: str) -> str:
    """Tokens of one kind can often stand for each other without breaking the grammar."""
    if token[0].isalpha():
        return "op" if "." in token else "word"
    return "number" if token[0].isdigit() else token[0]


def mutate(text: str, rng: random.Random) -> str:
    tokens, lines = list(_TOKEN.finditer(text)), text.split("\n")
    chosen, line = rng.choice(tokens), rng.randrange(len(lines))
    before, after = text[: chosen.start()], text[chosen.end() :]
    kin = {token[0] for token in tokens if _kind(token[0]) == _kind(chosen[0])} - {chosen[0]}
    relative = rng.choice(sorted(kin) or _ODD_TOKENS)
    match rng.randrange(10):
        case 0:
            return text[: rng.randrange(len(text))]
        case 1:
            return before + rng.choice(("", chosen[0] + " " + chosen[0])) + after
        case 2:
            return before + rng.choice(_ODD_TOKENS) + after
        case 3:
            del lines[line]
        case 4:
            moved = lines.pop(line) if rng.random() < 0.5 else lines[line]
            lines.insert(rng.randrange(len(lines) + 1), moved)
        case 5 | 6:
            other = rng.choice((relative, rng.choice(_ODD_TOKENS)))
            return _TOKEN.sub(lambda token: other if token[0] == chosen[0] else token[0], text)
        case _:
            return before + relative + after
    return "\n".join(lines)


def mutate_ir(text: str, rng: random.Random) -> str:
    """Changes one op and keeps the types consistent, so that only the verifier can object."""
    module = mlir.parse(text, allow_unregistered=True)
    ops = list(module.walk())
    op, other = rng.choice(ops), rng.choice(ops)
    blocks = [block for each in ops for region in each.regions for block in region.blocks]
    values = [v for each in ops for v in each.results] + [v for b in blocks for v in b.arguments]
    operands, key = op.operands, rng.choice([*op.attributes, *other.attributes, "value"])
    place = rng.randrange(len(operands) + 1)
    match rng.randrange(8) if values else None:
        case 0 | 1:
            operands[place : place + rng.randrange(2)] = rng.sample(values, rng.randrange(2))
            op.set_operands(operands)
        case 2 | 3:
            value = rng.choice(values)
            value.type = _similar_type(value.type, rng.choice(values).type, rng)
        case 4:
            op.name = rng.choice((other.name, rng.choice(sorted(Operation.registry))))
        case 5 if isinstance(array := op.attributes.get(key), DenseArray):
            entries = list(array.values)
            place = rng.randrange(len(entries) + 1)
            entries[place : place + rng.randrange(2)] = rng.sample(range(-1, 4), rng.randrange(2))
            op.attributes[key] = DenseArray(tuple(entries), array.element)
        case 6:
            op.regions = rng.choice(([], [Region()], op.regions[::-1], [*op.regions, Region()]))
        case _:
            op.attributes[key] = rng.choice([*other.attributes.values(), (), 3])
    return mlir.to_text(module, generic=True)


def _similar_type(type: Type, other: Type, rng: random.Random) -> Type:
    if not isinstance(type, ShapedType) or rng.random() < 0.3:
        return other
    shape, axis = list(type.shape), rng.randrange(type.rank + 1)
    shape[axis : axis + rng.randrange(2)] = rng.sample((0, 1, 3, DYNAMIC), rng.randrange(2))
    return type.with_shape(shape)


def mutants(case: str, count: int) -> Iterator[str]:
    """Of the case as it is written and of its generic form. The case is its own seed."""
    forms = [re.sub(r"(?m)^\s*(//.*)?\n", "", case)]
    with suppress(Diagnostic):
        forms.append(mlir.to_text(mlir.parse(case, allow_unregistered=True), generic=True))
    rng = random.Random(case)
    for _ in range(count if forms[0].strip() else 0):
        structural = len(forms) == 2 and rng.random() < 0.4
        yield mutate_ir(forms[1], rng) if structural else mutate(rng.choice(forms), rng)


def exercise(text: str, passes: Sequence[Pass] = PASSES) -> bool:
    """Whether the text was accepted. If so, it reads back, before and after the passes."""
    try:
        module = mlir.parse(text, allow_unregistered=True)
    except Diagnostic as refusal:
        assert refusal.excerpt, f"no caret in: {refusal}"
        return False
    mlir.parse(mlir.to_text(module), allow_unregistered=True)
    for step in passes:
        try:
            step.run(module)
        except CompileError:
            return True
        mlir.verify(module)
    mlir.parse(mlir.to_text(module), allow_unregistered=True)
    return True


@contextmanager
def _cpu_limit() -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError(f"still running after {_CPU_SECONDS} s")

    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def run(corpora: Path | None) -> Iterator[Suite]:
    suite, accepted = Suite("mutated MLIR"), 0
    for folder in "bufferize", "linalg", "hal":
        for path in sorted(corpus(corpora, folder).glob("*.mlir")):
            for line, case in mlir.split_cases(mlir.read_text(path)):
                for number, mutant in enumerate(mutants(case, MUTANTS_PER_CASE)):
                    try:
                        with _cpu_limit():
                            accepted += exercise(mutant)
                        suite.passed += 1
                    except Exception as error:
                        frame = traceback.extract_tb(error.__traceback__)[-1]
                        where = f"{Path(frame.filename).name}:{frame.lineno}"
                        suite.failed[f"{path.name}:{line} #{number}"] = f"{error!r} at {where}"
    suite.note = f"{accepted} were still valid"
    yield suite
