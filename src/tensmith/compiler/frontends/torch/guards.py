"""Checks what an export has assumed of sizes, which it keeps as Python source.

The text is parsed and never run, as it may come from a file.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import chain
from typing import Any

import torch

from tensmith.compiler.frontends.builder import sizes
from tensmith.compiler.frontends.torch.registry import RULES
from tensmith.compiler.frontends.torch.trees import Path
from tensmith.compiler.ir import Expr, Index
from tensmith.errors import CompileError

_FUNCTIONS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.And: operator.and_, ast.Or: operator.or_,
    ast.Not: torch.sym_not, ast.USub: operator.neg, "abs": operator.abs, "round": round,
    "min": torch.sym_min, "max": torch.sym_max, "torch.sym_min": torch.sym_min,
    "torch.sym_max": torch.sym_max, "float": torch.sym_float, "torch.sym_float": torch.sym_float,
    "int": math.trunc, "math.trunc": math.trunc, "math.floor": math.floor, "math.ceil": math.ceil,
    "math.sqrt": torch._sym_sqrt, "torch._sym_sqrt": torch._sym_sqrt,
}  # fmt: skip
_LAYOUT = re.compile(r"\.(stride|storage_offset)\(\)")  # inputs are always made contiguous


def require_guards(guards: Iterable[str], inputs: Mapping[Path, Any], applies: Index = 1) -> None:
    for guard in guards:
        if _LAYOUT.search(guard):
            continue
        readable = _readable(guard)
        try:
            tree = ast.parse(guard, mode="eval").body
            holds = _evaluate(tree, inputs)
        except (KeyError, SyntaxError):
            raise CompileError(f"the export assumes {readable}, which cannot be checked") from None
        holds = holds if applies == 1 else sizes.any_of(holds, 1 - applies)
        given = {_readable(ast.unparse(n)): _evaluate(n, inputs) for n in _sizes_in(tree, inputs)}
        facts = "".join(f"{' and' if n else ', but'} {{}} is {{}}" for n in range(len(given)))
        sizes.require(holds, "the export assumes that {}" + facts, readable, *chain(*given.items()))


def _readable(guard: str) -> str:
    return re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()", ".shape")


def _sizes_in(node: ast.expr, inputs: Mapping[Path, Any]) -> Iterator[ast.expr]:
    """The parts of a guard that read an input's size, or an input that is an integer."""
    if isinstance(node, ast.Subscript | ast.Attribute):
        if isinstance(_evaluate(node, inputs), int | Expr):
            yield node
    else:
        parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        for part in parts:
            if isinstance(part, ast.expr):
                yield from _sizes_in(part, inputs)


def spelled(path: Path, axis: int) -> str:
    """An input's size, as a guard has it."""
    return f"L{''.join(f'[{key!r}]' for key in path)}.size()[{axis}]"


def _evaluate(node: ast.expr, inputs: Mapping[Path, Any]) -> Any:
    def apply(function: object, *operands: ast.expr) -> Any:
        rule, values = RULES[_FUNCTIONS[function]], [_evaluate(x, inputs) for x in operands]
        return rule(*values) if len(values) == 1 else reduce(rule, values)

    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(op, operand):
            return apply(type(op), operand)
        case ast.BinOp(left, op, right):
            return apply(type(op), left, right)
        case ast.BoolOp(op, operands):
            return apply(type(op), *operands)
        case ast.Compare(left, ops, rights):
            links = map(apply, map(type, ops), [left, *rights], rights)
            return reduce(operator.mul, links)
        case ast.IfExp():
            parts = node.test, node.body, node.orelse
            return sizes.choose(*(_evaluate(part, inputs) for part in parts))
        case ast.Call(function, operands):
            return apply(ast.unparse(function), *operands)
        case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(int(axis))):
            return _input(source, inputs).shape[axis]
    return _input(node, inputs)


def _input(node: ast.expr, inputs: Mapping[Path, Any]) -> Any:
    """Guards go through `*args` and `**kwargs`, whose elements are parameters in a signature."""
    path = _path(node)
    spellings = path, ("_".join(map(str, path[:2])), *path[2:]), path[1:]
    return inputs[next((spelling for spelling in spellings if spelling in inputs), path)]


def _path(node: ast.expr) -> Path:
    match node:
        case ast.Name("L"):
            return ()
        case ast.Subscript(parent, ast.Constant(key)):
            return (*_path(parent), key)
        case ast.Attribute(parent, field):
            return (*_path(parent), field)
    raise KeyError(node)
