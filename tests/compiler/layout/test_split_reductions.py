import numpy as np
import pytest
from support.gpu import check_on_gpu, load
from support.models import build, normal, run_until

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import linalg
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.ir import expr

LONG = 130 << 10


def integers(*shape):
    """A step that is lost or taken twice shows in their sum."""
    return (np.abs(normal(*shape)) * 100 + 1).astype(np.int32)


def longest_reduction(model, x):
    module = run_until(build(model, x), "split-reductions", targets="vulkan")
    shapes = Shapes(module)
    return max(
        expr.product(shapes.loops(op)[loop] for loop in op.reduction_dims)
        for op in module.find(linalg.GenericOp)
    )


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((LONG,), [0]), ((3, LONG + 7), [1]), ((LONG + 1, 5), [0]), ((2, LONG - 1), [0, 1])],
)
def test_a_gpu_shares_out_one_long_axis(shape, axes, each_gpu):
    def model(x):
        return tb.sum(x * 3, axes)

    assert longest_reduction(model, integers(*shape)) <= LONG // 100
    check_on_gpu(model, integers(*shape))


def test_a_dynamic_axis_may_be_short():
    others = [[integers(n)] for n in (0, 1, 1023, 1024, 5000)]
    check_on_gpu(lambda x: (tb.sum(x), tb.max(x)), integers(7), dims={7: "n"}, also=others)


def test_a_long_softmax():
    check_on_gpu(lambda x: tb.softmax(x, -1), normal(2, LONG + 3))


@pytest.mark.parametrize("dims", [None, {LONG + 7: "n"}])
def test_an_arg_max_counts_across_the_pieces(dims, each_gpu):
    xs = np.zeros((3, LONG + 7), np.float32)
    xs[0, [70_001, 90_000]], xs[1, -2:], xs[2, [5, 9000, -1]] = 1, 1, [1, np.nan, np.nan]
    assert longest_reduction(lambda x: tb.argmax(x, 0), xs[0]) <= LONG // 100
    with load(build(lambda x: tb.argmax(x, 0), xs[0], dims=dims)) as model:
        assert [model(x) for x in xs] == list(xs.argmax(1))
