"""The module, and looking up the symbols in it."""

from collections.abc import Mapping
from typing import TypedDict

from tensmith.compiler import ir
from tensmith.compiler.ir.core import OpT


class RowLengths(TypedDict):
    """The fields of the manifest's record of this name."""

    variable: str
    longest: str
    replaced_by: tuple[str, ...]
    is_appended: bool


class ModuleOp(ir.Operation, name="builtin.module"):
    isolated = holds_symbols = True
    sym_name = ir.Property[str | None](default=None)
    identity = ir.Property[str]("tensmith.identity", "")  # a hash of its source, if it has state
    metadata = ir.Property[tuple[tuple[str, str], ...]]("tensmith.metadata", ())  # keys and texts
    copies = ir.Property[tuple[str, ...]]("tensmith.copies", ())  # why each copy is left
    failures = ir.Property[tuple[str, ...]]("tensmith.failures", ())  # the messages of 1, 2, ...
    rows = ir.Property[int]("tensmith.row_count", 0)  # of its state, if calls name theirs
    row_lengths = ir.Property[tuple[RowLengths, ...]]("tensmith.row_lengths", ())
    result_kinds = ()
    region_count = 1
    syntax = "symbol($sym_name) attr-dict-with-keyword region"

    def __init__(self) -> None:
        super().__init__(regions=[ir.Region(ir.Block())])

    def verify(self) -> None:
        ir.require(not self.body.arguments, "takes no block arguments")


class UnrealizedCastOp(ir.Operation, name="builtin.unrealized_conversion_cast"):
    """Marks where a partial conversion left two types to be reconciled."""

    pure = True
    inputs = ir.Operands()
    syntax = "{$inputs : type($inputs)} to type(results) attr-dict"

    def verify(self) -> None:
        ir.require(self.results, "needs a result")


def symbol_table(module: ir.Operation) -> dict[str, ir.Operation]:
    return {op.attributes["sym_name"]: op for op in module.body if "sym_name" in op.attributes}


def resolve(symbols: Mapping[str, ir.Operation], reference: ir.SymbolRef, kind: type[OpT]) -> OpT:
    """For `verify_symbols`: the op that `reference` names, which must be a `kind`."""
    target = None if reference.nested else symbols.get(reference.name)
    if target is None:
        raise ir.InvalidOp(f"refers to @{reference.name}, which is not defined")
    if not isinstance(target, kind):
        raise ir.InvalidOp(f"cannot refer to @{reference.name}, which is a '{target.name}'")
    return target
