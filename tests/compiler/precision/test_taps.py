import numpy as np
import pytest
from support.compiled import compile_verified
from support.models import assert_matches, build, normal, run_until, weights

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.dialects import arith
from tensmith.compiler.frontends import builder as tb

OPTIONS = {"targets": ["cpu:znver4", "cpu:x86-64"], "precision": "bf16"}


def stem(taps, stride, dilation=1, channels_last=False):
    def model(x):
        x = tb.transpose(x, (0, 3, 1, 2)) if channels_last else x
        return tb.conv(x, weights(20, 3, taps, taps), [tb.Slide(taps, stride, dilation, 1, 1)] * 2)

    x = normal(2, 3, 11, 13)
    x[0, 1, 4, 5], x[1, 2, 7, 8] = np.nan, np.inf
    x = x.transpose(0, 2, 3, 1).copy() if channels_last else x
    return build(model, x, dims={13: "width"}), x


def weight_counts(module):
    constants = (arith.constant_elements(op.result) for op in module.find(arith.ConstantOp))
    return {each.array.size for each in constants if each}


@pytest.mark.parametrize(("taps", "stride", "channels_last"), [(3, 2, False), (7, 1, True)])
def test_each_pixel_reaches_just_the_windows_that_hold_it(taps, stride, channels_last):
    module, x = stem(taps, stride, channels_last=channels_last)
    paired = run_until(module, "pair-taps", **OPTIONS)
    assert 20 * 3 * taps * (taps + 1) in weight_counts(paired)
    assert_matches(*(interpreter.run(each, "main", [x]) for each in (paired, module)))
    rounded = run_until(module, "multiply-in-bf16", **OPTIONS)
    actual = tensmith.load(compile_verified(module, **OPTIONS))(x)
    assert_matches(actual, interpreter.run(rounded, "main", [x]))


def test_taps_that_lie_apart_stay_as_they_are():
    module, _ = stem(3, 1, dilation=2)
    assert weight_counts(run_until(module, "pair-taps", **OPTIONS)) == {20 * 3 * 3 * 3}
