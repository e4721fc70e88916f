"""Past the first block of keys, matrix kernels guess that the highest score has been seen."""

import numpy as np
import pytest
from support.devices import has_cuda
from support.gpu import check_on_gpu, use_matrix_units
from support.models import normal

from tensmith.compiler.frontends import builder as tb


def with_surprises(heads, queries, keys):
    """Each of the first heads has one. A key's last element is added to its scores."""
    query, key, value = (np.rint(normal(heads, n, 16) * 8) / 8 for n in (queries, keys, keys))
    query[..., -1], key[..., -1] = 4, 0
    key[0, :, -1] = np.arange(keys) // 16  # ever higher
    key[1, -5, -1], key[2, -5, -1], key[3, 0, -1] = 6, 100, 100
    key[1, keys // 2, -1], key[2, keys // 2, -1] = 4, 20  # within a guess, and beyond f16
    key[4, :, -1], key[4, :, :-1] = 32768, 0
    key[5, : keys // 2, -1] = -np.inf
    key[6, keys // 2, -1], key[7, keys // 2, -1], value[8, -9, 3] = np.nan, np.inf, np.inf
    key[9, :, -1] = -np.inf
    return query, key, value + 1 / 16


@pytest.mark.parametrize("zeroes_nans", [False, True])
def test_a_wrong_guess_changes_no_result(zeroes_nans, each_gpu, monkeypatch):
    def model(query, key, value):
        weights = tb.softmax(-query @ tb.transpose(-key, (0, 2, 1)) * 0.25, -1)
        return (tb.where(tb.isnan(weights), 0, weights) if zeroes_nans else weights) @ -value

    use_matrix_units(monkeypatch)
    # With fewer than four blocks of keys, a kernel does not guess.
    sizes = (10, 20, 180) if each_gpu == "vulkan" and not has_cuda() else (48, 200, 700)
    check_on_gpu(model, *with_surprises(*sizes), precision="f16", tolerance=2e-3)
