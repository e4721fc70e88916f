"""Structured control flow. Constructors make empty blocks, for the caller to fill and terminate."""

from collections.abc import Sequence

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.bases import YieldLike
from tensmith.compiler.dialects.rules import require_block, require_dynamic, types_of
from tensmith.compiler.dialects.slicing import Mixed, MixedList, dynamic_part, static_part
from tensmith.compiler.dialects.tensor import ParallelInsertSliceOp
from tensmith.compiler.ir.kinds import BOOL, INDEX, INTEGER, TENSOR
from tensmith.compiler.ir.text import Parser, Parts, Printer
from tensmith.compiler.ir.text.parser import Argument
from tensmith.compiler.ir.text.syntax import parse_mixed, print_mixed


class YieldOp(YieldLike, name="scf.yield"): ...


class ForOp(ir.Operation, name="scf.for"):
    pure = True
    lower = ir.Operand(INTEGER | INDEX)
    upper = ir.Operand()
    step = ir.Operand()
    inits = ir.Operands()
    region_count = 1
    ends_with = ("scf.yield",)
    implicit_terminator = True
    syntax = "custom(header) body attr-dict"

    def __init__(
        self, lower: ir.Value, upper: ir.Value, step: ir.Value, inits: Sequence[ir.Value] = ()
    ) -> None:
        carried = [init.type for init in inits]
        body = ir.Region(ir.Block([lower.type, *carried]))
        super().__init__([lower, upper, step, inits], carried, regions=[body])

    @property
    def induction(self) -> ir.Value:
        return self.body.arguments[0]

    @property
    def carried(self) -> list[ir.Value]:
        return self.body.arguments[1:]

    @property
    def counts_up(self) -> bool:
        """Whether the counter is an index that rises in steps of a known size."""
        return self.step.type == ir.types.index and (arith.constant_int(self.step) or 0) > 0

    def infer_results(self) -> list[ir.Type]:
        return types_of(self.inits)

    def verify(self) -> None:
        ir.require_equal(
            "the bounds' types", types_of([self.upper, self.step]), [self.lower.type] * 2
        )
        ir.require("unsignedCmp" not in self.attributes, "supports only signed bounds")
        require_block(self.body, types_of([self.lower, *self.inits]), types_of(self.inits))

    @classmethod
    def parse_header(cls, parser: Parser, parts: Parts) -> None:
        induction = parser.new_name()
        for word, bound in ("=", "lower"), ("to", "upper"), ("step", "step"):
            parser.expect(word)
            parts.groups[bound] = [parser.value()]
        bounds = parts.operands()
        carried = _parse_carried(parser, parts, "iter_args", "inits")
        type = parser.type() if parser.accept(":") else ir.types.index
        parser.check_types(bounds, [type] * 3, induction.start())
        parts.arguments = [(induction, type), *carried]

    def print_header(self, printer: Printer) -> str:
        names = map(printer.value, (self.induction, self.lower, self.upper, self.step))
        text = "{} = {} to {} step {}".format(*names)
        text += _print_carried(printer, "iter_args", self.carried, self.inits)
        return text if self.lower.type == ir.types.index else f"{text} : {self.lower.type}"


class IfOp(ir.Operation, name="scf.if"):
    pure = True
    condition = ir.Operand(BOOL)
    region_count = 2
    optional_regions = (1,)
    ends_with = ("scf.yield",)
    implicit_terminator = True
    syntax = "$condition {-> result-list} body {else body} attr-dict"

    def __init__(
        self, condition: ir.Value, results: Sequence[ir.Type] = (), has_else: bool = True
    ) -> None:
        regions = [ir.Region(ir.Block()), ir.Region(ir.Block()) if has_else else ir.Region()]
        super().__init__([condition], results, regions=regions)

    @property
    def else_body(self) -> ir.Block | None:
        return next(iter(self.regions[1].blocks), None)

    def verify(self) -> None:
        ir.require(self.else_body or not self.results, "has results, and so needs an else branch")
        _require_yielding(self)


