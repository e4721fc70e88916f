import numpy as np
import pytest
from support.gpu import check_on_gpu, use_matrix_units
from support.models import build, normal, run_until

from tensmith.compiler.dialects import tsm
from tensmith.compiler.families.gpu import masks
from tensmith.compiler.frontends import builder as tb

LOWEST = np.finfo(np.float32).min
QUERIES, KEYS = 70, 200


@pytest.fixture(autouse=True)
def short_sequences(monkeypatch):
    monkeypatch.setattr(masks, "_MANY_QUERIES", 32)


def attend(query, key, value, mask, lengths):
    key, value = tb.repeat_heads(key, query), tb.repeat_heads(value, query)
    return tb.attention(query, key, value, mask, 0.25, lengths=lengths)


def under_a_window(queries=QUERIES):
    """Each row of the batch has a trap, among the keys that the window hides from all queries."""
    shapes = (7, 2, queries, 16), (7, 1, KEYS, 16), (7, 1, KEYS, 16)
    query, key, value = (np.rint(normal(*shape) * 8) / 8 for shape in shapes)
    distance = np.arange(KEYS) - np.arange(queries)[:, None]
    mask = np.tile(np.where((distance >= 65) & (distance < 110), 0, LOWEST), (7, 1, 1, 1))
    lengths = np.full((7, 1), KEYS)
    key[1, 0, 3, 2], value[2, 0, 199, 5] = np.nan, np.inf
    mask[3, 0, 7] = LOWEST  # which then weighs all keys alike
    lengths[4] = 60  # and so do all of these
    mask[5, 0, :, 100], mask[5, 0, 9, 3] = -2, 1
    mask[6, 0, :, 5:170], mask[6, 0, 2, 70] = 0, LOWEST  # Some blocks need no mask, for some.
    return query, key, value, mask.astype(np.float32), lengths


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_skipping_changes_no_result(precision, each_gpu, monkeypatch):
    use_matrix_units(monkeypatch)
    options = {"precision": precision, "tolerance": 2e-5 if precision == "f32" else 2e-3}
    too_short = under_a_window(10)
    check_on_gpu(attend, *under_a_window(), dims={QUERIES: "q"}, also=[too_short], **options)


def test_layers_share_the_survey_of_a_mask_that_is_stored_small():
    def model(x, flags):
        mask = tb.where(tb.broadcast_to(flags, (40, 40)), tb.constant(0, x.dtype), -1e38)
        for _ in range(3):
            x = tb.attention(x, x, x, mask, 0.25)
        return x

    module = build(model, normal(2, 40, 16), normal(40) > 0)
    dispatches = run_until(module, "form-dispatches", targets="cuda").find(tsm.DispatchOp)
    shapes = [dispatch.result.shaped.shape for dispatch in dispatches]
    assert (40, 40) not in shapes
    assert shapes.count((1, 4)) == 1
    assert all(op.spans for dispatch in dispatches for op in dispatch.find(tsm.AttentionOp))
