import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.devices import DEVICES, require_device
from support.models import build, normal

import tensmith
from tensmith.compiler import pipeline
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.precision.compression import fingerprint
from tensmith.tools.calibration.fitting import fit_weights, share_out_bits
from tensmith.tools.calibration.samples import numbered

INPUTS = np.split(normal(900, 8) @ normal(8, 64) + 0.2 * normal(900, 64), 3)


def source(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> main {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def error(program, expected, x, device="cpu"):
    y = tensmith.load(program, device)(x)
    return np.linalg.norm(y - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
def test_samples_lower_the_error_on_every_device(device):
    require_device(device)
    small, large = 9 * normal(64, 32), normal(64, 512)
    model = source(
        """(float[n, 64] x) => (float[n, 544] y)
        { a = MatMul(x, small) b = MatMul(x, large) y = Concat<axis = 1>(a, b) }""",
        small=small,
        large=large,
    )
    x, options = INPUTS[2], {"weights": "int4", "targets": device}
    fitted = tensmith.compile(model, calibration=INPUTS[:2], **options)
    expected = x @ np.hstack([small, large])
    assert error(fitted, expected, x, device) < 0.02  # Without samples, it is 0.09.


def test_a_convolution_with_state_gives_the_same_bytes_each_time(tmp_path):
    filters = normal(8, 64, 3)
    model = source(
        """(float[1, 64, 300] x, float[1, 8, 298] before)
        => (float[1, 8, 298] y, float[1, 8, 298] z)
        { y = Conv(x, w) z = Add(y, before) }""",
        w=filters,
    )
    *samples, x = (each.T[None] for each in INPUTS)
    options = {"weights": "int4", "calibration": samples, "state": {"before": "z"}}
    first, second = (tensmith.compile(model, **options) for _ in range(2))
    first.save(tmp_path / "first.tsm")
    second.save(tmp_path / "second.tsm")
    assert (tmp_path / "first.tsm").read_bytes() == (tmp_path / "second.tsm").read_bytes()
    expected = sum(filters[:, :, n] @ x[0, :, n : n + 298] for n in range(3))
    assert error(first, expected, x) < 0.04  # Without samples, it is 0.09.


def test_the_matrix_that_does_most_harm_gets_the_bits():
    matrices = np.split(normal(64, 4 * 32), 4, axis=1)

    def model(x):
        return sum(
            (x @ tb.constant(w)) * gain for w, gain in zip(matrices, [1, 1, 5, 1], strict=True)
        )

    module = build(model, INPUTS[0])
    pipeline.simplify(module)
    fitted = fit_weights(module, numbered(INPUTS))
    assert [each.bits for each in fitted.values()] == [4, 4, 5, 4]
    assert fingerprint(np.ascontiguousarray(matrices[0])) in fitted


def test_bits_go_by_the_harm_for_each_weight():
    assert share_out_bits([1, 1, 1000, 0], [100, 20, 10, 5]) == [4, 5, 8, 4]


@pytest.mark.parametrize(
    ("sample", "reason"),
    [(normal(2, 3), "is 3, not 64"), ({"z": INPUTS[0]}, r"got \['z'\]"), ((1, 2), "got 2 inputs")],
)
def test_a_sample_that_does_not_fit_is_refused(sample, reason):
    model = source("(float[n, 64] x) => (float[n, 9] y) { y = MatMul(x, w) }", w=normal(64, 9))
    with pytest.raises(tensmith.CompileError, match=f"sample 0 does not fit the model.*{reason}"):
        tensmith.compile(model, weights="int4", calibration=[sample])
