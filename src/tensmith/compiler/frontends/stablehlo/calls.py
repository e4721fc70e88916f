"""Turns composites and custom calls into what they stand for, so that only plain calls are left."""

from tensmith.compiler.dialects import check, func, scf
from tensmith.compiler.dialects.builtin import ModuleOp, symbol_table
from tensmith.compiler.dialects.rules import types_of
from tensmith.compiler.dialects.stablehlo.calls import CompositeOp, CustomCallOp
from tensmith.compiler.frontends.stablehlo.parts import has_complex
from tensmith.compiler.frontends.stablehlo.registry import COMPLEX_RULES, POINTWISE, RULES
from tensmith.compiler.ir import Attribute, Block, Builder, FloatAttr, Operation, types
from tensmith.compiler.ir.verifier import verify

# What the reference interpreter allows in a custom call that does not say.
_DEFAULTS = {"check.expect_almost_eq": {"tolerance": FloatAttr(1e-3, types.f64)}}
_OLDER_NAMES = {"mhlo.topk": "chlo.top_k"}


def resolve_calls(module: ModuleOp) -> None:
    for composite in module.find(CompositeOp):
        _resolve_composite(composite)
    symbols = symbol_table(module)
    for call in module.find(CustomCallOp):
        _resolve_custom_call(call, symbols)
    for function in symbols.values():
        if isinstance(function, func.FunctionLike) and len(function.regions[0].blocks) > 1:
            _enclose_blocks(function)


def _is_chlo(name: str) -> bool:
    return name.startswith("chlo.") and (name in RULES or name in POINTWISE)


def _replace(op: Operation, kind: type[Operation], attributes: dict[str, Attribute]) -> None:
    new = Builder.before(op).insert(kind.create(op.operands, types_of(op.results), attributes))
    op.replace_with(new.results)
    verify(new)


def _resolve_composite(op: CompositeOp) -> None:
    """An export wraps some CHLO ops like this, and their rules beat their decompositions."""
    if op.composite_name in COMPLEX_RULES if has_complex(op) else _is_chlo(op.composite_name):
        _replace(op, Operation.registry[op.composite_name], op.composite_attributes)
    else:
        _replace(op, func.CallOp, {"callee": op.decomposition})


def _resolve_custom_call(op: CustomCallOp, symbols: dict[str, Operation]) -> None:
    target = op.call_target_name
    name = _OLDER_NAMES.get(target, target.replace("mhlo.", "chlo."))
    kind = Operation.registry.get(name)
    if kind is not None and issubclass(kind, check.ExpectOp):
        stated = {key: value for key, value in op.attributes.items() if key in kind.properties}
        _replace(op, kind, _DEFAULTS.get(name, {}) | stated)
    elif kind is not None and _is_chlo(name):
        nested = op.attributes.get("mhlo.attributes")
        _replace(op, kind, nested if isinstance(nested, dict) else {})
    else:
        for reference in op.attributes.pop("called_computations", ()):
            callee = symbols[reference.name]
            callee.attributes["sym_visibility"] = "private"
            op.regions.append(callee.regions[0].clone({}))
            op.regions[-1].parent = op


def _enclose_blocks(function: func.FunctionLike) -> None:
    """Leaves one block, as inlining and the builder want."""
    for end in function.returns:
        Builder.before(end).insert(scf.YieldOp(end.operands))
        end.erase()
    old = function.body
    inner = scf.ExecuteRegionOp(function.function_type.results, function.regions[0].take())
    entry = function.regions[0].append(Block(types_of(old.arguments)))
    for argument in reversed(old.arguments[:]):
        argument.replace_with(entry.arguments[argument.index])
        old.erase_argument(argument)
    builder = Builder(entry, location=function.location)
    builder.insert(Operation.registry[function.ends_with[0]].create(builder.insert(inner).results))
