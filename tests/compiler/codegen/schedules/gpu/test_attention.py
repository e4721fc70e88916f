import numpy as np
import pytest
from support.attention import check_many_keys, check_spelled_out, check_unused_slots, poisoned_masks
from support.compiled import compile_verified
from support.gpu import check_on_gpu, use_least_device, variants
from support.models import build, normal

from tensmith.compiler.frontends import builder as tb
from tensmith.formats.spirv_module import read_requirements


def attend(query, key, value, mask=None, zero_masked_rows=False):
    return tb.attention(query, key, value, mask, 0.3, zero_masked_rows)


def operands(queries, keys, depth=8, features=12, heads=2):
    query, key = normal(heads, queries, depth), normal(heads, keys, depth) + 1
    return [query, key, normal(heads, keys, features)]


def test_dynamic_lengths(variant):
    others = [
        [*operands(q, k), normal(q, k)] for q, k in [(1, 1), (1, 70), (40, 130), (0, 3), (9, 0)]
    ]
    check_on_gpu(attend, *operands(5, 7), normal(5, 7), dims={5: "q", 7: "k"}, also=others)


@pytest.mark.parametrize("zero_masked_rows", [False, True])
def test_masks_that_hide_a_whole_block_or_a_whole_row(zero_masked_rows):
    (query, key, value), mask = operands(18, 80), normal(2, 18, 80)
    mask[0, :, :70] = mask[1, -1] = -np.inf
    query[0, 2, 3] = np.nan
    check_on_gpu(lambda *xs: attend(*xs, zero_masked_rows), query, key, value, mask)


@pytest.mark.parametrize(
    "sizes", [(3, 20, 256, 200), (3, 20, 5, 7), (450, 9, 8, 12, 20)], ids=["wide", "odd", "many"]
)
def test_other_sizes(sizes):
    check_on_gpu(attend, *operands(*sizes), tolerance=1e-4)


@pytest.mark.parametrize("size", [64, 128, 132, 256])
def test_many_queries_of_any_size_fit_a_workgroup(size):
    module = build(attend, *operands(600, 70, size, size, heads=16))
    found = variants(compile_verified(module, "vulkan"))
    usual, least = (read_requirements(*found[name]) for name in ("vulkan", "vulkan:descriptors"))
    assert usual.workgroup_bytes <= 32 << 10
    assert least.workgroup_bytes <= 16 << 10
    assert least.workgroup_size[0] <= 128


@pytest.mark.parametrize("sizes", [(18, 20, 128, 64), (9, 7, 256, 12)])
def test_smaller_teams_on_the_least_device(sizes, monkeypatch):
    use_least_device(monkeypatch)
    check_on_gpu(attend, *operands(*sizes), tolerance=1e-4)


def test_a_single_query():
    mask = normal(2, 1, 70)
    mask[1] = -np.inf
    check_on_gpu(lambda *xs: attend(*xs, True), *operands(1, 70), mask)


def test_a_mask_hides_a_nan_only_where_it_replaces_scores(each_gpu):
    check_spelled_out(poisoned_masks(18, (18, 9)), each_gpu)


@pytest.mark.parametrize("queries", [1, 18])
def test_slots_past_the_length_are_not_read(queries, each_gpu):
    check_unused_slots(queries, each_gpu)


@pytest.mark.parametrize("queries", [1, 2])
def test_many_keys_do_not_drift(queries, each_gpu):
    check_many_keys(queries, 100_000, each_gpu)
