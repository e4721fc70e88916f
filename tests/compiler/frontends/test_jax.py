"""Whole JAX programs, compiled and held to JAX."""

from functools import partial

import numpy as np
import pytest
from support.jax_models import (
    assert_agree,
    causal_attention,
    check_compiled,
    check_interpreted,
    cnn,
    cnn_parameters,
    jax,
    jnp,
    lax,
    loaded,
    normal,
    training_step,
    transformer,
    transformer_parameters,
)

import tensmith
from tensmith.compiler import pipeline
from tensmith.compiler.dialects import arith, scf, tensor, tsm
from tensmith.compiler.frontends import import_source
from tensmith.compiler.ir.passes import run_passes


def tokens(*shape):
    return np.random.default_rng(0).integers(0, 50, shape, np.int32)


def exported(function, *shapes, dtype=np.float32, **options):
    scope = jax.export.SymbolicScope()
    dims = (jax.export.symbolic_shape(shape, scope=scope) for shape in shapes)
    specs = [jax.ShapeDtypeStruct(shape, dtype) for shape in dims]
    return jax.export.export(jax.jit(function), **options)(*specs)


def test_a_transformer_at_any_batch_and_length():
    function = partial(transformer, transformer_parameters(layers=1))
    with loaded(exported(function, "batch, seq", dtype=np.int32)) as model:
        assert [str(spec) for spec in model.inputs] == ["tokens: int32[batch, seq]"]
        for shape in [(1, 1), (3, 17)]:
            assert_agree(model(tokens(*shape)), jax.jit(function)(tokens(*shape)), 1e-4)


def test_a_cnn():
    check_compiled(partial(cnn, cnn_parameters()), normal(2, 12, 12, 3))


def test_a_training_step():
    labels = np.array([3, 7], np.int32)
    check_compiled(training_step(cnn), cnn_parameters(4), normal(2, 8, 8, 3), labels)


def recurrent(weights, xs, reverse=False):
    def step(h, x):
        h = jnp.tanh(h @ weights + x)
        return h, h.sum()

    return lax.scan(step, jnp.zeros(xs.shape[1:]), xs, reverse=reverse)


def test_a_scan_and_its_gradient():
    def function(weights, xs):
        gradient = jax.grad(lambda w: recurrent(w, xs)[1].sum())(weights)
        return recurrent(weights, xs, reverse=True), gradient

    check_compiled(function, normal(8, 8, scale=0.3), normal(5, 2, 8))


def test_a_scan_of_any_length_reads_nothing_back():
    function = partial(recurrent, normal(8, 8, scale=0.3), reverse=True)
    source = exported(function, "steps, 2, 8")
    module = import_source(source)
    assert module.find(scf.ForOp) and not module.find(tensor.ExtractOp)
    with loaded(source) as model:
        assert_agree(model(normal(7, 2, 8)), function(normal(7, 2, 8)))


def test_a_loops_counter_wraps_and_rounds_as_its_type_does():
    def step(i, totals):
        real = lax.convert_element_type(i, np.float32)
        return totals[0] + lax.rem(i * 1103515245 + 12345, 1000), totals[1] + real**16

    check_compiled(lambda n: lax.fori_loop(0, 50, step, (n, 0.0)), np.int32(1))


def test_loops_and_branches_on_data():
    def function(x, n):
        x, count = lax.while_loop(lambda s: s[0].sum() < 99, lambda s: (s[0] * 2, s[1] + 1), (x, 0))
        x = lax.fori_loop(n, count, lambda i, x: x.at[i % 3].add(i), x)
        return lax.switch(n, [jnp.sin, jnp.negative, lambda x: lax.cond(n > 3, abs, jnp.cos, x)], x)

    x = np.float32([1, 2, 3])
    with loaded(function, (x, 0)) as model:
        for n in np.int32([-1, 1, 2, 9]):
            assert_agree(model(x, n), jax.jit(function)(x, n))


