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
from support.models import assert_matches, build, normal, weights

from tensmith.compiler import interpreter
from tensmith.compiler.frontends import builder as tb
from tensmith.formats.spirv_module import read_requirements


@pytest.fixture
def matrix_units(each_gpu, monkeypatch):
    use_matrix_units(monkeypatch)


def attend(query, key, value, mask=None):
    return tb.attention(query, key, value, mask, 0.2, True)


def operands(queries, keys, depth, features, heads=2):
    """They fit f16, so that only the weights are rounded."""
    query, key = normal(heads, queries, depth), normal(heads, keys, depth) + 0.5
    arrays = query, key, normal(heads, keys, features)
    return [x.astype(np.float16).astype(np.float32) for x in arrays]


def test_a_product_rounds_its_operands_and_not_its_sums(matrix_units):
    a, b = normal(21, 1000), normal(1000, 24)  # in two rounds of two stages
    with load(build(tb.matmul, a, b), precision="f16") as model:
        rounded = [x.astype(np.float16).astype(np.float64) for x in (a, b)]
        np.testing.assert_allclose(model(a, b), np.matmul(*rounded), rtol=0, atol=3e-4)


def test_attention_of_dynamic_lengths_under_a_mask(matrix_units):
    def inputs(queries, keys):
        mask = normal(queries, keys)
        mask[1::2, :70] = -np.inf
        return [*operands(queries, keys, 16, 16, heads=24), mask]

    module = build(attend, *inputs(5, 7), dims={5: "q", 7: "k"})
    with load(module, precision="f16") as model:
        for arrays in (inputs(*lengths) for lengths in [(5, 7), (40, 90), (0, 3), (9, 0)]):
            assert_matches(model(*arrays), interpreter.run(module, "main", arrays), 2e-3)
        lone = inputs(1, 1)
        np.testing.assert_array_equal(model(*lone), lone[2].astype(np.float16))


def test_attention_of_few_queries_merges_slices_and_parts_of_the_keys(matrix_units):
    query, key, value = operands(2, 300, 16, 16)
    mask = normal(2, 300)
    mask[0, :200] = mask[1] = -np.inf
    check_on_gpu(attend, query, key, value, mask, precision="f16", tolerance=2e-3)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_the_parts_take_each_key_once_at_any_length(precision, matrix_units):
    """The keys run out inside a part, at its end, and just after."""
    longer = (operands(1, keys, 16, 16) for keys in (1, 32, 33, 1024, 1025, 4200))
    options = {"dims": {50: "keys"}, "also": longer, "precision": precision, "tolerance": 2e-3}
    check_on_gpu(attend, *operands(1, 50, 16, 16), **options)


@pytest.mark.parametrize("size", [64, 128])
def test_the_real_variant_is_valid_and_fits_its_devices(size):
    require_validator_of_matrices()
    module = build(lambda *xs: attend(*xs) @ weights(size, 72), *operands(600, 200, size, size, 16))
    program = compile_verified(module, "vulkan", precision="f16")
    validate(program)
    for needs in map(read_requirements, variants(program)["vulkan:matrices"]):
        assert "cooperativeMatrix" in needs.features
        assert needs.workgroup_bytes <= 48 << 10
