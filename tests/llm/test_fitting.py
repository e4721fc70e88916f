import numpy as np
import pytest

import tensmith
from tensmith.compiler.precision import compression
from tensmith.llm.pretrained import fitting


def test_a_model_fits_its_weights_to_text_of_its_own(tiny, monkeypatch):
    monkeypatch.setattr(fitting, "_WINDOW", 12)
    monkeypatch.setattr(fitting, "_ROUNDS", 1)
    store_fitted, unfitted = compression.store_fitted, []

    def store(module, fitted):
        store_fitted(module, fitted)
        unfitted.append(compression.find_weights(module, compression.Shapes(module)))

    monkeypatch.setattr("tensmith.compiler.pipeline.store_fitted", store)
    small = tensmith.load(tensmith.llm.compile(tiny.folder, weights="int4"))
    assert unfitted == [[]]
    inputs = np.arange(40).reshape(8, 5), [0] * 8, np.arange(8)
    exact = tensmith.load(tiny.file)(*inputs)
    assert 0 < np.linalg.norm(small(*inputs) - exact) < 0.2 * np.linalg.norm(exact)


def test_texts_are_cut_into_equal_windows():
    assert fitting._cut([[1, 2, 3], [], [4, 5]], [9], 3) == [[9, 1, 2], [9, 3, 4], [9, 4, 5]]
    assert fitting._cut([[1, 2]], [], 128) == [[1, 2]]
    with pytest.raises(tensmith.CompileError, match="are empty"):
        fitting._cut([[]], [9], 128)


def test_texts_need_4_bits(tiny):
    with pytest.raises(tensmith.CompileError, match="without weights int4"):
        tensmith.llm.compile(tiny.folder, weights="int8", calibration=["a text"])
