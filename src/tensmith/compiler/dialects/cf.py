"""Branches between blocks, and assertions."""

from collections.abc import Sequence

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.rules import types_of
from tensmith.compiler.ir.fields import group_uses
from tensmith.compiler.ir.kinds import BOOL, INDEX, INTEGER
from tensmith.compiler.ir.text import Parser, Parts, Printer
from tensmith.compiler.ir.text.elements import parse_literal


class BranchLike(ir.Operation):
    terminator = True

    def successor_uses(self, successor: int) -> list[ir.Use]:
        """The operands that become the arguments of the `successor`-th block."""
        return group_uses(self, len(self.variadic_groups) - len(self.successors) + successor)

    def verify(self) -> None:
        for n, block in enumerate(self.successors):
            passed = types_of(use.value for use in self.successor_uses(n))
            ir.require_equal(f"the operands for successor #{n}", passed, types_of(block.arguments))


class BranchOp(BranchLike, name="cf.br"):
    arguments = ir.Operands()
    successor_count = 1
    syntax = "successor($arguments) attr-dict"

    def __init__(self, target: ir.Block, arguments: Sequence[ir.Value] = ()) -> None:
        super().__init__([arguments], successors=[target])


class CondBranchOp(BranchLike, name="cf.cond_br"):
    condition = ir.Operand(BOOL)
    true_arguments = ir.Operands()
    false_arguments = ir.Operands()
    successor_count = 2
    syntax = "$condition, successor($true_arguments), successor($false_arguments) attr-dict"

    def __init__(
        self,
        condition: ir.Value,
        if_true: ir.Block,
        true_arguments: Sequence[ir.Value],
        if_false: ir.Block,
        false_arguments: Sequence[ir.Value],
    ) -> None:
        operands = condition, true_arguments, false_arguments
        super().__init__(operands, successors=[if_true, if_false])


class SwitchOp(BranchLike, name="cf.switch"):
    """The first successor is the default, and the others go with `cases`."""

    selector = ir.Operand(INTEGER)
    default_arguments = ir.Operands()
    case_arguments = ir.Operands()
    case_values = ir.Property[ir.DenseElements | None](default=None)
    case_operand_segments = ir.Property[ir.DenseArray]()
    successor_count = None
    syntax = (
        "$selector : type($selector), [default: successor($default_arguments)"
        "custom(cases, $case_values, $case_operand_segments)] attr-dict"
    )

    @property
    def cases(self) -> list[int]:
        return [] if self.case_values is None else [int(n) for n in self.case_values.array]

    def successor_uses(self, successor: int) -> list[ir.Use]:
        if successor == 0:
            return group_uses(self, 1)
        *before, count = self.case_operand_segments.values[:successor]
        return group_uses(self, 2)[sum(before) : sum(before) + count]

    def expand(self, builder: ir.Builder) -> list[ir.Value]:
        """Emits a chain of two-way branches that does the same."""
        region = self.block.parent
        assert region is not None
        default, *edges = (
            (target, [use.value for use in self.successor_uses(n)])
            for n, target in enumerate(self.successors)
        )
        for case, (target, arguments) in zip(self.cases, edges, strict=True):
            value = arith.constant(builder, case, self.selector.type)
            matches = builder.emit(arith.CmpIOp("eq", self.selector, value))
            otherwise = region.append(ir.Block())
            builder.insert(CondBranchOp(matches, target, arguments, otherwise, ()))
            builder = ir.Builder(otherwise, location=self.location)
        builder.insert(BranchOp(*default))
        return []

    def verify(self) -> None:
        count, segments = len(self.successors) - 1, self.case_operand_segments
        if count or self.case_values is not None:
            found = self.case_values and self.case_values.type
            ir.require_equal("the cases' type", found, ir.VectorType((count,), self.selector.type))
        ir.require(
            not isinstance(self.case_values, ir.ElidedElements), "needs its cases, not elided"
        )
        valid = segments.element == ir.types.i32 and len(segments.values) == count
        valid &= min(segments.values, default=0) >= 0
        ir.require(valid and sum(segments.values) == len(self.case_arguments), "has wrong segments")
        super().verify()

    @classmethod
    def parse_cases(cls, parser: Parser, parts: Parts) -> None:
        start, cases, passed = parser.position, [], []
        while parser.accept(","):
            cases.append(parser.integer())
            parser.expect(":")
            parts.successors.append(parser.successor())
            passed.append(parser.successor_operands())
        parts.groups["case_arguments"] = [value for values in passed for value in values]
        parts.attributes["case_operand_segments"] = ir.DenseArray(
            tuple(map(len, passed)), ir.types.i32
        )
        if cases:
            type = ir.VectorType((len(cases),), parts.groups["selector"][0].type)
            with parser.reporting(start):
                parts.attributes["case_values"] = parse_literal(str(cases), type)

    def print_cases(self, printer: Printer) -> str:
        return "".join(
            f", {case}: {printer.successor(self.successors[n], self.successor_uses(n))}"
            for n, case in enumerate(self.cases, 1)
        )


class AssertOp(ir.Operation, name="cf.assert"):
    """Fails the run, or refuses the call's inputs if it is marked as an input error."""

    condition = ir.Operand(BOOL)
    message = ir.Property[str]("msg")
    input_error = ir.Flag("tensmith.input_error")
    result_kinds = ()
    syntax = "$condition, $message attr-dict"

    def __init__(self, condition: ir.Value, message: str, input_error: bool = False) -> None:
        super().__init__([condition], (), {"msg": message})
        self.input_error = input_error

    @property
    def pieces(self) -> list[str | ir.Value]:
        """What the error says, end to end."""
        return [self.message]


class AssertWithNumbersOp(AssertOp, name="tsm.assert"):
    """Its message goes on with each of the numbers, and a text after each."""

    numbers = ir.Operands(INDEX)
    texts = ir.Property[tuple[str, ...]]()
    syntax = "$condition, $message [$numbers] attr-dict"

    @property
    def pieces(self) -> list[str | ir.Value]:
        pieces: list[str | ir.Value] = [self.message]
        for number, text in zip(self.numbers, self.texts, strict=True):
            pieces += number, text
        return pieces

    def verify(self) -> None:
        ir.require_equal("the number of texts", len(self.texts), len(self.numbers))


def assertion(condition: ir.Value, *pieces: object, input_error: bool = False) -> AssertOp:
    """The message is the pieces end to end. A `Value` is an index of the failing call."""
    texts, numbers = [""], []
    for piece in pieces:
        if isinstance(piece, ir.Value):
            numbers.append(piece)
            texts.append("")
        else:
            texts[-1] += str(piece)
    if not numbers:
        return AssertOp(condition, texts[0], input_error)
    attributes = {"msg": texts[0], "texts": tuple(texts[1:])}
    op = AssertWithNumbersOp.create([condition, *numbers], (), attributes)
    op.input_error = input_error
    return op
