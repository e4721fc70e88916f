"""IREE's utility ops: globals, initializers, functions, and barriers to optimization."""

from collections.abc import Mapping, Sequence

from tensmith.compiler import ir
from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.arith import TypedValue
from tensmith.compiler.dialects.builtin import resolve
from tensmith.compiler.dialects.func import CallLike, FunctionLike, ReturnLike
from tensmith.compiler.dialects.rules import types_of
from tensmith.compiler.ir.kinds import ANY, require_shape
from tensmith.compiler.ir.text import Parser, Parts, Printer
from tensmith.compiler.ir.text.syntax import VISIBILITIES


class OptimizationBarrierOp(ir.Operation, name="util.optimization_barrier"):
    """Passes its operands on, and hides from the optimizer what they are."""

    values = ir.Operands()
    syntax = "attr-dict {$values : type($values)}"

    def __init__(self, values: Sequence[ir.Value]) -> None:
        super().__init__([values], [value.type for value in values])

    def infer_results(self) -> list[ir.Type]:
        return types_of(self.values)


class UnfoldableConstantOp(ir.Operation, name="util.unfoldable_constant"):
    """A constant behind a barrier. The result's type may know less of the shape than the value."""

    value = TypedValue()
    result_kinds = (ANY,)
    syntax = "attr-dict $value custom(type)"

    def verify(self) -> None:
        _require_holds(self.result.type, self.value.type)
        ir.require(
            not isinstance(self.value, ir.DialectAttr), "expects a number or a dense constant"
        )

    @classmethod
    def parse_type(cls, parser: Parser, parts: Parts) -> None:
        parts.results = [
            parser.type() if parser.accept("->") else _type_of(parser, parts.attributes["value"])
        ]

    def print_type(self, printer: Printer) -> str:
        return "" if self.result.type == self.value.type else f"-> {self.result.type}"


class GlobalOp(ir.Operation, name="util.global"):
    """One value for each loaded model. Only an initializer may store to an immutable one."""

    sym_name = ir.Property[str]()
    sym_visibility = ir.Property[str](default="public")
    type = ir.Property[ir.Type]()
    is_mutable = ir.Flag()
    initial_value = TypedValue(default=None)
    # These describe a model's state.
    state_name = ir.Property[str](tsm.NAME, "")
    dtype = ir.Property[str | None](tsm.DTYPE, None)
    declared_type = ir.Property[ir.Type | None](tsm.TYPE, None)
    length = ir.Property[str]("tensmith.length", "")  # the global that holds how far it grew
    axis = ir.Property[int]("tensmith.axis", 0)  # along which it grows, if it has a length
    is_shared = ir.Flag("tensmith.shared")  # code that is not in the module yet may store to it
    is_torch_buffer = ir.Flag("tensmith.buffer")  # one tensor of PyTorch's, whatever it is called
    result_kinds = ()
    syntax = (
        "visibility($sym_visibility) flag(mutable, $is_mutable) symbol($sym_name) attr-dict"
        " custom(contents, $type, $initial_value)"
    )

    def __init__(
        self, name: str, type: ir.Type, initial_value: ir.Attribute = None, mutable: bool = False
    ) -> None:
        attributes = {"sym_name": name, "sym_visibility": "private", "type": type}
        super().__init__(attributes=attributes)
        self.is_mutable, self.initial_value = mutable, initial_value

    def verify(self) -> None:
        ir.require(self.sym_visibility in VISIBILITIES, "has an unknown visibility")
        if self.initial_value is not None:
            _require_holds(self.type, self.initial_value.type)

    @classmethod
    def parse_contents(cls, parser: Parser, parts: Parts) -> None:
        type = parser.type() if parser.accept(":") else None
        if type is None or parser.at("="):
            parser.expect("=")
            parts.attributes["initial_value"] = parser.attribute()
        parts.attributes["type"] = type or _type_of(parser, parts.attributes["initial_value"])

    def print_contents(self, printer: Printer) -> str:
        if self.initial_value is None:
            return f": {self.type}"
        contents = f"= {printer.attribute(self.initial_value)}"
        return contents if self.initial_value.type == self.type else f": {self.type} {contents}"


