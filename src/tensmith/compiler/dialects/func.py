"""Functions and calls."""

from collections.abc import Sequence

from tensmith.compiler.ir import (
    Attribute,
    Block,
    FunctionType,
    Operands,
    Operation,
    Property,
    Region,
    SymbolRef,
    Type,
    Value,
)

AttributeDicts = tuple[dict[str, Attribute], ...]


class FunctionLike(Operation):
    isolated = True
    sym_name = Property[str]()
    function_type = Property[FunctionType]()
    sym_visibility = Property[str](default="public")
    arg_attrs = Property[AttributeDicts](default=())
    res_attrs = Property[AttributeDicts](default=())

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

    def update_type(self) -> None:
        """Makes the signature agree with the entry block and the first return."""
        inputs = tuple(argument.type for argument in self.body.arguments)
        results = [tuple(value.type for value in end.operands) for end in self.returns]
        self.function_type = FunctionType(inputs, (*results, self.function_type.results)[0])


class ReturnLike(Operation):
    terminator = True
    values = Operands()

    def __init__(self, values: Sequence[Value] = ()) -> None:
        super().__init__([values])


class CallLike(Operation):
    arguments = Operands()
    callee = Property[SymbolRef]()

    def __init__(self, callee: str, arguments: Sequence[Value], results: Sequence[Type]) -> None:
        super().__init__([arguments], results, {"callee": SymbolRef(callee)})


class FuncOp(FunctionLike, name="func.func"):
    pass


class ReturnOp(ReturnLike, name="func.return"):
    pass


class CallOp(CallLike, name="func.call"):
    pass
