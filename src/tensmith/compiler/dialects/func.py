"""Functions and calls."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from tensmith.compiler.dialects.bases import YieldLike
from tensmith.compiler.dialects.builtin import resolve
from tensmith.compiler.dialects.rules import types_of
from tensmith.compiler.ir import (
    Attribute,
    Block,
    Flag,
    FunctionType,
    InvalidOp,
    Operands,
    Operation,
    Property,
    Region,
    SymbolRef,
    Type,
    Value,
    require,
    require_equal,
)
from tensmith.compiler.ir.text import Parser, Parts, Printer
from tensmith.compiler.ir.text.syntax import VISIBILITIES

AttributeDicts = tuple[dict[str, Attribute], ...]


class FunctionLike(Operation):
    isolated = True
    sym_name = Property[str]()
    function_type = Property[FunctionType]()
    sym_visibility = Property[str](default="public")
    arg_attrs = Property[AttributeDicts](default=())
    res_attrs = Property[AttributeDicts](default=())
    # What callers of an entry point see, once memrefs have become buffers and sizes.
    declared_inputs = Property[AttributeDicts]("tensmith.inputs", ())
    declared_outputs = Property[AttributeDicts]("tensmith.outputs", ())
    appends = Property[tuple[str, ...]]("tensmith.appends", ())  # globals whose old rows it keeps
    result_kinds = ()
    region_count = 1
    optional_regions = (0,)
    multi_block = True
    syntax = (
        "visibility($sym_visibility) symbol($sym_name)"
        "custom(signature, $function_type, $arg_attrs, $res_attrs) attr-dict-with-keyword {body}"
    )

    def __init__(
        self, name: str, inputs: Sequence[Type], results: Sequence[Type], private: bool = False
    ) -> None:
        attributes = {
            "sym_name": name,
            "function_type": FunctionType(tuple(inputs), tuple(results)),
            "sym_visibility": "private" if private else None,
        }
        super().__init__(attributes=attributes, regions=[Region(Block(inputs))])

    @property
    def is_public(self) -> bool:
        return self.sym_visibility == "public"

    @property
    def is_declaration(self) -> bool:
        return not self.regions[0].blocks

    @property
    def returns(self) -> list["ReturnLike"]:
        ends = (block.last for block in self.regions[0].blocks)
        return [end for end in ends if isinstance(end, ReturnLike)]

    def argument_attributes(self, position: int) -> dict[str, Attribute]:
        return self.arg_attrs[position] if self.arg_attrs else {}

    def result_attributes(self, position: int) -> dict[str, Attribute]:
        return self.res_attrs[position] if self.res_attrs else {}

    def erase_input(self, position: int) -> None:
        """Nothing may use it, and nothing in the module may call the function."""
        self.arg_attrs = tuple(a for n, a in enumerate(self.arg_attrs) if n != position)
        self.body.erase_argument(self.body.arguments[position])
        self.update_type()

    def update_type(self) -> None:
        """Makes the signature agree with the entry block and the first return."""
        inputs = tuple(argument.type for argument in self.body.arguments)
        results = [tuple(value.type for value in end.operands) for end in self.returns]
        self.function_type = FunctionType(inputs, (*results, self.function_type.results)[0])

    def verify(self) -> None:
        signature = self.function_type
        require(self.sym_visibility in VISIBILITIES, "has an unknown visibility")
        require(
            len(self.arg_attrs) in (0, len(signature.inputs)), "needs attributes for each argument"
        )
        require(
            len(self.res_attrs) in (0, len(signature.results)), "needs attributes for each result"
        )
        if self.is_declaration:
            require(not self.is_public, "has no body, and so must be private")
            return
        require_equal("its arguments", types_of(self.body.arguments), list(signature.inputs))
        for end in self.returns:
            try:
                require_equal("its operands", types_of(end.operands), list(signature.results))
            except InvalidOp as mismatch:
                raise end.error(f"{mismatch}, in @{self.sym_name}") from None

    @classmethod
    def parse_signature(cls, parser: Parser, parts: Parts) -> None:
        def annotated(named: bool = False) -> tuple[Type, dict[str, Attribute]]:
            if named:
                parts.arguments.append(parser.argument())
            type = parts.arguments[-1][1] if named else parser.type()
            attributes = parser.dictionary() if parser.at("{") else {}
            parser.skip_location()
            return type, attributes

        inputs = parser.enclosed("(", lambda: annotated(named=parser.at("%")), ")")
        results = []
        if parser.accept("->"):
            results = (
                parser.enclosed("(", annotated, ")") if parser.at("(") else [(parser.type(), {})]
            )
        lists = (tuple(type for type, _ in entries) for entries in (inputs, results))
        parts.attributes["function_type"] = FunctionType(*lists)
        for key, entries in (("arg_attrs", inputs), ("res_attrs", results)):
            if any(attributes for _, attributes in entries):
                parts.attributes[key] = tuple(attributes for _, attributes in entries)

    def print_signature(self, printer: Printer) -> str:
        def annotated(entries: Sequence[object], dicts: AttributeDicts) -> str:
            return ", ".join(
                f"{entry} {printer.dictionary(attributes)}" if attributes else str(entry)
                for entry, attributes in zip_longest(entries, dicts)
            )

        inputs: Sequence[object] = self.function_type.inputs
        if not self.is_declaration:
            inputs = [printer.arguments([argument]) for argument in self.body.arguments]
        text, results = f"({annotated(inputs, self.arg_attrs)})", self.function_type.results
        if (
            len(results) == 1
            and not any(self.res_attrs)
            and not isinstance(results[0], FunctionType)
        ):
            return f"{text} -> {results[0]}"
        return f"{text} -> ({annotated(results, self.res_attrs)})" if results else text


class ReturnLike(YieldLike): ...


class CallLike(Operation):
    arguments = Operands()
    callee = Property[SymbolRef]()
    syntax = "$callee($arguments) attr-dict : signature"

    def __init__(self, callee: str, arguments: Sequence[Value], results: Sequence[Type]) -> None:
        super().__init__([arguments], results, {"callee": SymbolRef(callee)})

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        signature = resolve(symbols, self.callee, FunctionLike).function_type
        require_equal("its operands", types_of(self.operands), list(signature.inputs))
        require_equal("its results", types_of(self.results), list(signature.results))


class FuncOp(FunctionLike, name="func.func"):
    ends_with = ("func.return",)
    # These describe a GPU's kernel.
    threads = Property[int]("gpu.threads", 1)  # in a workgroup
    subgroup = Property[int]("gpu.subgroup", 0)  # the size that subgroups must have, if it uses any
    resident = Property[int]("gpu.resident", 0)  # workgroups whose registers a core must hold
    launch = Property[dict[str, Any]]("ptx.launch", {})  # fields of its `formats.ptx.Kernel`
    index_bits = Property[int]("gpu.index_bits", 64)  # 32 where every index is known to fit
    native_f16 = Flag("gpu.native_f16")  # the device has instructions that round to f16
    emulated_f64 = Flag("gpu.emulated_f64")  # f64 is computed in integers


class ReturnOp(ReturnLike, name="func.return"): ...


class CallOp(CallLike, name="func.call"): ...
