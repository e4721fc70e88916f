"""Reads a `.pt2` file, and runs nothing that is in it.

PyTorch's own loader unpickles parts of the file, evaluates its formulas, imports the modules that
its trees name, and pastes its names into Python source. Here it is handed only checked data.
"""

import ast
import dataclasses
import json
import math
import operator
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._export.serde import schema, serialize
from torch._export.serde.union import _Union
from torch._ops import HigherOrderOperator, OpOverload
from torch.export import ExportedProgram
from torch.export.pt2_archive import PT2ArchiveReader, _package
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions, numbers

from tensmith.compiler.frontends.refusals import refuse_unsupported
from tensmith.compiler.frontends.torch.decompositions import decompositions
from tensmith.compiler.frontends.torch.registry import rule_for
from tensmith.compiler.frontends.torch.tracing import explained

_PROGRAM = "models/model.json"
_SAVE_AGAIN = "if you trust it, load it with torch.export.load, and compile that or save it again"
_IDENTIFIERS = ("name", "as_name", "forward_arg_names", "user_input_name")
_TENSOR_PATHS = ("parameter_name", "buffer_name", "tensor_constant_name", "fqn")
_ROOTS = {"torch": torch, "_operator": operator, "math": math}
_SYMPY = """Add Mul Pow Integer Rational Abs Max Min Mod floor ceiling Piecewise And Or Not Equality
    Unequality LessThan StrictLessThan GreaterThan StrictGreaterThan true false oo"""
_TERMS: dict[str, Any] = {
    **{name: getattr(sympy, name) for name in _SYMPY.split()},
    **{n: f for n, f in vars(functions).items() if isinstance(f, sympy.FunctionClass)},
    "Max": functions.Max,
    "Min": functions.Min,
    "ExprCondPair": sympy.Tuple,
    "int_oo": numbers.int_oo,
}


def load(path: Path) -> ExportedProgram:
    with explained(f"cannot read {path}"), path.open("rb") as file:
        archive = PT2ArchiveReader(file)
        if _PROGRAM not in archive.get_file_names():
            raise ValueError("it holds no exported program named 'model'")
        program = serialize._bytes_to_dataclass(
            schema.ExportedProgram, archive.read_bytes(_PROGRAM)
        )
        weights, constants = _tensors(archive, "weights"), _tensors(archive, "constants")
        parts = list(_parts(program))
        for part in parts:
            _make_inert(part)
        _flatten_signatures(program.graph_module)
        uses = [(name, _label(part)) for part in parts if (name := _operator_name(part))]
    if not all(_is_safe(_resolved(name)) for name, _ in uses):
        lacking = ((name, label) for name, label in uses if not _may_compile(_resolved(name)))
        refuse_unsupported(
            (name.removeprefix("torch.ops.").removesuffix(".default"), label)
            for name, label in lacking
        )
    with explained(f"cannot read {path}"):
        # Without example inputs, PyTorch never turns the text of the guards into code.
        return serialize.ExportedProgramDeserializer().deserialize(program, weights, constants)


def _tensors(archive: PT2ArchiveReader, kind: str) -> dict[str, torch.Tensor]:
    folder = f"data/{kind}/"
    if (listing := f"{folder}model_{kind}_config.json") not in archive.get_file_names():
        raise ValueError(f"its {kind} are a pickle, as PyTorch once saved them; {_SAVE_AGAIN}")
    config = _package._load_payload_config(archive, listing)
    for name, entry in config.config.items():
        _check_path(name)
        if entry.use_pickle or entry.tensor_meta is None:
            raise ValueError(f"{name!r} is a pickle, and not a plain tensor")
    memories, tensors = _package._build_file_map(archive, config, folder), {}
    for name, entry in config.config.items():
        layout = entry.tensor_meta
        x = (
            memories[entry.path_name]
            .detach()
            .as_strided(
                serialize.deserialize_size(layout.sizes),
                serialize.deserialize_stride(layout.strides),
                serialize.deserialize_storage_offset(layout.storage_offset),
            )
        )
        tensors[name] = torch.nn.Parameter(x, layout.requires_grad) if entry.is_param else x
    return tensors


def _fields(part: Any) -> dict[str, Any]:
    if isinstance(part, _Union):
        return {str(part.type): part.value}
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}


def _parts(value: Any) -> Iterator[Any]:
    """Every record of the schema, however deep."""
    if dataclasses.is_dataclass(value):
        yield value
        value = _fields(value)
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item)


