import numpy as np
import pytest
from support.onnx_models import by_onnxruntime, normal, parse

import tensmith

LOUD = np.where(np.arange(64) % 16, 1, 30).astype(np.float32)
MODELS = {
    "(float[n, 64] x) => (float[n, 48] y) { y = MatMul(x, w) }": ((64, 48), (80, 64)),
    "(float[n, 64, 6, 6] x) => (float[n, 32, 6, 6] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }": (
        (32, 64, 3, 3),
        (2, 64, 6, 6),
    ),
}


@pytest.mark.parametrize("text", MODELS)
def test_samples_lower_the_error_and_other_inputs_stay_right(text):
    weights, shape = MODELS[text]
    source = parse(text, w=normal(*weights, seed=1))

    def drawn(seed, sizes=LOUD):
        return normal(*shape, seed=seed) * sizes.reshape(-1, *[1] * (len(shape) - 2))

    def error(model, x):
        [expected] = np.float64(by_onnxruntime(source, x))
        return np.linalg.norm(model(x) - expected) / np.linalg.norm(expected)

    samples = [(drawn(seed),) for seed in range(4)]
    plain, fitted = (
        tensmith.load(tensmith.compile(source, precision="int8", calibration=calibration))
        for calibration in (None, samples)
    )
    assert error(fitted, drawn(9)) < 0.6 * error(plain, drawn(9))
    for unlike in LOUD * 1e20, LOUD * 1e-20, LOUD[::-1], np.ones_like(LOUD):
        assert error(fitted, drawn(9, unlike)) < 0.06
