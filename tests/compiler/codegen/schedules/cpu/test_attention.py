import numpy as np
import pytest
from support.attention import (
    check_many_keys,
    check_spelled_out,
    check_unused_slots,
    poisoned_masks,
    with_two_masks,
)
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


@pytest.mark.parametrize(("heads", "queries"), [(6, 1), (14, 3)])
def test_heads_that_share_their_keys(heads, queries):
    def grouped(query, key, value, mask):
        return attend(query, tb.repeat_heads(key, query), tb.repeat_heads(value, query), mask)

    _, key, value = operands(queries, 270, features=72)
    check_model(grouped, normal(heads, queries, 20), key, value, normal(heads, queries, 270))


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


@pytest.mark.parametrize("keep_shape", [(1, 9), (34, 9), (34, 1)])
def test_a_mask_hides_a_nan_only_where_it_replaces_scores(keep_shape):
    arrays = poisoned_masks(34, keep_shape)
    [*_, last] = dispatches(with_two_masks, *arrays)
    assert last.find(tsm.AttentionOp)
    check_spelled_out(arrays, "cpu")


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=["scheduled", "decomposed"])
@pytest.mark.parametrize("queries", [1, 34])
def test_slots_past_the_length_are_not_read(queries, dtype):
    check_unused_slots(queries, "cpu", dtype)


def test_a_million_keys_do_not_drift():
    check_many_keys(33, 1_000_000, "cpu")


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
