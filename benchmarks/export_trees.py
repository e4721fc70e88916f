"""LightGBM's leaf-wise trees, as it grows them by default and as onnxmltools writes them."""

from pathlib import Path

import numpy as np
import onnx
from lightgbm import LGBMRegressor
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType

from benchmarks.engines import OnnxRuntime
from benchmarks.workloads import MODEL

_ROWS, _FEATURES = 20_000, 30
_BATCHES = (1, 1000, 10_000)


def write(trees: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((_ROWS, _FEATURES), np.float32)
    y = x[:, 0] * x[:, 1] + np.exp(x[:, 2]) + x @ rng.normal(0, 0.3, _FEATURES)
    model = LGBMRegressor(n_estimators=trees, n_jobs=1, verbose=-1).fit(x, rng.normal(y, 0.3))
    types = [("x", FloatTensorType([None, _FEATURES]))]
    onnx.save(convert_lightgbm(model, initial_types=types), folder / MODEL)
    reference = OnnxRuntime().load(folder / MODEL, threads=1)
    for batch in _BATCHES:
        feed = {"x": rng.standard_normal((batch, _FEATURES), np.float32)}
        (case := folder / str(batch)).mkdir()
        np.savez(case / "inputs.npz", **feed)
        np.savez(case / "expected.npz", output=reference(feed))