def _make_inert(part: Any) -> None:
    if isinstance(part, schema.CustomObjArgument):
        raise ValueError(f"it holds the custom object {part.name!r}")
    for field, value in _fields(part).items():
        if field in _IDENTIFIERS and value:
            for name in value if field == "forward_arg_names" else [value]:
                _check_identifier(name)
        elif field in _TENSOR_PATHS:
            _check_path(value)
        elif field == "metadata":  # Layers are named by the stack of modules.
            part.metadata = {key: value[key] for key in value.keys() & {"nn_module_stack"}}
        elif field == "expr_str":
            part.expr_str = sympy.sympify(_formula(ast.parse(value, mode="eval").body), strict=True)


def _check_identifier(name: object) -> None:
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"the name {name!r} is no identifier")


def _check_path(path: object) -> None:
    if not isinstance(path, str) or not path.isprintable() or re.search(r"[\"'\\]", path):
        raise ValueError(f"{path!r} is no name of a tensor or a module")


def _formula(node: ast.expr) -> Any:
    """From what `sympy.srepr` prints. No function gets text, which it would evaluate."""
    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_formula(operand)
        case ast.Name(name) if name in _TERMS:
            return _TERMS[name]
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))], facts) if name.isidentifier():
            return sympy.Symbol(name, **{str(f.arg): bool(_formula(f.value)) for f in facts})
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return sympy.Float(float(digits))
        case ast.Call(ast.Name(name), operands, []) if name in _TERMS:
            return _TERMS[name](*map(_formula, operands))
    raise ValueError(f"{ast.unparse(node)!r} is no formula of sizes")


def _flatten_signatures(module: schema.GraphModule) -> None:
    """Rewrites the trees of inputs and outputs with tuples and dicts alone."""
    root, *others = module.module_call_graph
    for entry in others:
        entry.signature = None
    inputs, outputs = (
        _plain(json.loads(text)[1], module.treespec_namedtuple_fields)
        for text in (root.signature.in_spec, root.signature.out_spec)
    )
    for keyword in inputs[1]:
        _check_identifier(keyword)
    root.signature.in_spec = pytree.treespec_dumps(pytree.tree_structure(inputs))
    root.signature.out_spec = pytree.treespec_dumps(pytree.tree_structure(outputs))


def _plain(tree: dict[str, Any], named_tuples: dict[str, Any]) -> Any:
    if tree["type"] is None:
        return 0
    children = [_plain(child, named_tuples) for child in tree["children_spec"]]
    keys = tree["context"]
    if isinstance(keys, dict):
        keys = keys.get("dict_context")
    elif tree["type"] == "collections.namedtuple":
        keys = named_tuples[keys].field_names if keys in named_tuples else None
    elif isinstance(keys, str) and keys.startswith("["):
        keys = json.loads(keys, object_hook=lambda member: member.get("name"))  # of an enum
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # as a dataclass has them
        keys = keys[0]
    is_named = isinstance(keys, list) and len(keys) == len(children)
    return dict(zip(keys, children, strict=True)) if is_named else tuple(children)


def _operator_name(part: Any) -> str | None:
    if isinstance(part, schema.Node):
        return str(part.target)
    return (
        str(part.value)
        if isinstance(part, schema.Argument) and part.type == "as_operator"
        else None
    )


def _label(part: Any) -> str:
    return getattr(part, "name", None) or "an operand"


def _resolved(name: str) -> Any:
    root, *path = name.split(".")
    if path[:1] != ["ops"] and len(path) > 1:  # Looking into a module could import it.
        return None
    return reduce(lambda owner, part: getattr(owner, part, None), path, _ROOTS.get(root))


def _is_safe(op: Any) -> bool:
    """Whether it only computes. PyTorch may apply it while tracing, and does for `verify`."""
    if isinstance(op, OpOverload):
        is_known = op.namespace in ("aten", "prims") or rule_for(op) or op in decompositions()
        return bool(is_known) and all(a.name != "filename" for a in op._schema.arguments)
    if isinstance(op, HigherOrderOperator) and op.name() == "wrap_with_autocast":
        return True
    return callable(op) and rule_for(op) is not None


def _may_compile(op: Any) -> bool:
    if not isinstance(op, OpOverload) or not _is_safe(op):
        return _is_safe(op)
    return bool(rule_for(op) or op in decompositions() or op._schema.is_mutable)
