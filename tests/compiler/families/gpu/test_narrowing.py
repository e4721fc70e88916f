import pytest
from support.gpu import check_on_gpu
from support.models import build, normal, run_until, weights

from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.ir import types

OPTIONS = {"targets": "vulkan", "precision": "f16"}


def two_layers(x):
    return tb.relu(x @ weights(16, 24)) @ weights(24, 8)


def with_a_residual(x):
    hidden = tb.relu(x @ weights(16, 24))
    return hidden @ weights(24, 24) + hidden


def normalised_first(x):
    stream = 1e5 * (x @ weights(16, 24))
    return tb.tanh(stream * 1e-5) @ weights(24, 24) + stream


def after_attention(x):
    heads = tb.transpose(tb.reshape(x, (-1, 2, 8)), (1, 0, 2))
    mixed = tb.attention(heads, heads, heads, None, 0.3, False)
    return tb.reshape(tb.transpose(mixed, (1, 0, 2)), (-1, 16)) @ weights(16, 8)


def convolutions(x):
    window = [tb.Slide(3, 1, 1, 1, 1)] * 2
    hidden = tb.relu(tb.conv(x, weights(8, 3, 3, 3), window, 1))
    return tb.conv(hidden, weights(4, 8, 3, 3), window, 1)


@pytest.mark.parametrize(
    ("model", "shape", "narrowed"),
    [
        (two_layers, (9, 16), True),
        (two_layers, (2, 16), False),
        (with_a_residual, (9, 16), True),
        (normalised_first, (9, 16), True),
        (after_attention, (9, 16), True),
        (convolutions, (1, 3, 9, 6), True),
    ],
)
def test_what_is_rounded_anyway_is_stored_in_f16(model, shape, narrowed):
    module = build(model, normal(*shape), dims={9: "n"})
    found = run_until(module, "form-dispatches", **OPTIONS).find(tsm.DispatchOp)
    plain = run_until(module, "form-dispatches", targets="vulkan").find(tsm.DispatchOp)
    assert any(op.result.shaped.element == types.f16 for op in found) == narrowed
    assert len(found) == len(plain)


@pytest.mark.parametrize(
    ("model", "shape", "precision", "tolerance"),
    [
        (after_attention, (9, 16), "f16", 2e-3),
        (convolutions, (1, 3, 9, 6), "f16", 2e-3),
        (normalised_first, (9, 16), "f16", 2e-3),  # whose stream is past the range of f16
        (with_a_residual, (9, 16), "bf16", 2e-2),
    ],
)
def test_values(model, shape, precision, tolerance, each_gpu):
    check_on_gpu(model, normal(*shape), dims={9: "n"}, precision=precision, tolerance=tolerance)
