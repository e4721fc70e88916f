import numpy as np
import pytest
from support.compiled import run_compiled
from support.models import build, check_model, normal, weights

import tensmith
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.dialects import vector
from tensmith.compiler.frontends import builder as tb

MODELS = {
    "elementwise": lambda x: tb.tanh(x) * x + weights(11),
    "transpose": lambda x: tb.transpose(x, (3, 0, 2, 1)),
    "slices": lambda x: x[:, 1::2, ::-1, 2:9] + 1,
    "every other": lambda x: x[..., ::2] + x[..., ::-2],
    "repeat": lambda x: tb.repeat(x, 3, 3) + 1,
    "pad": lambda x: tb.pad(x, [(1, 2), (3, 0)], 7.0),
    "concatenation": lambda x: tb.concatenate([x + 1, x, x * 2], 1),
    "layer norm": lambda x: tb.standardize(x, [-1], 1e-5)[0],
    "group norm": lambda x: tb.standardize(x, [2, 3], 1e-5)[0],
    "softmax across": lambda x: tb.softmax(x, 1),
    "sum across": lambda x: tb.sum(x, [0, 2]),
    "maximum of all": lambda x: x / tb.max(x),
    "argmax": lambda x: tb.argmax(x, 1),
    "max pool": lambda x: tb.max_pool(x, [tb.Slide(3, 2, 1, 1, 1)] * 2),
    "depthwise between convolutions": lambda x: tb.conv(
        tb.conv(x, weights(40, 19, 1, 1), [tb.Slide(1)] * 2),
        weights(40, 1, 3, 3),
        [tb.Slide(3, 1, 1, 1, 1)] * 2,
        40,
    ),
    "cumulative sum": lambda x: tb.cumsum(x, 2),
}


@pytest.mark.parametrize("name", MODELS)
def test_static_shapes(name, target):
    check_model(MODELS[name], normal(2, 19, 6, 11), target=target)


@pytest.mark.parametrize("name", MODELS)
def test_dynamic_shapes(name):
    others = [[normal(1, 19, 1, 11)], [normal(3, 19, 45, 11)]]
    check_model(MODELS[name], normal(2, 19, 6, 11), dims={2: "n", 6: "h"}, also=others)


@pytest.mark.parametrize("dims", [None, {70: "rows", 1001: "columns"}])
def test_long_rows_and_long_sums(dims):
    check_model(lambda x: (x + 1, tb.sum(x * x), tb.softmax(x, -1)), normal(70, 1001), dims=dims)


@pytest.mark.parametrize("index", [10, -11, 2**31 - 1, -(2**63)])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_index_out_of_range_fails_the_run(index, axis, target):
    def model(table, indices):
        with tb.layer("lookup"):
            return tb.take(table, indices, axis)

    table, indices = normal(10, 10), np.array([3] * 20 + [index])
    with pytest.raises(tensmith.RunError, match="lookup: an index is out of range"):
        run_compiled(build(model, table, indices), table, indices, targets=target)


def test_spare_lanes_raise_no_false_alarm():
    check_model(tb.divide, np.arange(19), np.full(19, 3))


def test_a_softmax_takes_each_rows_maximum_once(monkeypatch):
    kinds, finish = [], Kernel.finish

    def note_reductions(kernel):
        function = finish(kernel)
        kinds.extend(op.kind.body for op in function.find(vector.ReductionOp))
        return function

    monkeypatch.setattr(Kernel, "finish", note_reductions)
    check_model(lambda x: tb.softmax(x, 1), normal(8, 5000))
    assert kinds == ["maximumf", "add"]
