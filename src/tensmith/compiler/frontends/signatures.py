"""The names, signs and sizes of an entry point's inputs and outputs."""

from collections.abc import Sequence

from tensmith.compiler.dialects import func, tensor, tsm
from tensmith.compiler.frontends.builder.entry import Input, ShapeOverrides, with_shapes
from tensmith.compiler.ir import (
    DYNAMIC,
    Attribute,
    Builder,
    DenseElements,
    FunctionType,
    IntegerAttr,
    IntegerType,
    Operation,
    TensorType,
    Type,
    Value,
    types,
)

_FOREIGN_NAMES = ("iree.abi.name", "ml_program.identifier")


def describe(function: func.FunctionLike) -> None:
    """Names each input and output, and notes which are unsigned."""

    def described(stated: dict[str, Attribute], type: Type, default: str) -> dict[str, Attribute]:
        name = next((stated[key] for key in (tsm.NAME, *_FOREIGN_NAMES) if key in stated), default)
        dims = stated.get(tsm.DIMS, ("",) * len(getattr(type, "shape", ())))
        is_wellformed = isinstance(dims, tuple) and all(isinstance(n, str) for n in (name, *dims))
        if not is_wellformed or len(dims) != len(getattr(type, "shape", ())):
            raise function.error(f"needs a string for the name of {default}, and one for each axis")
        element = types.element_of(type)
        is_unsigned = isinstance(element, IntegerType) and element.sign == "u"
        dtype = {tsm.DTYPE: types.dtype_of(element).name} if is_unsigned else {}
        return stated | {tsm.NAME: name, tsm.DIMS: dims} | dtype

    signature = function.function_type
    function.arg_attrs = tuple(
        described(function.argument_attributes(n), type, f"input{n}")
        for n, type in enumerate(signature.inputs)
    )
    function.res_attrs = tuple(
        described(function.result_attributes(n), type, f"output{n}")
        for n, type in enumerate(signature.results)
    )


def drop_signs(module: Operation) -> None:
    """Inside the compiler it is the ops that know about signs, not the types."""
    for op in module.walk():
        for value in op.defined_values():
            value.type = signless(value.type)
        for key in {"value", "initial_value", "type", "function_type"} & op.attributes.keys():
            op.attributes[key] = signless(op.attributes[key])


def signless(attribute: Attribute) -> Attribute:
    match attribute:
        case IntegerType(width, "s" | "u"):
            return IntegerType(width)
        case TensorType():
            return attribute.with_element(signless(attribute.element))
        case FunctionType(inputs, results):
            return FunctionType(tuple(map(signless, inputs)), tuple(map(signless, results)))
        case DenseElements():
            return DenseElements(attribute.array, signless(attribute.type))
        case IntegerAttr(value, type):
            return IntegerAttr(value, signless(type))
    return attribute


def pin_shapes(functions: Sequence[func.FunctionLike], shapes: ShapeOverrides) -> None:
    """Applies `shapes=` to the inputs of that name in every function."""
    inputs = [[input_of(function, a) for a in function.body.arguments] for function in functions]
    known = {spec.name for specs in inputs for spec in specs}
    with_shapes(
        [s for specs in inputs for s in specs], {n: shapes[n] for n in shapes.keys() - known}
    )
    for function, specs in zip(functions, inputs, strict=True):
        own = {spec.name: shapes[spec.name] for spec in specs if spec.name in shapes}
        for argument, spec in zip(function.body.arguments, with_shapes(specs, own), strict=True):
            if own and spec.dims:
                _pin(function, argument, spec.dims)
        function.update_type()


def input_of(function: func.FunctionLike, argument: Value) -> Input:
    stated = function.argument_attributes(argument.index)
    axes = zip(getattr(argument.type, "shape", ()), stated[tsm.DIMS], strict=True)
    dims = tuple(name or None if size == DYNAMIC else size for size, name in axes)
    return Input(stated[tsm.NAME], types.dtype_of(types.element_of(argument.type)), dims)


def _pin(function: func.FunctionLike, argument: Value, dims: Sequence[int | str | None]) -> None:
    names = tuple(size if isinstance(size, str) else "" for size in dims)
    function.arg_attrs[argument.index][tsm.DIMS] = names
    declared, argument.type = argument.type, types.tensor_type(dims, argument.shaped.element)
    if argument.type != declared:
        cast = Builder.at_start(function.body, function.location).insert(
            tensor.CastOp(argument, declared)
        )
        argument.replace_with(cast.result, lambda use: use.op is not cast)
