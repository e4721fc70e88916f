"""JAX functions and `jax.export.Exported`, by way of their StableHLO."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.export import Exported
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from numpy.typing import NDArray

from tensmith.compiler import mlir
from tensmith.compiler.dialects import arith, func, tsm
from tensmith.compiler.dialects.builtin import ModuleOp, symbol_table
from tensmith.compiler.dialects.stablehlo.elementwise import ConstantOp
from tensmith.compiler.frontends.builder.dtypes import element_type
from tensmith.compiler.frontends.builder.entry import Input, ShapeOverrides, with_shapes
from tensmith.compiler.frontends.jax_export import MOST_PRINTED_ELEMENTS, export, is_key
from tensmith.compiler.frontends.mlir import import_module
from tensmith.compiler.frontends.pinning import Pinned
from tensmith.compiler.frontends.stablehlo.values import dtype_in
from tensmith.compiler.ir import Builder, DenseElements, IntegerType, TensorType, Value, types
from tensmith.compiler.ir.text.elements import parse_literal
from tensmith.errors import CompileError
from tensmith.formats import patterns

_POLYMORPHIC_MAIN = "_wrapped_jax_export_main"
_WEIGHT = "tensmith.weight"


def import_function(
    function: Callable[..., Any], example_inputs: object, shapes: ShapeOverrides | None
) -> ModuleOp:
    if not isinstance(example_inputs, tuple | list):
        raise CompileError("a JAX function needs example_inputs: a tuple of its arguments")
    parameters = _parameters_of(function, len(example_inputs))
    try:
        specs = _specs(tuple(example_inputs), parameters, shapes)
        exported, weights = export(function, specs)
    except CompileError:
        raise
    except Exception as error:  # The function is the user's, and may raise anything.
        cause = f"{type(error).__name__}: {error}"
        raise CompileError(f"JAX cannot trace the function: {cause}") from error
    module, _ = _read(exported)
    _add_entry_point(module, exported, ["", *parameters], weights)
    named = patterns.expand(shapes or {}, _input_names((specs, {}), parameters))
    return import_module(module, {n: x for n, x in named.items() if isinstance(x, Pinned)})


def import_exported(exported: Exported, shapes: ShapeOverrides | None) -> ModuleOp:
    module, parameters = _read(exported)
    _add_entry_point(module, exported, parameters)
    return import_module(module, shapes)


def _read(exported: Exported) -> tuple[ModuleOp, list[str]]:
    """The export's module, and the names of its parameters."""
    if exported.nr_devices > 1:
        raise CompileError(f"the export is sharded over {exported.nr_devices} devices, not one")
    if exported.ordered_effects:
        raise CompileError("the export has side effects, such as printing; remove them")
    with make_ir_context() as context:
        source = stablehlo.deserialize_portable_artifact(context, exported.mlir_module_serialized)
        weights = _take_weights(source)
        text = source.operation.get_asm(enable_debug_info=True)
        parameters = _stated_parameters(exported, source)
    module = mlir.parse(text, f"<{exported.fun_name}>", allow_unregistered=True)
    for op in module.find(ConstantOp):
        if _WEIGHT in op.attributes:
            op.value = _elements(weights[op.attributes.pop(_WEIGHT)], op.result.shaped)
    return module, parameters


def _parameters_of(function: Callable[..., Any], count: int) -> list[str]:
    try:
        declared = inspect.signature(function).parameters.values()
    except ValueError:  # as for many built-in functions
        return _numbered([], count)
    return _numbered([p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD], count)


def _numbered(names: Sequence[str], count: int) -> list[str]:
    return [*names[:count], *(f"args_{n}" for n in range(len(names), count))]


def _paths(tree: Any) -> list[list[Any]]:
    """The keys that lead to each leaf of a pytree."""
    found = jax.tree_util.tree_leaves_with_path(tree)
    fields = ("idx", "key", "name")
    return [
        [next((getattr(key, f) for f in fields if hasattr(key, f)), key) for key in path]
        for path, _ in found
    ]


def _input_names(tree: Any, parameters: Sequence[str]) -> list[str]:
    """`tree` is `(args, kwargs)`."""
    return [
        ".".join(map(str, [first if by_keyword else parameters[first], *rest]))
        for by_keyword, first, *rest in _paths(tree)
    ]


def _output_names(tree: Any) -> list[str]:
    """A key is name enough, and a position is not."""
    paths = (p if p and isinstance(p[0], str) else ["output", *p] for p in _paths(tree))
    return [".".join(map(str, path)) for path in paths]


def _filled(tree: Any) -> Any:
    return tree.unflatten(range(tree.num_leaves))


def _specs(examples: tuple[Any, ...], parameters: list[str], shapes: ShapeOverrides | None) -> Any:
    """The examples' types, with the sizes that `shapes` pins or makes symbolic."""
    specs, tree = jax.tree.flatten(jax.eval_shape(lambda *arguments: arguments, *examples))
    names = _input_names((examples, {}), parameters)
    free = [Input(name, x.dtype, (None,) * x.ndim) for name, x in zip(names, specs, strict=True)]
    symbolic = [n for x in specs for n in x.shape if jax.export.is_symbolic_dim(n)]
    scope = symbolic[0].scope if symbolic else jax.export.SymbolicScope()
    named = patterns.expand(shapes or {}, names)
    for n, given in enumerate(with_shapes(free, shapes)):
        if given.name in named:
            dims = (f"input{n}_{k}" if d is None else d for k, d in enumerate(given.dims or ()))
            shape = jax.export.symbolic_shape(", ".join(map(str, dims)), scope=scope)
            specs[n] = jax.ShapeDtypeStruct(shape, specs[n].dtype)
    return tree.unflatten(specs)