@pytest.mark.parametrize(
    "attend",
    [
        causal_attention,
        jax.nn.dot_product_attention,
        partial(jax.nn.dot_product_attention, is_causal=True),
        lambda q, k, v: jax.nn.dot_product_attention(q, k[:, :, :2], v[:, :, :2]),
        lambda q, k, v: jax.nn.softmax(q @ k.swapaxes(-1, -2) * 0.3) @ v,
    ],
)
@pytest.mark.parametrize("dims", [(2, 20), ("batch", "seq")])
def test_attention_is_raised(attend, dims):
    shapes = dict.fromkeys("qkv", (*dims, 4, 8))
    module = import_source(lambda q, k, v: attend(q, k, v), [normal(2, 20, 4, 8)] * 3, shapes)
    run_passes(module, pipeline.simplification())
    assert len(module.find(tsm.AttentionOp)) == 1


def test_pytrees_name_the_inputs_and_outputs():
    def function(params, unused, x):
        return {"sum": params["w"][0] + x, "rest": (x > 0, params["w"][1])}

    arguments = {"w": [normal(3), np.uint8([1, 255])]}, np.uint16(1), 2.0
    for source in [(function, arguments), (jax.export.export(jax.jit(function))(*arguments),)]:
        with loaded(*source) as model:
            names = [spec.name for spec in model.inputs]
            assert names[:2] + names[3:] == ["params.w.0", "params.w.1", "x"]
            assert [spec.name for spec in model.outputs] == ["rest.0", "rest.1", "sum"]
            assert model.outputs[1].dtype == np.uint8
            assert_agree(model(*jax.tree.leaves(arguments)), function(*arguments))


def test_an_exports_shape_assertions_hold():
    source = exported(lambda x, y: x.reshape(-1, 2).sum(1) + y, "2*n", "n")
    with loaded(source) as model:
        assert_agree(model(np.float32([1, 2, 3, 4]), np.float32([10, 20])), np.float32([13, 27]))
        with pytest.raises(tensmith.InputError, match="do not match the polymorphic shapes"):
            model(normal(6), normal(2))
        with pytest.raises(tensmith.InputError, match="do not match the polymorphic shapes"):
            model(normal(0), normal(0))


def test_shapes_pins_an_export_for_several_platforms():
    source = exported(lambda x: jnp.cumsum(x) / x.shape[0], "n", platforms=["tpu", "cpu"])
    with loaded(jax.export.deserialize(source.serialize()), shapes={"x": (4,)}) as model:
        assert model.outputs[0].shape == (4,)
        assert_agree(model(normal(4)), source.call(normal(4)))


def test_a_random_key_is_passed_as_its_data():
    key = jax.random.key(7)
    with loaded(lambda key: jax.random.normal(key, (33,)), (key,)) as model:
        assert_agree(model(jax.random.key_data(key)), jax.random.normal(key, (33,)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "uint8", "bool"])
def test_large_weights_arrive_whole(dtype):
    weights = np.asarray(jnp.asarray(np.maximum(normal(40, 50), 0) * 9).astype(dtype))
    function = jax.jit(lambda: jnp.asarray(weights))
    for module in (import_source(function, ()), import_source(jax.export.export(function)())):
        [constant] = module.find(arith.ConstantOp)
        assert constant.value.array.tobytes() == weights.tobytes()


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_weights_that_are_closed_over_are_not_copied(wrap):
    weights = jnp.asarray(normal(40, 50))
    module = import_source(wrap(lambda x: x @ weights), (normal(40),))
    arrays = (getattr(op.value, "array", 0) for op in module.find(arith.ConstantOp))
    assert any(np.shares_memory(array, np.asarray(weights)) for array in arrays)


def test_text_as_jax_prints_it(tmp_path):
    def function(x):
        return jax.scipy.special.erf(x), lax.top_k(x, 2), jnp.argmax(x), jnp.square(x).astype(int)

    path = tmp_path / "model.mlir"
    path.write_text(jax.jit(function).lower(normal(5)).as_text(debug_info=True))
    with loaded(path) as model:
        assert_agree(model(normal(5)), function(normal(5)))


