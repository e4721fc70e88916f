"""Branches, loops, calls and variables. A variable's handle passes them at compile time."""

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.compiler.frontends.tflite.importer import Importer
from tensmith.compiler.frontends.tflite.model import Layer
from tensmith.compiler.frontends.tflite.registry import raw
from tensmith.compiler.frontends.tflite.variables import Handle
from tensmith.compiler.ir import Index


@raw("IF")
def if_(
    condition: Tensor,
    *inputs: Any,
    importer: Importer,
    then_subgraph_index: int,
    else_subgraph_index: int,
) -> list[Tensor]:
    def branch(number: int) -> list[Tensor]:
        results = importer.call(number, *inputs)
        if not all(isinstance(y, Tensor) for y in results):
            raise Unsupported("a branch cannot give a variable's handle or a complex number")
        return results

    holds = condition.integer()
    return tb.cond(holds, lambda: branch(then_subgraph_index), lambda: branch(else_subgraph_index))


@raw("WHILE")
def while_(
    *initial: Any, importer: Importer, cond_subgraph_index: int, body_subgraph_index: int
) -> list[Any]:
    def together(carried: Sequence[Tensor]) -> list[Any]:
        given = iter(carried)
        return [next(given) if isinstance(x, Tensor) else x for x in initial]

    def step(_: Index, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = importer.call(body_subgraph_index, *together(carried))
        if any(a != b for a, b in zip(initial, results, strict=True) if not isinstance(a, Tensor)):
            raise Unsupported("a loop cannot change a variable's handle or a complex number")
        return [y for y in results if isinstance(y, Tensor)], []

    def goes_on(carried: list[Tensor]) -> Index:
        holds: Tensor = importer.call(cond_subgraph_index, *together(carried))[0]
        return holds.integer()

    return together(tb.loop([x for x in initial if isinstance(x, Tensor)], step, None, goes_on)[0])


@raw("STABLEHLO_COMPOSITE")
def composite(*inputs: Any, importer: Importer, decomposition_subgraph_index: int) -> list[Any]:
    return importer.call(decomposition_subgraph_index, *inputs)


@raw("CALL_ONCE")
def call_once(*, importer: Importer, init_subgraph_index: int) -> list[Tensor]:
    importer.variables.initialize(lambda: importer.call(init_subgraph_index))
    return []


@raw("VAR_HANDLE")
def var_handle(*, container: bytes | None, shared_name: bytes | None) -> list[Handle]:
    return [Handle((shared_name or b"").decode() or "variable", container or b"")]


@raw("READ_VARIABLE")
def read_variable(handle: Handle, *, importer: Importer, layer: Layer) -> Tensor:
    return importer.variables.read(handle, layer.outputs[0])


@raw("ASSIGN_VARIABLE")
def assign_variable(handle: Handle, x: Tensor, *, importer: Importer) -> list[Tensor]:
    importer.variables.write(handle, x)
    return []