def _stated_parameters(exported: Exported, source: Any) -> list[str]:
    """An export keeps the names of the parameters only as the locations of arguments."""
    symbols = ir.SymbolTable(source.operation)
    main = symbols[_POLYMORPHIC_MAIN if _POLYMORPHIC_MAIN in symbols else "main"]
    kept, arguments = exported.module_kept_var_idx, list(main.regions[0].blocks[0].arguments)
    tree = _filled(exported.in_tree)
    names, paths = _numbered([], len(tree[0])), _paths(tree)
    stated = {}
    for n, argument in zip(reversed(kept), reversed(arguments), strict=False):
        name = re.match(r'loc\("(\w+)', str(argument.location))
        if name and not paths[n][0]:
            stated[paths[n][1]] = name[1]
    are_distinct = len(set(stated.values())) == len(stated)
    return [stated.get(n, name) for n, name in enumerate(names)] if are_distinct else names


def _take_weights(source: Any) -> list[Any]:
    """Leaves a number in the place of each large constant, which is slow to go through text."""
    weights: list[Any] = []

    def take(op: Any) -> Any:
        if op.name == ConstantOp.name and _is_ordinary(op.result.type.element_type):
            value = op.attributes["value"]
            if len(value) > MOST_PRINTED_ELEMENTS and not value.is_splat:
                op.attributes[_WEIGHT] = ir.Attribute.parse(str(len(weights)))
                op.attributes["value"] = ir.DenseElementsAttr.get_splat(value.type, _zero(value))
                weights.append(value)
        return ir.WalkResult.ADVANCE

    source.operation.walk(take)
    return weights


def _is_ordinary(element: Any) -> bool:
    """Of the types that are not, the text is kept so that they can be refused."""
    return bool(re.fullmatch(r"i1|u?i(8|16|32|64)|b?f16|f32|f64", str(element)))


def _zero(like: Any) -> Any:
    return ir.Attribute.parse(f"0x0 : {like.type.element_type}")


def _elements(weight: Any, type: types.ShapedType) -> DenseElements:
    """A view of JAX's own copy, for the types that Python's buffers know."""
    try:
        return DenseElements(np.asarray(memoryview(weight)).reshape(type.shape), type)
    except (BufferError, TypeError, ValueError):
        text = str(weight)
        return parse_literal(text[text.index("<") + 1 : text.index(">")], type)


def _add_entry_point(
    module: ModuleOp,
    exported: Exported,
    parameters: Sequence[str],
    weights: Sequence[NDArray[Any]] = (),
) -> None:
    """JAX's `main` lacks the inputs that it does not use, and may want to know the platform."""
    inner = symbol_table(module)["main"]
    assert isinstance(inner, func.FuncOp)
    inner.sym_name, inner.sym_visibility = "exported main", "private"
    kept, signature = exported.module_kept_var_idx, inner.function_type
    leading, first = len(signature.inputs) - len(kept), len(weights)
    known = dict(zip(kept, signature.inputs[leading:], strict=True))
    inputs = [known.get(n) or _type_of(aval) for n, aval in enumerate(exported.in_avals)]
    main = module.body.insert(func.FuncOp("main", inputs[first:], signature.results))
    names = _input_names(_filled(exported.in_tree), parameters)
    main.arg_attrs = tuple(map(_described, names, exported.in_avals, inputs))[first:]
    main.res_attrs = tuple({tsm.NAME: name} for name in _output_names(_filled(exported.out_tree)))
    builder = Builder(main.body, location=inner.location)

    def constant(array: Any, type: Any) -> Value:
        return builder.emit(arith.ConstantOp(DenseElements(array, type)))

    platform = exported.platforms.index("cpu") if "cpu" in exported.platforms else 0
    arguments = [constant(np.array(platform, dtype_in(t)), t) for t in signature.inputs[:leading]]
    given = [*map(constant, weights, inputs), *main.body.arguments]
    arguments += [given[n] for n in kept]
    call = builder.insert(func.CallOp(inner.sym_name, arguments, signature.results))
    builder.insert(func.ReturnOp(call.results))


def _type_of(aval: Any) -> TensorType:
    if is_key(aval):
        aval = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(aval.shape, aval.dtype))
    dtype = np.dtype(aval.dtype)
    element = IntegerType(8 * dtype.itemsize, "u") if dtype.kind == "u" else element_type(dtype)
    return types.tensor_type(aval.shape, element)


def _described(name: str, aval: Any, type: Any) -> dict[str, Any]:
    """The type has more axes than `aval` where that is a random key's."""
    dims = ["" if isinstance(size, int) else str(size) for size in aval.shape]
    return {tsm.NAME: name, tsm.DIMS: (*dims, *[""] * (type.rank - len(dims)))}