class WhileOp(ir.Operation, name="scf.while"):
    pure = True
    inits = ir.Operands()
    region_count = 2
    ends_with = ("scf.yield", "scf.condition")
    syntax = "custom(header) body do region attr-dict-with-keyword"

    def __init__(self, inits: Sequence[ir.Value], results: Sequence[ir.Type]) -> None:
        regions = [ir.Region(ir.Block(init.type for init in inits)), ir.Region(ir.Block(results))]
        super().__init__([inits], results, regions=regions)

    @property
    def before(self) -> ir.Block:
        return self.body

    @property
    def after(self) -> ir.Block:
        return self.regions[1].blocks[0]

    def verify(self) -> None:
        ir.require(
            isinstance(self.before.last, ConditionOp), "must end its first region in scf.condition"
        )
        ir.require(isinstance(self.after.last, YieldOp), "must end its second region in scf.yield")
        require_block(self.before, types_of(self.inits), [ir.types.i1, *types_of(self.results)])
        require_block(self.after, types_of(self.results), types_of(self.inits))

    @classmethod
    def parse_header(cls, parser: Parser, parts: Parts) -> None:
        names, inits = parser.assignments() if parser.at("(") else ([], [])
        parser.expect(":")
        start, signature = parser.position, parser.signature()
        parser.check_types(inits, signature.inputs, start)
        parts.groups["inits"], parts.results = inits, list(signature.results)
        parts.arguments = list(zip(names, signature.inputs, strict=True))

    def print_header(self, printer: Printer) -> str:
        carried = f"{printer.assignments(self.before.arguments, self.inits)} " if self.inits else ""
        return f"{carried}: {printer.signature(self)}"


class ConditionOp(ir.Operation, name="scf.condition"):
    terminator = True
    condition = ir.Operand(BOOL)
    values = ir.Operands()
    syntax = "($condition) attr-dict {$values : type($values)}"

    def __init__(self, condition: ir.Value, values: Sequence[ir.Value]) -> None:
        super().__init__([condition, values])


class ExecuteRegionOp(ir.Operation, name="scf.execute_region"):
    """Runs its region, which may have many blocks, once."""

    pure = True
    no_inline = ir.Flag()
    region_count = 1
    multi_block = True
    ends_with = ("scf.yield",)
    syntax = "{-> results} flag(no_inline, $no_inline) body attr-dict"

    def __init__(self, results: Sequence[ir.Type], region: ir.Region | None = None) -> None:
        super().__init__((), results, regions=[region or ir.Region(ir.Block())])

    def verify(self) -> None:
        _require_yielding(self)


class IndexSwitchOp(ir.Operation, name="scf.index_switch"):
    """The first region is the default, and the others go with `cases`."""

    pure = True
    selector = ir.Operand(INDEX)
    cases = ir.Integers()
    region_count = None
    ends_with = ("scf.yield",)
    implicit_terminator = True
    syntax = "$selector attr-dict {-> type(results)}custom(cases, $cases)"

    def verify(self) -> None:
        ir.require_equal("the number of regions", len(self.regions), len(self.cases) + 1)
        ir.require(len(set(self.cases)) == len(self.cases), "has the same case twice")
        _require_yielding(self)

    @classmethod
    def parse_cases(cls, parser: Parser, parts: Parts) -> None:
        cases = []
        while parser.accept("case"):
            cases.append(parser.integer())
            parts.regions.append(parser.region(cls))
        parser.expect("default")
        parts.regions.insert(0, parser.region(cls))
        parts.attributes["cases"] = ir.DenseArray(tuple(cases))

    def print_cases(self, printer: Printer) -> str:
        labels = [*(f"case {case}" for case in self.cases), "default"]
        branches = zip(labels, [*self.regions[1:], self.regions[0]], strict=True)
        return "".join(
            f"\n{printer.indent}{label} {printer.region(region)}" for label, region in branches
        )


