import numpy as np
import pytest
from support.gpu import check_on_gpu
from support.onnx_models import normal, one_node

import tensmith
from tensmith.compiler import pipeline
from tensmith.compiler.frontends import builder as tb


@pytest.mark.parametrize("axis", [0, 1])
def test_the_parts_of_a_long_concatenation_share_kernels(axis):
    parts = [np.moveaxis(normal(1 + n % 2, 5, seed=n), 0, axis).copy() for n in range(40)]
    (model, *_), counts = one_node("Concat", *parts, axis=axis), []
    program = pipeline.compile_model(
        model, observers=[lambda _, report: counts.append(report.statistics["num-kernels"])]
    )
    np.testing.assert_array_equal(tensmith.load(program)(*parts), np.concatenate(parts, axis))
    assert sum(counts) == 2


def test_they_do_on_a_gpu_too():
    check_on_gpu(
        lambda *parts: tb.concatenate(parts, 1), *(normal(3, 4, seed=n) for n in range(12))
    )
