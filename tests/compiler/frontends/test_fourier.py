"""Long transforms against NumPy in f64, and how their work grows."""

import numpy as np
import pytest
from support.decoders import counters
from support.devices import DEVICES, require_device
from support.gpu import variants
from support.models import build, normal

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.frontends.builder.fourier import fourier
from tensmith.compiler.pipeline import compile_module
from tensmith.formats.spirv_module import read_requirements


def as_complex(x):
    return x[..., 0].astype(np.float64) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def assert_accurate(actual, expected):
    typical = np.sqrt(np.mean(np.abs(expected) ** 2))
    np.testing.assert_allclose(as_complex(actual), expected, rtol=0, atol=4e-6 * typical)


@pytest.mark.parametrize("device", DEVICES)
def test_an_open_length_takes_linear_memory_and_few_passes(device):
    module = build(lambda x: fourier(x, x.shape[1], False, True), normal(2, 9, 1, 1), dims={9: "n"})
    program = compile_module(module, targets=device)
    require_device(device)
    if device == "vulkan":
        kernels = [kernel for variant in variants(program).values() for kernel in variant]
        assert not any("shaderFloat64" in read_requirements(k).features for k in kernels)
    with tensmith.load(program, device) as model:
        for length in (1, 30, 513, 1024, 16_001):
            x, before = normal(2, length, 1, 1), counters(model)
            assert_accurate(model(x), np.fft.rfft(as_complex(x), axis=1))
        after = counters(model)
    assert after.bytes_allocated - before.bytes_allocated < 100 * x.nbytes
    assert after.dispatches_run - before.dispatches_run < 100


@pytest.mark.parametrize(
    ("given", "length", "inverse", "onesided", "reference"),
    [
        ((3, 521, 2, 2), 521, False, False, np.fft.fft),
        ((1, 700, 1, 2), 2 * 1031, True, False, np.fft.ifft),
        ((1, 5004, 1, 2), 10_007, True, True, np.fft.irfft),
        ((1, 900, 2, 1), 641, False, True, lambda x, n, axis: np.fft.rfft(x.real, n, axis)),
    ],
)
def test_lengths_with_a_large_prime_factor(given, length, inverse, onesided, reference):
    x = normal(*given)
    module = build(lambda x: fourier(x, length, inverse, onesided), x)
    assert not any(
        value.shaped.size > 1000 * length
        for op in module.body.first.body
        for value in op.results
        if hasattr(value.type, "shape")
    )
    [y] = interpreter.run(module, "main", [x])
    assert_accurate(y, reference(as_complex(x), length, axis=1))
