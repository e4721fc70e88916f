"""The names, signs and sizes of an entry point's inputs and outputs."""

from collections.abc import Sequence

import numpy as np

from tensmith.compiler import ir
from tensmith.compiler.dialects import func, idioms, tensor, tsm
from tensmith.compiler.frontends.builder.entry import Input, ShapeOverrides, with_shapes
from tensmith.compiler.frontends.pinning import Pinned
from tensmith.formats import patterns

_FOREIGN_NAMES = ("iree.abi.name", "ml_program.identifier")


def describe(function: func.FunctionLike) -> None:
    """Names each input and output, and notes which are unsigned."""

    def described(
        stated: dict[str, ir.Attribute], type: ir.Type, default: str
    ) -> dict[str, ir.Attribute]:
        name = next((stated[key] for key in (tsm.NAME, *_FOREIGN_NAMES) if key in stated), default)
        dims = stated.get(tsm.DIMS, ("",) * len(getattr(type, "shape", ())))
        is_wellformed = isinstance(dims, tuple) and all(isinstance(n, str) for n in (name, *dims))
        if not is_wellformed or len(dims) != len(getattr(type, "shape", ())):
            raise function.error(f"needs a string for the name of {default}, and one for each axis")
        element = ir.types.element_of(type)
        is_unsigned = isinstance(element, ir.IntegerType) and element.sign == "u"
        dtype = {tsm.DTYPE: ir.types.dtype_of(element).name} if is_unsigned else {}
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


def drop_signs(module: ir.Operation) -> None:
    """Inside the compiler it is the ops that know about signs, not the types."""
    for op in module.walk():
        for value in op.defined_values():
            value.type = signless(value.type)
        for key in {"value", "initial_value", "type", "function_type"} & op.attributes.keys():
            op.attributes[key] = signless(op.attributes[key])


def signless(attribute: ir.Attribute) -> ir.Attribute:
    match attribute:
        case ir.IntegerType(width, "s" | "u"):
            return ir.IntegerType(width)
        case ir.TensorType():
            return attribute.with_element(signless(attribute.element))
        case ir.FunctionType(inputs, results):
            return ir.FunctionType(tuple(map(signless, inputs)), tuple(map(signless, results)))
        case ir.DenseElements():
            return ir.DenseElements(attribute.array, signless(attribute.type))
        case ir.IntegerAttr(value, type):
            return ir.IntegerAttr(value, signless(type))
    return attribute


def pin_shapes(functions: Sequence[func.FunctionLike], shapes: ShapeOverrides) -> None:
    """Applies `shapes=` to the inputs of that name in every function."""
    inputs = [[input_of(function, a) for a in function.body.arguments] for function in functions]
    known = {spec.name for specs in inputs for spec in specs}
    shapes = patterns.expand(shapes, known)
    with_shapes(
        [s for specs in inputs for s in specs], {n: shapes[n] for n in shapes.keys() - known}
    )
    for function, specs in zip(functions, inputs, strict=True):
        own = {spec.name: shapes[spec.name] for spec in specs if spec.name in shapes}
        for argument, spec in zip(function.body.arguments, with_shapes(specs, own), strict=True):
            if own and spec.dims:
                _pin(function, argument, spec.dims)
        function.update_type()


def pin_values(functions: Sequence[func.FunctionLike], shapes: ShapeOverrides) -> None:
    """Applies `values=`, to core ops whose inputs `pin_shapes` has given the values' shapes."""
    for function in functions:
        arguments = list(function.body.arguments)
        inputs = [input_of(function, argument) for argument in arguments]
        named = patterns.expand(shapes, [spec.name for spec in inputs])
        own = {s.name: named[s.name] for s in inputs if isinstance(named.get(s.name), Pinned)}
        builder = ir.Builder.at_start(function.body, function.location)
        for argument, spec in zip(arguments, with_shapes(inputs, own), strict=True):
            if spec.value is not None:
                argument.replace_with(idioms.constant_of(builder, spec.value, argument.type))
                function.erase_input(argument.index)


def input_of(function: func.FunctionLike, argument: ir.Value) -> Input:
    stated = function.argument_attributes(argument.index)
    axes = zip(getattr(argument.type, "shape", ()), stated[tsm.DIMS], strict=True)
    dims = tuple(name or None if size == ir.DYNAMIC else size for size, name in axes)
    dtype = stated.get(tsm.DTYPE) or ir.types.dtype_of(ir.types.element_of(argument.type))
    return Input(stated[tsm.NAME], np.dtype(dtype), dims)


def _pin(function: func.FunctionLike, argument: ir.Value, dims: Sequence[int | str | None]) -> None:
    names = tuple(size if isinstance(size, str) else "" for size in dims)
    function.arg_attrs[argument.index][tsm.DIMS] = names
    declared, argument.type = argument.type, ir.types.tensor_type(dims, argument.shaped.element)
    if argument.type != declared:
        cast = ir.Builder.at_start(function.body, function.location).insert(
            tensor.CastOp(argument, declared)
        )
        argument.replace_with(cast.result, lambda use: use.op is not cast)