class ForallOp(ir.Operation, name="scf.forall"):
    """Independent iterations. The body gets the induction variables, then the shared outputs."""

    pure = True
    dynamic_lower = ir.Operands(INDEX)
    dynamic_upper = ir.Operands(INDEX)
    dynamic_steps = ir.Operands(INDEX)
    outputs = ir.Operands(TENSOR)
    static_lower = ir.Integers("staticLowerBound")
    static_upper = ir.Integers("staticUpperBound")
    static_steps = ir.Integers("staticStep")
    lower = MixedList("static_lower", "dynamic_lower")
    upper = MixedList("static_upper", "dynamic_upper")
    steps = MixedList("static_steps", "dynamic_steps")
    mapping = ir.Property[tuple[ir.Attribute, ...]](default=())
    region_count = 1
    ends_with = ("scf.forall.in_parallel",)
    implicit_terminator = True
    syntax = "custom(header, $static_lower, $static_upper, $static_steps) body attr-dict"

    def __init__(
        self, lower: Sequence[Mixed], upper: Sequence[Mixed], steps: Sequence[Mixed]
    ) -> None:
        """Makes a loop with no shared outputs."""
        lists = {"staticLowerBound": lower, "staticUpperBound": upper, "staticStep": steps}
        attributes = {key: static_part(entries) for key, entries in lists.items()}
        body = ir.Region(ir.Block([ir.types.index] * len(upper)))
        super().__init__([*map(dynamic_part, lists.values()), ()], (), attributes, [body])

    @property
    def inductions(self) -> list[ir.Value]:
        return self.body.arguments[: len(self.static_upper)]

    @property
    def shared(self) -> list[ir.Value]:
        return self.body.arguments[len(self.static_upper) :]

    def infer_results(self) -> list[ir.Type]:
        return types_of(self.outputs)

    def verify(self) -> None:
        for static, dynamic in self._bounds:
            ir.require_equal("the number of bounds", len(static), len(self.static_upper))
            require_dynamic("bounds", static, dynamic)
        ir.require(
            not any(ir.DYNAMIC < step <= 0 for step in self.static_steps), "needs positive steps"
        )
        require_block(
            self.body, [ir.types.index] * len(self.static_upper) + types_of(self.outputs), []
        )
        for write in self.body.terminator.body:
            if not isinstance(write, ParallelInsertSliceOp) or write.dest not in self.shared:
                raise write.error("is not a parallel insertion into a shared output of the forall")

    @property
    def _bounds(self) -> list[tuple[tuple[int, ...], list[ir.Value]]]:
        return [
            (self.static_lower, self.dynamic_lower),
            (self.static_upper, self.dynamic_upper),
            (self.static_steps, self.dynamic_steps),
        ]

    @classmethod
    def parse_header(cls, parser: Parser, parts: Parts) -> None:
        def bounds(word: str, key: str, group: str) -> None:
            parser.expect(word)
            parser.expect("(")
            parts.attributes[key], parts.groups[group] = parse_mixed(parser)
            parser.expect(")")

        names = parser.enclosed("(", parser.new_name, ")")
        if parser.at("in"):
            parts.attributes["staticLowerBound"] = ir.DenseArray((0,) * len(names))
            parts.attributes["staticStep"] = ir.DenseArray((1,) * len(names))
            bounds("in", "staticUpperBound", "dynamic_upper")
        else:
            bounds("=", "staticLowerBound", "dynamic_lower")
            bounds("to", "staticUpperBound", "dynamic_upper")
            bounds("step", "staticStep", "dynamic_steps")
        shared = _parse_carried(parser, parts, "shared_outs", "outputs")
        parts.arguments = [*((name, ir.types.index) for name in names), *shared]

    def print_header(self, printer: Printer) -> str:
        lower, upper, steps = (f"({print_mixed(printer, *bounds)})" for bounds in self._bounds)
        normalized = set(self.static_lower) <= {0} and set(self.static_steps) <= {1}
        ranges = f"in {upper}" if normalized else f"= {lower} to {upper} step {steps}"
        text = f"({printer.values(self.inductions)}) {ranges}"
        return text + _print_carried(printer, "shared_outs", self.shared, self.outputs)


class InParallelOp(ir.Operation, name="scf.forall.in_parallel"):
    """Ends a forall. Its block holds `tensor.parallel_insert_slice` ops and no terminator."""

    terminator = True
    region_count = 1
    syntax = "body attr-dict"

    def __init__(self) -> None:
        super().__init__(regions=[ir.Region(ir.Block())])

    def absorbs(self, nested: ir.Operation) -> bool:
        return True

    def verify(self) -> None:
        ir.require(not self.body.arguments, "takes no block arguments")


def _require_yielding(op: ir.Operation) -> None:
    """Each region takes no arguments, and yields the op's results."""
    for region in op.regions:
        for n, block in enumerate(region.blocks):
            ir.require(n or not block.arguments, "takes no block arguments")
            if isinstance(block.last, YieldOp):
                ir.require_equal(
                    "the yielded values", types_of(block.last.values), types_of(op.results)
                )


def _parse_carried(parser: Parser, parts: Parts, keyword: str, group: str) -> list[Argument]:
    if not parser.accept(keyword):
        return []
    names, parts.groups[group] = parser.assignments()
    parser.expect("->")
    start, carried = parser.position, parser.result_types()
    parser.check_types(parts.groups[group], carried, start)
    return list(zip(names, carried, strict=True))


def _print_carried(
    printer: Printer, keyword: str, arguments: Sequence[ir.Value], inits: Sequence[ir.Value]
) -> str:
    if not inits:
        return ""
    return f" {keyword}{printer.assignments(arguments, inits)} -> ({printer.types(inits)})"