class GlobalLoadOp(ir.Operation, name="util.global.load"):
    symbol = ir.Property[ir.SymbolRef]("global")
    is_immutable = ir.Flag()
    in_place = ir.Flag(
        "tensmith.in_place"
    )  # the function may overwrite it, since it stores another
    capacity = ir.Property[int | None](tsm.CAPACITY, None)  # the most that a length can be
    result_kinds = (ANY,)
    syntax = "flag(immutable, $is_immutable) $symbol attr-dict : type(results)"

    def __init__(self, name: str, type: ir.Type, immutable: bool = False) -> None:
        super().__init__((), [type], {"global": ir.SymbolRef(name)})
        self.is_immutable = immutable

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return self.is_immutable

    def verify_symbols(self, symbols: Mapping[str, ir.Operation]) -> None:
        variable = resolve(symbols, self.symbol, GlobalOp)
        ir.require_equal("its type", self.result.type, variable.type)
        ir.require(
            not (self.is_immutable and variable.is_mutable), "says 'immutable' of a mutable global"
        )


class GlobalStoreOp(ir.Operation, name="util.global.store"):
    value = ir.Operand()
    symbol = ir.Property[ir.SymbolRef]("global")
    before_work = ir.Flag("tensmith.before_work")  # it must happen before any kernel runs
    result_kinds = ()
    syntax = "$value, $symbol attr-dict : type($value)"

    def __init__(self, value: ir.Value, name: str) -> None:
        super().__init__([value], (), {"global": ir.SymbolRef(name)})

    def verify_symbols(self, symbols: Mapping[str, ir.Operation]) -> None:
        variable = resolve(symbols, self.symbol, GlobalOp)
        ir.require_equal("the value's type", self.value.type, variable.type)
        in_public = any(isinstance(op, FunctionLike) and op.is_public for op in self.ancestors())
        ir.require(
            variable.is_mutable or not in_public,
            "stores to an immutable global in a public function",
        )


class InitializerOp(ir.Operation, name="util.initializer"):
    """Runs once at load. Initializers run in the order in which the module lists them."""

    isolated = True
    function_type = ir.Property[ir.FunctionType]()
    result_kinds = ()
    region_count = 1
    multi_block = True
    ends_with = ("util.return",)
    syntax = "attr-dict-with-keyword body"

    def __init__(self) -> None:
        super().__init__(attributes=self.implied_attributes(), regions=[ir.Region(ir.Block())])

    def implied_attributes(self) -> dict[str, ir.Attribute]:
        return {"function_type": ir.FunctionType((), ())}

    def verify(self) -> None:
        ends = (block.last for block in self.regions[0].blocks if isinstance(block.last, ReturnOp))
        ir.require(
            not self.body.arguments and not any(end.uses for end in ends),
            "takes and returns nothing",
        )


class FuncOp(FunctionLike, name="util.func"):
    is_lookup = ir.Flag("hal.memoize_lookup")  # it finds what a memoize region has recorded
    inlining_policy = ir.Property[ir.DialectAttr | None](default=None)
    ends_with = ("util.return",)


class ReturnOp(ReturnLike, name="util.return"): ...


class CallOp(CallLike, name="util.call"): ...


class CmpEqOp(ir.Operation, name="util.cmp.eq"):
    """Whether two references are to the same object."""

    pure = True
    lhs = ir.Operand()
    rhs = ir.Operand()
    syntax = "$lhs, $rhs attr-dict : type($lhs)"

    def __init__(self, lhs: ir.Value, rhs: ir.Value) -> None:
        super().__init__([lhs, rhs], [ir.types.i1])

    def infer_results(self) -> list[ir.Type]:
        return [ir.types.i1]

    def verify(self) -> None:
        ir.require_equal("the type of both operands", self.rhs.type, self.lhs.type)


class NullOp(ir.Operation, name="util.null"):
    pure = True
    result_kinds = (ANY,)
    syntax = "attr-dict : type(results)"

    def __init__(self, type: ir.Type) -> None:
        super().__init__((), [type])


def _require_holds(declared: ir.Type, given: ir.Type) -> None:
    if isinstance(given, ir.TensorType) and isinstance(declared, ir.TensorType | ir.MemRefType):
        require_shape("the value", given.shape, declared.shape)
        given, declared = given.element, declared.element
    ir.require_equal("the value's type", given, declared)


def _type_of(parser: Parser, attribute: ir.Attribute) -> ir.Type:
    typed = TypedValue()
    if not typed.admits(attribute := typed.adopt(attribute)):
        raise parser.error("expected a value with a type before this")
    type: ir.Type = attribute.type
    return type
