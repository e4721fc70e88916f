import numpy as np
import pytest
from support.compiled import compile_verified
from support.gpu import (
    check_on_gpu,
    load,
    require_validator_of_matrices,
    use_matrix_units,
    validate,
    variants,
)
from support.models import build, normal, weights

from tensmith.compiler.frontends import builder as tb
from tensmith.formats.spirv_module import read_requirements

F16 = {"precision": "f16", "tolerance": 2e-3}


@pytest.fixture
def matrix_units(monkeypatch):
    use_matrix_units(monkeypatch)


def attend(query, key, value, mask=None):
    return tb.attention(query, key, value, mask, 0.2, True)


def operands(queries, keys, depth, features, heads=2):
    query, key = normal(heads, queries, depth), normal(heads, keys, depth) + 0.5
    return [query, key, normal(heads, keys, features)]


def test_a_product_rounds_its_operands_and_not_its_sums(matrix_units):
    a, b = normal(37, 200), normal(200, 45)
    with load(build(tb.matmul, a, b), precision="f16") as model:
        rounded = [x.astype(np.float16).astype(np.float64) for x in (a, b)]
        np.testing.assert_allclose(model(a, b), np.matmul(*rounded), rtol=0, atol=1e-4)


def test_attention_rounds_its_operands(matrix_units):
    query, key, value = operands(5, 1, 16, 16)
    with load(build(attend, query, key, value), precision="f16") as model:
        np.testing.assert_array_equal(model(query, key, value)[:, :1], value.astype(np.float16))


def test_attention_of_dynamic_lengths_under_a_mask(matrix_units):
    def inputs(queries, keys):
        mask = normal(queries, keys)
        mask[::2, :140] = -np.inf
        return [*operands(queries, keys, 32, 16), mask]

    others = [inputs(*lengths) for lengths in [(1, 1), (40, 300), (0, 3), (9, 0)]]
    check_on_gpu(attend, *inputs(5, 7), dims={5: "q", 7: "k"}, also=others, **F16)


@pytest.mark.parametrize("sizes", [(17, 70, 16, 80), (450, 9, 16, 32, 20)], ids=["wide", "many"])
def test_attention_of_other_sizes(sizes, matrix_units):
    check_on_gpu(attend, *operands(*sizes), **F16)


@pytest.mark.parametrize("size", [64, 128])
def test_the_real_variant_is_valid_and_fits_its_devices(size):
    require_validator_of_matrices()
    module = build(lambda *xs: attend(*xs) @ weights(size, 72), *operands(600, 200, size, size, 16))
    program = compile_verified(module, "vulkan", precision="f16")
    validate(program)
    for needs in map(read_requirements, variants(program)["vulkan:matrices"]):
        assert "cooperativeMatrix" in needs.features
        assert needs.workgroup_bytes <= 48 << 10
