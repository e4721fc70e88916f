"""Small models written on the builder, held to the interpreter's values."""

import numpy as np
from support.compiled import compile_verified

import tensmith
from conformance.tolerances import assert_close
from tensmith.compiler import interpreter, pipeline
from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.ir.passes import run_passes
from tensmith.compiler.ir.verifier import verify


def normal(*shape, dtype=np.float32):
    """Random numbers that depend only on the shape."""
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def weights(*shape):
    return tb.constant(normal(*shape) / np.float32(np.sqrt(max(1, np.prod(shape) / max(shape)))))


def build(model, *arrays, dims=None):
    """`dims` maps a size that occurs in the arrays' shapes to the name that makes it dynamic."""
    inputs = [
        tb.Input(f"x{n}", array.dtype, tuple((dims or {}).get(size, size) for size in array.shape))
        for n, array in enumerate(arrays)
    ]

    def body(*tensors):
        results = model(*tensors)
        results = results if isinstance(results, tuple | list) else [results]
        return [(f"y{n}", result) for n, result in enumerate(results)]

    module = ModuleOp()
    module.body.insert(tb.entry_point("main", inputs, body))
    return module


def assert_matches(actual, expected, tolerance=2e-5):
    actual = actual if isinstance(actual, tuple | list) else [actual]
    for a, b in zip(actual, expected, strict=True):
        assert a.shape == b.shape
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(a.view(b.dtype), b)
        else:
            assert_close(a, b, tolerance)


def check_model(model, *arrays, dims=None, target="cpu", tolerance=2e-5, also=()):
    """Compiles once, and runs on `arrays` and on each list of arrays in `also`."""
    module = build(model, *arrays, dims=dims)
    with tensmith.load(compile_verified(module, target), device=target.partition(":")[0]) as loaded:
        for inputs in (arrays, *also):
            assert_matches(loaded(*inputs), interpreter.run(module, "main", inputs), tolerance)


def run_until(module, last, **options):
    """A copy of the module, after the CPU pipeline's passes up to the one named `last`."""
    module, steps = module.clone(), pipeline.passes(**options)
    count = [step.name for step in steps].index(last) + 1
    run_passes(module, steps[:count], [lambda ir, _: verify(ir)])
    return module


def dispatches(model, *arrays, dims=None):
    """The model's dispatches, which must still mean what the model does."""
    module = build(model, *arrays, dims=dims)
    fused = run_until(module, "form-dispatches")
    assert_matches(*(interpreter.run(m, "main", arrays) for m in (fused, module)))
    return fused.find(tsm.DispatchOp)
