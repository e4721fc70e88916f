import numpy as np
import pytest
from support.models import check_model, dispatches, normal

from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import builder as tb


def attend(query, key, value, mask=None, zero_masked_rows=False):
    return tb.attention(query, key, value, mask, 0.3, zero_masked_rows)


def operands(queries, keys, depth=20, features=24):
    return [normal(2, queries, depth), normal(2, keys, depth) + 1, normal(2, keys, features)]


@pytest.mark.parametrize(("queries", "keys"), [(1, 270), (5, 1), (34, 300), (64, 64)])
def test_sizes_around_the_blocks(queries, keys, target):
    check_model(attend, *operands(queries, keys), target=target)


@pytest.mark.parametrize("mask_rows", [1, 34])
@pytest.mark.parametrize("zero_masked_rows", [False, True])
def test_masks_that_hide_a_whole_block_or_a_whole_row(mask_rows, zero_masked_rows):
    mask = normal(2, mask_rows, 300)
    mask[0, :, :280] = mask[1, -1] = -np.inf
    check_model(lambda *xs: attend(*xs, zero_masked_rows), *operands(34, 300), mask)


def test_a_nan_spoils_only_its_own_query():
    query, key, value = operands(33, 9)
    query[0, 2, 3] = query[1, 32, 0] = np.nan
    check_model(attend, query, key, value)


@pytest.mark.parametrize(("mask_rows", "fill"), [(1, -np.inf), (34, -np.inf), (34, -1e30)])
def test_a_mask_that_replaces_scores_hides_a_nan_or_an_infinity(mask_rows, fill):
    def model(query, key, value, keep):
        scores = tb.where(keep, query @ tb.transpose(key, (0, 2, 1)), fill)
        return tb.softmax(scores / 2, -1) @ value

    (query, key, value), keep = operands(34, 9), normal(mask_rows, 9) > -1
    key[0, 3], key[1, 5], keep[:, [3, 5]] = np.nan, np.inf, False
    [*_, last] = dispatches(model, query, key, value, keep)
    assert last.find(tsm.AttentionOp)
    check_model(model, query / 4, key, value, keep)


def test_dynamic_lengths():
    others = [
        [*operands(q, k), normal(q, k)]
        for q, k in [(1, 1), (1, 70), (40, 270), (0, 3), (2, 0), (9, 0)]
    ]
    check_model(attend, *operands(5, 7), normal(5, 7), dims={5: "q", 7: "k"}, also=others)


def test_splitting_and_joining_heads_moves_nothing():
    def model(x):
        heads = tb.split_heads(x, 4)
        return tb.merge_heads(attend(heads, heads, heads))

    [dispatch] = dispatches(model, normal(2, 9, 32))
    assert dispatch.find(tsm.AttentionOp)
    check_model(model, normal(2, 9, 32))
