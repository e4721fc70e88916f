import numpy as np
import pytest
from support.models import assert_matches, build, normal, run_until

import tensmith
from tensmith.compiler import interpreter, pipeline
from tensmith.compiler.dialects import arith
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.host.serialize import serialize
from tensmith.compiler.ir.passes import run_passes

TABLE = normal(300, 75)
IDS = np.array([[0, 299, 7]])


def tied(ids):
    """An embedding, and a matmul with its transpose."""
    return tb.take(tb.constant(TABLE), ids, 0) @ tb.constant(TABLE.T)


def stored_bytes(module):
    constants = (arith.constant_elements(op.result) for op in module.find(arith.ConstantOp))
    return sum(elements.array.nbytes for elements in constants if elements)


@pytest.mark.parametrize(
    ("weights", "bits", "error"),
    [
        (None, 32, 1e-6),
        ("f16", 16, 4e-4),
        ("bf16", 16, 4e-3),
        ("int8", 8.7, 8e-3),
        ("int4", 6.7, 0.03),
    ],
)
def test_tied_weights_are_stored_once_in_the_bits_asked_for(weights, bits, error):
    module = build(tied, IDS, dims={3: "length"})
    [exact] = interpreter.run(module, "main", [IDS])
    packed = run_until(module, "pack-weights", weights=weights)
    assert stored_bytes(packed) < 1.3 * TABLE.size * bits / 8

    run_passes(module, pipeline.passes(weights=weights))
    result = tensmith.load(serialize(module))(IDS)
    assert_matches(result, interpreter.run(packed, "main", [IDS]))
    assert np.linalg.norm(result - exact) < error * np.linalg.norm(exact)


def test_weights_that_no_gather_reads_get_4_bits():
    x, wide = normal(2, 128), normal(128, 256)
    module = build(lambda x: x @ tb.constant(wide), x)
    assert (
        stored_bytes(run_until(module, "compress-weights", weights="int4")) == wide.size * 4.375 / 8
    )
    result = tensmith.load(pipeline.compile_module(module, weights="int4"))(x)
    assert np.linalg.norm(result - x @ wide) < 0.1 * np.linalg.norm(x @ wide)


def test_tiny_weights_keep_their_precision():
    x, tiny = normal(2, 300), TABLE * np.float32(1e-7)
    module = build(lambda x: x @ tb.constant(tiny), x)
    result = tensmith.load(pipeline.compile_module(module, weights="int8"))(x)
    assert np.linalg.norm(result - x @ tiny) < 8e-3 * np.linalg.norm(x @ tiny)


def test_weights_that_do_not_fit_are_refused():
    def model(x):
        with tb.layer("big"):
            return x @ tb.constant(TABLE * 1e6)

    with pytest.raises(tensmith.CompileError, match=r"big: its weights .* too large"):
        run_until(build(model, normal(2, 300)), "compress-weights", weights="f16")


def test_an_unknown_format_is_refused():
    with pytest.raises(tensmith.CompileError, match="f16, bf16, int8, int4, but is 'int3'"):
        pipeline.passes(weights="int3")


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_a_single_row_scales_each_groups_sum(weights):
    module = build(lambda x: x @ tb.constant(normal(96, 70)), normal(5, 96), dims={5: "rows"})
    packed = run_until(module, "pack-weights", weights=weights)
    model = tensmith.load(pipeline.compile_module(module, weights=weights))
    for x in normal(1, 96), normal(9, 96):
        assert_matches(model(x), interpreter.run(packed, "main", [x]))