def test_fourier_transforms_and_complex_numbers():
    def function(x):
        fft, z = jnp.fft, jnp.fft.rfft2(x) / 8 + 0.3j
        pointwise = jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.sqrt, jnp.cos, jnp.tanh, jnp.square
        results = [
            *(fft.irfft2(z, (4, 5)), fft.ifft(z, 7, 0), fft.fftn(x), fft.hfft(z), jnp.angle(z)),
            *(each(z) for each in (*pointwise, jnp.sin, jnp.tan, jnp.sign, jnp.conj, abs)),
            *(
                z**1.5,
                z**3,
                z / z[::-1],
                z @ z.T,
                z.sum(0),
                z.cumsum(1),
                z == z[0],
                z * np.arange(3),
            ),
            *(jnp.where(x[:, :3] > 0, z, 1j), z.at[np.array([0, 0])].add(z[2:]), jnp.pad(z, 1)),
            lax.scan(lambda state, row: (state * 0.5j + row, state), z[0], z)[1],
            jax.grad(lambda y: abs(fft.rfft(y)).sum())(x),
            *(fft.fft(x, norm="ortho"), fft.ifft2(z, norm="forward"), z.prod(0), z[:0].prod()),
        ]
        return [jnp.stack([y.real, y.imag]) if jnp.iscomplexobj(y) else y for y in results]

    check_interpreted(function, normal(4, 5))


def test_a_complex_sigmoid_whose_denominator_overflows_is_zero():
    def function(x, y):
        z = lax.logistic(lax.complex(x, y))
        return z.real, z.imag

    check_interpreted(function, np.float32([-100, -100]), np.float32([0, 1]))


def test_a_complex_result_is_two_outputs():
    with loaded(jnp.fft.rfft, (x := normal(8),)) as model:
        assert [spec.name for spec in model.outputs] == ["output.real", "output.imag"]
        assert_agree(model(x), [jnp.fft.rfft(x).real, jnp.fft.rfft(x).imag])


def test_orthogonal_factors_and_what_is_built_on_them():
    def function(a):
        linalg = jnp.linalg
        (u, s, vh), (values, vectors) = linalg.svd(a), linalg.eigh(a.T @ a, "U")
        return [
            *(*linalg.qr(a), *linalg.qr(a.T, "complete"), s, abs(u[:, :3]), abs(vh), values),
            *(abs(vectors), linalg.pinv(a.T), linalg.lstsq(a, a[:, 0] + 1)[0], linalg.norm(a, 2)),
        ]

    check_interpreted(function, normal(4, 3), tolerance=1e-4)


def test_one_error_names_all_that_is_unsupported():
    def function(x):
        bits = lax.rng_bit_generator(jnp.zeros(4, np.uint32), (4,))[1]
        return jnp.max(x), bits, x.real.astype(jnp.int4).astype(int)

    with pytest.raises(tensmith.CompileError) as refusal:
        tensmith.compile(function, (normal(4).astype(np.complex64),))
    for cause in [
        "complex input",
        "reduce on complex numbers",
        "rng_bit_generator",
        "type i4",
    ]:
        assert cause in str(refusal.value)


def test_primitives_without_plain_stablehlo_are_in_that_error():
    def function(x):
        jax.debug.print("{}", x)
        x = jax.pure_callback(np.sin, x, x)
        return jnp.linalg.eigvals(x).real, jnp.linalg.svd(x * 1j)[1]

    with pytest.raises(tensmith.CompileError) as refusal:
        tensmith.compile(function, (normal(3, 3),))
    for cause in ["@debug_print", "@pure_callback", "@eig", "@svd on complex numbers"]:
        assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("example_inputs", "shapes", "message"),
    [
        (None, None, "needs example_inputs: a tuple"),
        (normal(3), None, "needs example_inputs: a tuple"),
        (("text",), None, "JAX cannot trace the function: TypeError"),
        ((normal(3),), None, "JAX cannot trace the function: TracerBoolConversionError"),
        ((normal(3),), {"y": (3,)}, "the model's inputs are: 'x'"),
    ],
)
def test_misuse_is_explained(example_inputs, shapes, message):
    with pytest.raises(tensmith.CompileError, match=message):
        tensmith.compile(lambda x: x if x[0] else -x, example_inputs, shapes=shapes)


def test_a_model_that_cannot_be_hashed():
    class Layer:
        __hash__ = None
        weight = jnp.arange(3.0)

        def __call__(self, x):
            return x * self.weight

    with loaded(Layer(), (normal(3),)) as model:
        assert_agree(model(normal(3)), Layer()(normal(3)))
