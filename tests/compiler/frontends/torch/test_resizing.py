"""Sizes and sample positions, which must round as eager mode's do."""

import torch
import torch.nn.functional as F
from support.torch_models import Formula, assert_matches, check, noise

import tensmith
from tensmith.compiler import pipeline
from tensmith.compiler.frontends import import_source
from tensmith.compiler.ir import types
from tensmith.compiler.ir.passes import run_passes


def test_images_of_any_size():
    def resized(x):
        return [
            F.interpolate(x, scale_factor=(2.05, 1.01)),
            F.interpolate(x, scale_factor=(0.29, 41.0)),
            F.interpolate(x, size=(41, 99), mode="nearest-exact"),
            F.interpolate(x, scale_factor=(0.57, 1.1), mode="bilinear"),
            F.interpolate(x, scale_factor=0.7, mode="bicubic", recompute_scale_factor=True),
            F.interpolate(x, size=(3, 4), mode="area"),
        ]

    shapes = {"args_0": (1, 2, "h", "w")}
    module = import_source(Formula(resized), (noise(1, 2, 10, 7),), shapes=shapes)
    run_passes(module, pipeline.simplification(), [])
    assert types.f64 not in {types.element_of(y.type) for op in module.walk() for y in op.results}
    model = tensmith.load(pipeline.compile_module(module), threads=1)
    for height, width in (100, 5), (200, 90), (14, 10), (10, 7):
        assert_matches(model, Formula(resized), noise(1, 2, height, width), tolerance=1e-4)


def test_ties():
    def sampled(x, grid):
        return [
            F.interpolate(x, scale_factor=41.0),
            F.interpolate(x, size=(41, 99), mode="nearest-exact"),
            F.interpolate(
                x[..., :1].expand(1, 2, 2, 3), scale_factor=1.1, mode="bicubic", antialias=True
            ),
            F.grid_sample(x, grid, "nearest", "reflection", align_corners=False),
        ]

    check(sampled, noise(1, 2, 2, 4), (torch.arange(-24, 24) / 4).reshape(1, 4, 6, 2))
