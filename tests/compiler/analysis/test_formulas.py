import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensmith.compiler import mlir
from tensmith.compiler.analysis.formulas import formula_of
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.ir import expr
from tensmith.formats.formulas import evaluate

MODULE = mlir.parse("""
func.func @main(
    %x: tensor<?x?x?x?xf32> {tensmith.name = "x", tensmith.dims = ["n", "n + 1", "if", ""]},
    %count: index) { return }""")
SHAPES = Shapes(MODULE)
X, COUNT = MODULE.body.first.body.arguments
NAMES = ("n", "n + 1", "if", "x[3]")
OPERATIONS = (
    *(lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b),
    *(lambda a, b: a // expr.maximum(b, 1), expr.minimum, expr.maximum),
)
INDICES = st.recursive(
    st.integers(-9, 9) | st.sampled_from(SHAPES.of(X)),
    lambda parts: st.builds(lambda f, a, b: f(a, b), st.sampled_from(OPERATIONS), parts, parts),
    max_leaves=6,
)


@given(INDICES, st.tuples(*[st.integers(0, 20)] * 4))
def test_a_formula_has_the_value_of_its_index(index, sizes):
    expected = expr.substitute(index, dict(zip(map(str, SHAPES.of(X)), sizes, strict=True)))
    assert evaluate(formula_of(index, SHAPES), dict(zip(NAMES, sizes, strict=True))) == expected


@pytest.mark.parametrize(
    "formula", [formula_of(SHAPES.index(COUNT), SHAPES), "m", "n ** n", "exit()", "n +", None]
)
def test_what_has_no_value(formula):
    assert evaluate(formula, {"n": 2}) is None
