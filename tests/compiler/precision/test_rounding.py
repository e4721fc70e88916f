import numpy as np
import pytest
from support.models import normal

from tensmith.compiler.dialects.quantized import BlockFormat
from tensmith.compiler.precision import codes, feedback, rounding


def error(x, weights, rounded):
    return np.linalg.norm(x @ (rounded.values() - weights)) / np.linalg.norm(x @ weights)


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("streams", [1, 4])
def test_codes_lie_in_streams_of_bits(bits, streams):
    whole = np.random.default_rng(0).integers(0, 1 << bits, (2, 44), np.uint8)
    format = BlockFormat(bits, axis=1, streams=streams)
    data = codes.packed(whole, format)
    for n in range(streams):
        stream = int.from_bytes(data[1, n::streams].tobytes(), "little")
        assert stream == sum(int(code) << bits * k for k, code in enumerate(whole[1, n::streams]))
    np.testing.assert_array_equal(codes.unpacked(data, format, 44), whole)


def test_the_search_beats_a_grid_that_spans_each_group():
    weights = normal(64, 500)
    step = np.ptp(weights, axis=0) / 15
    plain = np.rint(weights / step) * step
    found = rounding.with_offsets(weights, 4).values()
    assert np.linalg.norm(found - weights) < 0.97 * np.linalg.norm(plain - weights)


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_zeros_stay_and_any_size_keeps_its_digits(size):
    weights = normal(75, 9) * (normal(9, 75).T > 0)
    weights[:, 0], weights[:, 1] = 0, abs(weights[:, 1]) + 1
    values = rounding.with_offsets(weights * np.float32(size), 6).values() / np.float32(size)
    assert not values[weights == 0].any()
    assert np.linalg.norm(values - weights) < 0.03 * np.linalg.norm(weights)


@pytest.mark.parametrize(("band", "gain"), [(2048, 0.45), (80, 0.65)])
def test_feedback_lowers_the_error_on_unseen_inputs(band, gain, monkeypatch):
    monkeypatch.setattr(feedback, "_WIDEST_BAND", band)
    weights, moments = normal(150, 40), feedback.Moments(150)
    seen, unseen = np.split(normal(1000, 12) @ normal(12, 150) + 0.3 * normal(1000, 150), 2)
    seen[0, 3], seen[:, 7] = np.nan, 0
    moments.add(seen)
    unseen[:, 7] = 0
    fitted = rounding.with_offsets(weights, 4, moments.feedback())
    plain = rounding.with_offsets(weights, 4)
    assert error(unseen, weights, fitted) < gain * error(unseen, weights, plain)


@pytest.mark.parametrize("value", [0, 1e30, np.nan])
def test_inputs_that_say_nothing(value):
    moments = feedback.Moments(4)
    moments.add(np.full((3, 4), value, np.float32))
    assert moments.feedback() is None
