"""What a trace has assumed of the sizes of its inputs."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.exported_program import _get_shape_env
from torch.fx.experimental import symbolic_shapes
from torch.utils._sympy.printers import PythonPrinter

from tensmith.compiler.frontends.torch import guards, trees

_TORCH = Path(torch.__file__).parent
_RELATIONS = {
    "__eq__": sympy.Eq, "__ne__": sympy.Ne, "__lt__": sympy.Lt,
    "__le__": sympy.Le, "__gt__": sympy.Gt, "__ge__": sympy.Ge,
}  # fmt: skip
# These work out the shapes and strides of an op's results, and leave the op itself in the graph.
_SHAPE_CODE = ("_ops.py", "_prims", "_subclasses", "_meta_registrations.py")
# These only pass on what their caller asks, as they do for Python's `min` and `max`.
_GO_BETWEENS = (
    __name__, "torch", "torch.overrides", "torch._export.non_strict_utils",
    "torch._export.safeguard", "torch.fx.experimental.proxy_tensor",
)  # fmt: skip


class Assumption(NamedTuple):
    relation: Any
    is_check: bool = False
    """Whether an op needs it of its operands, so that no other trace could do without it."""


@contextmanager
def questions() -> Iterator[list[Assumption]]:
    """Notes the answers that the model's own code gets about sizes.

    PyTorch keeps no guard for one that follows from earlier guards, or from no size being 0.
    """
    answers: list[Assumption] = []

    def note(relation: Any, answer: object, skipped: Collection[str] = _GO_BETWEENS[:2]) -> None:
        if _is_asked_by_the_model(skipped):
            answers.append(Assumption(relation if answer else relation.negated))

    def comparing(name: str) -> Callable[..., Any]:
        compare = getattr(torch.SymInt, name)

        def noted(a: Any, b: Any) -> Any:
            result = compare(a, b)
            if isinstance(b, int | torch.SymInt) and formula(result) in (True, False):
                sides = (sympy.Integer(n) if isinstance(n, int) else formula(n) for n in (a, b))
                note(_RELATIONS[name](*sides, evaluate=False), formula(result))
            return result

        return noted

    def bounding(name: str) -> Callable[..., Any]:
        bound = getattr(torch.SymInt, name)

        def noted(a: Any, b: Any) -> Any:
            if formula(a).is_positive and isinstance(b, int) and b == 1:
                note(sympy.Ge(formula(a), 1, evaluate=False), True, _GO_BETWEENS)
            return bound(a, b)

        return noted

    def deciding(truth: torch.SymBool) -> bool:
        relation, answer = formula(truth), bool(truth.node.bool_())
        if isinstance(relation, sympy.Rel):
            note(relation, answer)
        return answer

    # A guard is still put down to the code that asked.
    passed_over = symbolic_shapes.uninteresting_files() | {__file__}
    with ExitStack() as stack:
        stack.enter_context(
            patch.object(symbolic_shapes, "uninteresting_files", lambda: passed_over)
        )
        for name in _RELATIONS:
            stack.enter_context(patch.object(torch.SymInt, name, comparing(name)))
        for name in "__sym_max__", "__sym_min__":
            stack.enter_context(patch.object(torch.SymInt, name, bounding(name)))
        stack.enter_context(patch.object(torch.SymBool, "__bool__", deciding))
        yield answers


def formula(number: Any) -> Any:
    is_symbolic = isinstance(number, torch.SymInt | torch.SymBool | torch.SymFloat)
    return number.node.expr if is_symbolic else number


def _is_asked_by_the_model(skipped: Collection[str]) -> bool:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in skipped:
        frame = frame.f_back
    module = str(frame.f_globals.get("__name__")) if frame else ""
    return module.startswith("torch.nn.") or not module.startswith(("torch.", "sympy."))


def guarded(program: ExportedProgram) -> list[Assumption]:
    """PyTorch's own guards, less those that only chose strides, which do not matter here."""
    environment, found = _get_shape_env(program.graph_module), []
    for guard in environment.guards if environment else ():
        file = getattr(guard.sloc.framework_loc, "filename", "")
        is_for_shapes = file.startswith(tuple(str(_TORCH / part) for part in _SHAPE_CODE))
        if not (is_for_shapes and _excludes_zero_or_one(guard.expr)):
            found.append(Assumption(guard.expr, is_for_shapes and guard.expr.func is sympy.Eq))
    return found


def _excludes_zero_or_one(relation: Any) -> bool:
    """Such as `n != 1`, or `64 * n != 64`."""
    return relation.func is sympy.Ne and relation.rhs in (0, 1, relation.lhs.as_coeff_Mul()[0])


def input_sizes(program: ExportedProgram) -> Iterator[tuple[trees.Path, int, Any]]:
    """Each dynamic size's input, axis and formula, from before the trace tied it to others."""
    for path, x in trees.traced_inputs(program):
        for axis, size in enumerate(x.shape if isinstance(x, torch.Tensor) else ()):
            if isinstance(size, torch.SymInt):
                yield path, axis, size.node._expr


def renamed(assumptions: Iterable[Assumption], symbols: Mapping[Any, Any]) -> list[Assumption]:
    """In terms of other symbols. Those that speak of anything else, or say nothing, are dropped."""
    known = (each for each in assumptions if each.relation.free_symbols <= symbols.keys())
    found = (Assumption(each.relation.xreplace(symbols), each.is_check) for each in known)
    return [each for each in dict.fromkeys(found) if each.relation.free_symbols]


def as_guards(assumptions: Iterable[Assumption], program: ExportedProgram) -> list[str]:
    spellings = {
        size: sympy.Symbol(guards.spelled(path, axis), integer=True, nonnegative=True)
        for path, axis, size in reversed([*input_sizes(program)])
    }
    relations = dict.fromkeys(each.relation for each in renamed(assumptions, spellings))
    return [PythonPrinter().doprint(relation) for relation in relations]
