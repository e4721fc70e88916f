"""Fourier transforms, and the complex numbers that they give."""

from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.builder.fourier import fourier
from tensmith.compiler.frontends.tflite.registry import rule, shape_from
from tensmith.compiler.ir import expr

rule("REAL")(lambda z: z.real)
rule("IMAG")(lambda z: z.imag)
rule("COMPLEX_ABS")(Complex.magnitude)


@rule("RFFT2D")
def rfft_2d(x: Tensor, lengths: Tensor) -> list[Complex]:
    (height, width), lead = shape_from(lengths), x.shape[:-2]
    rows = fourier(x.reshape((-1, x.shape[-1], 1, 1)), width, inverse=False, onesided=True)
    y = rows.reshape((expr.product(lead), x.shape[-2], width // 2 + 1, 2))
    y = y[:, :1] if height == 1 else fourier(y, height, inverse=False, onesided=False)
    y = y.reshape((*lead, *y.shape[1:]))
    return [Complex.of_pairs(y)]
