import pytest
from support.compiled import compile_verified
from support.models import assert_matches, build, normal, run_until, weights

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import builder as tb

OPTIONS = {"targets": ["cpu:znver4", "cpu:x86-64"], "precision": "bf16"}


def centred(x):
    return x - tb.mean(x, [-1], keepdims=True)


def projected(x):
    return tb.relu(x @ weights(40, 40))


@pytest.mark.parametrize(
    ("first", "stored"),
    [(centred, ["f32 bf16", "f32"]), (projected, ["bf16", "f32", "bf16", "f32"])],
)
def test_a_kernel_stores_both_widths_unless_that_would_cost_an_epilogue(first, stored):
    def model(x):
        hidden = first(x)
        return hidden + hidden @ weights(40, 40)

    x = normal(7, 40)
    module = build(model, x, dims={7: "n"})
    fused = run_until(module, "form-dispatches", **OPTIONS)
    results = (op.results for op in fused.find(tsm.DispatchOp))
    assert [" ".join(str(r.shaped.element) for r in each) for each in results] == stored
    apart = run_until(module, "pack-weights", **OPTIONS)
    actual = tensmith.load(compile_verified(module, **OPTIONS))(x)
    assert_matches(actual, interpreter.run(apart, "main", [x]))
