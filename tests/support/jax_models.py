"""Small JAX models, and the comparison of a compiled function with JAX itself."""

import numpy as np
from support.compiled import compile_verified
from support.tools import require_module

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.frontends import import_source
from tensmith.compiler.ir.verifier import verify

jax = require_module("jax")
jnp, lax = jax.numpy, jax.lax


def normal(*shape, scale=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) * scale).astype(np.float32)


def assert_agree(results, expected, tolerance=1e-5):
    results = results if isinstance(results, tuple | list) else [results]
    for result, wanted in zip(results, map(np.asarray, jax.tree.leaves(expected)), strict=True):
        result = np.asarray(result)
        assert result.shape == wanted.shape
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(result.view(wanted.dtype), wanted)
        else:
            assert result.dtype == wanted.dtype
            np.testing.assert_allclose(
                result.astype(float), wanted.astype(float), tolerance, tolerance
            )


def loaded(source, example_inputs=None, shapes=None):
    return tensmith.load(compile_verified(import_source(source, example_inputs, shapes)))


def check_compiled(function, *arguments, tolerance=1e-5):
    with loaded(function, arguments) as model:
        assert_agree(model(*jax.tree.leaves(arguments)), jax.jit(function)(*arguments), tolerance)


def check_interpreted(function, *arguments, tolerance=1e-5):
    module = import_source(function, arguments)
    verify(module)
    arrays = [np.asarray(x) for x in jax.tree.leaves(arguments)]
    signless = [x.view(f"i{x.itemsize}") if x.dtype.kind == "u" else x for x in arrays]
    results = interpreter.run(module, "main", signless)
    assert_agree(results, jax.jit(function)(*arguments), tolerance)


def transformer_parameters(layers=2, width=32, vocabulary=50):
    def block(seed):
        shapes = {"qkv": (width, 3 * width), "out": (width, width)}
        shapes |= {"up": (width, 4 * width), "down": (4 * width, width)}
        weights = {k: normal(*shape, scale=width**-0.5, seed=seed) for k, shape in shapes.items()}
        return weights | {"bias": normal(4 * width, seed=seed), "gain": normal(width, seed=seed)}

    return {"embedding": normal(vocabulary, width), "blocks": [block(n) for n in range(layers)]}


def causal_attention(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1])
    scores = jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -1e30)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


def transformer(params, tokens, attend=causal_attention, heads=4):
    x = jnp.take(params["embedding"], tokens, axis=0)
    for block in params["blocks"]:
        qkv = jnp.split(jax.nn.standardize(x) * block["gain"] @ block["qkv"], 3, axis=-1)
        attended = attend(*(y.reshape(*y.shape[:2], heads, -1) for y in qkv))
        x += attended.reshape(x.shape) @ block["out"]
        x += jax.nn.gelu(jax.nn.standardize(x) @ block["up"] + block["bias"]) @ block["down"]
    return x @ params["embedding"].T


def cnn_parameters(channels=8):
    return {
        "first": normal(3, 3, 3, channels, scale=0.3),
        "bias": normal(channels),
        "depthwise": normal(3, 3, 1, channels, scale=0.3),
        "last": normal(3, 3, channels, 2 * channels, scale=channels**-0.5 / 3),
        "head": normal(2 * channels, 10, scale=0.3),
    }


def cnn(params, images):
    def conv(x, name, stride=1, groups=1):
        layouts = ("NHWC", "HWIO", "NHWC")
        strides = (stride, stride)
        return lax.conv_general_dilated(
            x, params[name], strides, "SAME", None, None, layouts, groups
        )

    x = jax.nn.relu(conv(images, "first") + params["bias"])
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = jax.nn.relu(conv(conv(x, "depthwise", groups=x.shape[-1]), "last", stride=2))
    return x.mean((1, 2)) @ params["head"]


def training_step(model):
    def loss(params, x, labels):
        logits = jax.nn.log_softmax(model(params, x))
        return -jnp.take_along_axis(logits, labels[..., None], -1).mean()

    def step(params, x, labels):
        value, gradients = jax.value_and_grad(loss)(params, x, labels)
        return value, jax.tree.map(lambda p, g: p - 0.5 * g, params, gradients)

    return step
