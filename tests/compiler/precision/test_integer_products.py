import numpy as np
import pytest
from support.models import assert_matches, build, check_model, normal

from tensmith.compiler import interpreter, mlir
from tensmith.compiler.dialects import linalg
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder.dtypes import float32, int32
from tensmith.compiler.ir.passes import run_passes
from tensmith.compiler.ir.verifier import verify
from tensmith.compiler.precision.integer_products import MultiplyCodes

WINDOW = [tb.Slide(3, low=1, high=1), tb.Slide(3, stride=2, low=2)]


def codes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def weights(dtype, *shape, axis=0):
    """With a scale and an offset for each index along `axis`."""
    each = [size if n == axis else 1 for n, size in enumerate(shape)]
    parts = codes(dtype, *shape), normal(*each) / 100, codes(dtype, *each)
    return tb.dequantize(*map(tb.constant, parts), float32)


def products(x, scale, offset):
    """The scale and the offset of `x` are known only at run time."""
    real, other = (
        tb.dequantize(x, scale, offset, float32),
        np.dtype("u1" if x.dtype == "i1" else "i1"),
    )
    whole = tb.dequantize(x, None, offset, int32)
    return [
        real @ weights(other, 7, 5, axis=1),
        tb.linear(tb.flatten(real, 1), weights(x.dtype, 3, 6 * 5 * 7)),
        tb.conv(real, weights(other, 5, 6, 3, 3), WINDOW),
        tb.conv(real, weights(x.dtype, 4, 3, 3, 3), WINDOW, 2),
        tb.conv(real, weights(other, 6, 1, 3, 3), WINDOW, 6),
        tb.conv(real[:, :1], weights(other, 5, 1, 3, 3), WINDOW),
        tb.conv(real[:, 1:2], weights(other, 5, 1, 2, 2), [tb.Slide(2), tb.Slide(2, dilation=2)]),
        tb.conv(real[:, :3], weights(other, 2, 3, 1, 1), [tb.Slide(1), tb.Slide(1, stride=2)]),
        whole @ tb.matrix_transpose(whole),
    ]


def multiplied(module, **flags):
    """The module after the pass, and the types in which it sums."""
    module = module.clone()
    run_passes(module, [MultiplyCodes(**flags)], [lambda ir, _: verify(ir)])
    sums = [op for op in module.find(linalg.GenericOp) if op.reduction_dims]
    return module, {str(op.result.type.element) for op in sums}


@pytest.mark.parametrize("signed_left", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_products_are_taken_on_codes_of_any_sign(dtype, signed_left):
    inputs = codes(dtype, 2, 6, 5, 7), np.array(0.03, np.float32), np.array(101, dtype)
    module = build(products, *inputs, dims={2: "batch"})
    changed, sums = multiplied(module, signed_left=signed_left)
    assert sums == {"i32"}
    assert_matches(*(interpreter.run(m, "main", inputs) for m in (changed, module)))


def test_compiled_products_pad_with_an_offset_that_comes_at_run_time():
    inputs = codes(np.int8, 2, 6, 5, 7), np.array(0.03, np.float32), np.array(-9, np.int8)
    check_model(products, *inputs, dims={2: "batch"})


def test_scales_that_change_along_a_sum_keep_it_in_floats():
    def model(x):
        return tb.dequantize(x, tb.constant(0.5, float32), None, float32) @ weights(np.int8, 7, 5)

    assert multiplied(build(model, codes(np.int8, 3, 7)))[1] == {"f32"}


@pytest.mark.parametrize(("bits", "dtype"), [(2, "u1"), (4, "u1"), (4, "i1"), (8, "i1")])
def test_packed_codes_mean_what_their_format_says_after_a_trip_through_text(bits, dtype):
    count, group = 11, 4
    packed, scales, offsets = codes(dtype, 3, -(-count * bits // 8)), normal(3, 3), normal(3, 3) + 1
    module = build(
        lambda *parts: tb.dequantize(*parts, float32, group=group, packed=(bits, count)),
        packed,
        scales,
        offsets,
    )
    digits = np.unpackbits(packed.view(np.uint8), axis=1, bitorder="little")[:, : count * bits]
    places = 2 ** np.arange(bits) * np.where(np.arange(bits) + (dtype == "i1") == bits, -1, 1)
    scale, offset = (np.repeat(x, group, 1)[:, :count] for x in (scales, offsets))
    expected = ((digits.reshape(3, count, bits) @ places - offset) * scale).astype(np.float32)
    parsed = mlir.parse(mlir.to_text(module))
    assert_matches(interpreter.run(parsed, "main", [packed, scales, offsets]), [expected])
