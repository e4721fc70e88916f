import numpy as np
import pytest
from support.onnx_models import (
    Fixed,
    assert_like_onnxruntime,
    compiled,
    interpreted,
    normal,
    one_node,
)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_between_and_beyond_pixels(mode, padding):
    grid = np.random.default_rng(0).integers(-90, 90, (1, 4, 50, 2)).astype(np.float32) / 30
    operands = normal(1, 2, 5, 6), grid
    assert_like_onnxruntime(*one_node("GridSample", *operands, mode=mode, padding_mode=padding))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_far_points_take_the_border_and_a_nan_shows(mode):
    x = normal(1, 1, 2, 3)
    grid = np.float32([[[[1e10, -1e10], [-np.inf, np.inf], [np.nan, 0]]]])
    [y] = interpreted(*one_node("GridSample", x, grid, mode=mode, padding_mode="border"))
    np.testing.assert_allclose(y.ravel(), [x[0, 0, 0, 2], x[0, 0, 1, 0], np.nan], rtol=1e-6)


def test_affine_grid_of_one_row():
    operands = normal(2, 2, 3), Fixed([2, 1, 1, 4])
    assert_like_onnxruntime(*one_node("AffineGrid", *operands, align_corners=1))


def test_max_roi_pool():
    corners = np.random.default_rng(0).integers(-6, 24, (40, 4))
    rois = np.column_stack([np.arange(40) % 2, corners]).astype(np.float32)
    method = {"pooled_shape": [3, 2], "spatial_scale": 0.5}
    model = one_node("MaxRoiPool", normal(2, 3, 7, 9), rois, **method)
    assert_like_onnxruntime(*model, run=compiled, tolerance=0)
