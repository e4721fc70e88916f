"""From symbolic integers to the formulas that the manifest explains a program with."""

from collections.abc import Callable

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import func, tsm
from tensmith.compiler.ir import Index, expr
from tensmith.formats.formulas import UNKNOWN, Formula, size_name, spell_name

Naming = Callable[[expr.Var], str]


def formula_of(index: Index, shapes: Shapes) -> Formula:
    return spell_formula(index, lambda variable: spell_name(_name(variable, shapes)))


def spell_formula(index: Index, name: Naming) -> Formula:
    if isinstance(index, int):
        return index
    terms = (_term(*term, name) for term in expr.terms_of(index).items())
    return " + ".join(terms)


def _term(atoms: expr.Monomial, coefficient: int, name: Naming) -> str:
    factors = [_atom(atom, name) for atom in atoms]
    return " * ".join(factors if factors and coefficient == 1 else [str(coefficient), *factors])


def _atom(atom: expr.Atom, name: Naming) -> str:
    if isinstance(atom, expr.Var):
        return name(atom)
    left, right = spell_formula(atom.left, name), spell_formula(atom.right, name)
    if atom.function != "floordiv":
        return f"{atom.function}({left}, {right})"
    left, right = (f"({side})" if " " in str(side) else side for side in (left, right))
    return f"({left} // {right})"


def _name(variable: expr.Var, shapes: Shapes) -> str:
    value, axis = shapes.source(variable)
    function = value.block.parent_op
    if not (isinstance(function, func.FunctionLike) and function.is_public):
        return UNKNOWN
    if axis is None or value.owner is not function.body:
        return UNKNOWN
    stated = function.argument_attributes(value.index)
    dimension = stated[tsm.DIMS][axis] if tsm.DIMS in stated else None
    return size_name(stated.get(tsm.NAME, UNKNOWN), axis, dimension)
