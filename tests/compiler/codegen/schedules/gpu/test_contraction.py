from dataclasses import replace

import numpy as np
import pytest
from support.compiled import compile_verified
from support.gpu import check_on_gpu, load, use_least_device, variants
from support.models import assert_matches, build, normal, run_until, weights

from tensmith.compiler import interpreter
from tensmith.compiler.families import cuda, vulkan
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.targets.gpu import H100
from tensmith.formats.spirv_module import read_requirements

BLOCKS = range(len(H100.for_threads))


def layer(depth, columns):
    return lambda x: tb.relu(x @ weights(depth, columns) + weights(columns))


def use_block(number, monkeypatch):
    only = slice(number, number + 1)
    card = replace(
        H100, for_threads=H100.for_threads[only], for_matrix_units=H100.for_matrix_units[only]
    )
    for name in ("LEAST", "USUAL", "SUBGROUPS", "MATRICES"):
        monkeypatch.setattr(vulkan, name, replace(getattr(vulkan, name), card=card))
    for name in ("TURING", "AMPERE", "HOPPER"):
        monkeypatch.setattr(cuda, name, replace(getattr(cuda, name), card=card))


@pytest.mark.parametrize("block", BLOCKS)
def test_each_tiling_with_remainders_on_every_axis(block, monkeypatch):
    """A device without matrix units runs f32 arithmetic on the grid that was chosen for them."""
    use_block(block, monkeypatch)
    check_on_gpu(layer(296, 136), normal(131, 296), precision="f16", tolerance=2e-3)


@pytest.mark.parametrize("block", BLOCKS)
def test_each_tiling_fits_the_devices_that_its_variant_is_for(block, monkeypatch):
    use_block(block, monkeypatch)
    module = build(layer(1024, 256), normal(256, 1024))
    found = variants(compile_verified(module, "vulkan", precision="f16"))
    best, portable = (read_requirements(found[name][0]) for name in ("vulkan:matrices", "vulkan"))
    assert "cooperativeMatrix" in best.features
    assert best.workgroup_bytes <= 48 << 10
    assert portable.features <= {
        *("bufferDeviceAddress", "shaderInt64", "storageBuffer16BitAccess"),
        "shaderSignedZeroInfNanPreserveFloat32",
    }
    assert portable.workgroup_bytes <= 32 << 10
    assert portable.workgroup_size[0] <= 256
    least = read_requirements(found["vulkan:descriptors"][0])
    assert least.workgroup_bytes <= 16 << 10
    assert least.workgroup_size[0] <= 128


@pytest.mark.parametrize("block", BLOCKS)
def test_each_tiling_on_the_least_device(block, monkeypatch):
    use_block(block, monkeypatch)
    use_least_device(monkeypatch)
    check_on_gpu(layer(296, 136), normal(131, 296))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 301, 70), (40, 130, 24)])
def test_both_schedules_in_both_variants(rows, depth, columns, variant):
    check_on_gpu(layer(depth, columns), normal(rows, depth))


def test_all_sizes_dynamic(monkeypatch):
    use_block(1, monkeypatch)
    others = [[normal(m, k), normal(k, n)] for m, k, n in [(1, 1, 1), (9, 0, 4), (70, 41, 150)]]
    check_on_gpu(tb.matmul, normal(3, 4), normal(4, 5), dims={3: "m", 4: "k", 5: "n"}, also=others)


def test_an_infinity_at_the_end_of_a_sum_is_not_multiplied_by_padding():
    a, b = np.abs(normal(2, 5, 12)), np.abs(normal(2, 12, 8))
    a[0, 1, -1] = b[1, -1, 2] = np.inf
    check_on_gpu(tb.matmul, a, b)


def test_products_of_bytes_never_saturate():
    a, b = np.full((9, 64), 255, np.uint8), np.full((64, 8), -128, np.int8)
    check_on_gpu(lambda x, y: tb.matmul(x, y, np.dtype(np.int32)), a, b)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (4, 2)])
def test_convolutions(channels, groups):
    def model(x):
        return tb.conv(x, weights(24, channels, 3, 3), [tb.Slide(3, 2, 1, 1, 1)] * 2, groups)

    check_on_gpu(model, normal(2, channels * groups, 13, 11))


@pytest.mark.parametrize(("format", "rows"), [("bf16", 9), ("int8", 9), ("int4", 1)])
def test_compressed_weights(format, rows):
    x = normal(rows, 64)
    module = build(layer(64, 40), x)
    compressed = run_until(module, "compress-weights", weights=format)
    with load(module, weights=format) as model:
        assert_matches(model(x), interpreter.run(compressed, "main", [x]))
