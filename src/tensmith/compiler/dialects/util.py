"""IREE's utility ops: globals, initializers, functions, and barriers to optimization."""

from collections.abc import Mapping, Sequence

from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.arith import TypedValue
from tensmith.compiler.dialects.builtin import resolve
from tensmith.compiler.dialects.func import CallLike, FunctionLike, ReturnLike
from tensmith.compiler.dialects.rules import types_of
from tensmith.compiler.ir import (
    Attribute,
    Block,
    DialectAttr,
    Flag,
    FunctionType,
    MemRefType,
    Operand,
    Operands,
    Operation,
    Property,
    Region,
    SymbolRef,
    TensorType,
    Type,
    Value,
    require,
    require_equal,
    types,
)
from tensmith.compiler.ir.kinds import ANY, require_shape
from tensmith.compiler.ir.text import Parser, Parts, Printer
from tensmith.compiler.ir.text.syntax import VISIBILITIES


class OptimizationBarrierOp(Operation, name="util.optimization_barrier"):
    """Passes its operands on, and hides from the optimizer what they are."""

    values = Operands()
    syntax = "attr-dict {$values : type($values)}"

    def __init__(self, values: Sequence[Value]) -> None:
        super().__init__([values], [value.type for value in values])

    def infer_results(self) -> list[Type]:
        return types_of(self.values)


class UnfoldableConstantOp(Operation, name="util.unfoldable_constant"):
    """A constant behind a barrier. The result's type may know less of the shape than the value."""

    value = TypedValue()
    result_kinds = (ANY,)
    syntax = "attr-dict $value custom(type)"

    def verify(self) -> None:
        _require_holds(self.result.type, self.value.type)
        require(not isinstance(self.value, DialectAttr), "expects a number or a dense constant")

    @classmethod
    def parse_type(cls, parser: Parser, parts: Parts) -> None:
        parts.results = [
            parser.type() if parser.accept("->") else _type_of(parser, parts.attributes["value"])
        ]

    def print_type(self, printer: Printer) -> str:
        return "" if self.result.type == self.value.type else f"-> {self.result.type}"


class GlobalOp(Operation, name="util.global"):
    """One value for each loaded model. Only an initializer may store to an immutable one."""

    sym_name = Property[str]()
    sym_visibility = Property[str](default="public")
    type = Property[Type]()
    is_mutable = Flag()
    initial_value = TypedValue(default=None)
    # These describe a model's state.
    state_name = Property[str](tsm.NAME, "")
    dtype = Property[str | None](tsm.DTYPE, None)
    declared_type = Property[Type | None](tsm.TYPE, None)
    length = Property[str]("tensmith.length", "")  # the global that holds how far it grew
    axis = Property[int]("tensmith.axis", 0)  # along which it grows, if it has a length
    is_shared = Flag("tensmith.shared")  # code that is not in the module yet may store to it
    is_torch_buffer = Flag("tensmith.buffer")  # one tensor of PyTorch's, whatever it is called
    result_kinds = ()
    syntax = (
        "visibility($sym_visibility) flag(mutable, $is_mutable) symbol($sym_name) attr-dict"
        " custom(contents, $type, $initial_value)"
    )

    def __init__(
        self, name: str, type: Type, initial_value: Attribute = None, mutable: bool = False
    ) -> None:
        attributes = {"sym_name": name, "sym_visibility": "private", "type": type}
        super().__init__(attributes=attributes)
        self.is_mutable, self.initial_value = mutable, initial_value

    def verify(self) -> None:
        require(self.sym_visibility in VISIBILITIES, "has an unknown visibility")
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


class GlobalLoadOp(Operation, name="util.global.load"):
    symbol = Property[SymbolRef]("global")
    is_immutable = Flag()
    in_place = Flag("tensmith.in_place")  # the function may overwrite it, since it stores another
    capacity = Property[int | None](tsm.CAPACITY, None)  # the most that a length can be
    result_kinds = (ANY,)
    syntax = "flag(immutable, $is_immutable) $symbol attr-dict : type(results)"

    def __init__(self, name: str, type: Type, immutable: bool = False) -> None:
        super().__init__((), [type], {"global": SymbolRef(name)})
        self.is_immutable = immutable

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return self.is_immutable

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        variable = resolve(symbols, self.symbol, GlobalOp)
        require_equal("its type", self.result.type, variable.type)
        require(
            not (self.is_immutable and variable.is_mutable), "says 'immutable' of a mutable global"
        )


class GlobalStoreOp(Operation, name="util.global.store"):
    value = Operand()
    symbol = Property[SymbolRef]("global")
    before_work = Flag("tensmith.before_work")  # it must happen before any kernel runs
    result_kinds = ()
    syntax = "$value, $symbol attr-dict : type($value)"

    def __init__(self, value: Value, name: str) -> None:
        super().__init__([value], (), {"global": SymbolRef(name)})

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        variable = resolve(symbols, self.symbol, GlobalOp)
        require_equal("the value's type", self.value.type, variable.type)
        in_public = any(isinstance(op, FunctionLike) and op.is_public for op in self.ancestors())
        require(
            variable.is_mutable or not in_public,
            "stores to an immutable global in a public function",
        )


class InitializerOp(Operation, name="util.initializer"):
    """Runs once at load. Initializers run in the order in which the module lists them."""

    isolated = True
    function_type = Property[FunctionType]()
    result_kinds = ()
    region_count = 1
    multi_block = True
    ends_with = ("util.return",)
    syntax = "attr-dict-with-keyword body"

    def __init__(self) -> None:
        super().__init__(attributes=self.implied_attributes(), regions=[Region(Block())])

    def implied_attributes(self) -> dict[str, Attribute]:
        return {"function_type": FunctionType((), ())}

    def verify(self) -> None:
        ends = (block.last for block in self.regions[0].blocks if isinstance(block.last, ReturnOp))
        require(
            not self.body.arguments and not any(end.uses for end in ends),
            "takes and returns nothing",
        )


class FuncOp(FunctionLike, name="util.func"):
    is_lookup = Flag("hal.memoize_lookup")  # it finds what a memoize region has recorded
    inlining_policy = Property[DialectAttr | None](default=None)
    ends_with = ("util.return",)


class ReturnOp(ReturnLike, name="util.return"): ...


class CallOp(CallLike, name="util.call"): ...


class CmpEqOp(Operation, name="util.cmp.eq"):
    """Whether two references are to the same object."""

    pure = True
    lhs = Operand()
    rhs = Operand()
    syntax = "$lhs, $rhs attr-dict : type($lhs)"

    def __init__(self, lhs: Value, rhs: Value) -> None:
        super().__init__([lhs, rhs], [types.i1])

    def infer_results(self) -> list[Type]:
        return [types.i1]

    def verify(self) -> None:
        require_equal("the type of both operands", self.rhs.type, self.lhs.type)


class NullOp(Operation, name="util.null"):
    pure = True
    result_kinds = (ANY,)
    syntax = "attr-dict : type(results)"

    def __init__(self, type: Type) -> None:
        super().__init__((), [type])


def _require_holds(declared: Type, given: Type) -> None:
    if isinstance(given, TensorType) and isinstance(declared, TensorType | MemRefType):
        require_shape("the value", given.shape, declared.shape)
        given, declared = given.element, declared.element
    require_equal("the value's type", given, declared)


def _type_of(parser: Parser, attribute: Attribute) -> Type:
    typed = TypedValue()
    if not typed.admits(attribute := typed.adopt(attribute)):
        raise parser.error("expected a value with a type before this")
    type: Type = attribute.type
    return type
