"""Shorter formulas for the f32 ops that are marked `rough`. They are good to four digits."""

from math import log

from tensmith.compiler.codegen.emit.math import coefficients
from tensmith.compiler.codegen.emit.math.exponential import in_range
from tensmith.compiler.codegen.emit.math.floats import clamp, fma, nearest_integer, polynomial
from tensmith.compiler.codegen.emit.math.ops import ScaleOp
from tensmith.compiler.codegen.emit.math.tables import formulas
from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar

_LN2 = log(2)


def _exp(x: Scalar) -> Scalar:
    x = in_range(x, _LN2)
    n = nearest_integer(x, 1 / _LN2)
    return polynomial(fma(n, -_LN2, x), (1, 1, *coefficients.EXPM1[16])).apply(ScaleOp, n)


def _erf(x: Scalar) -> Scalar:
    """Past the range that it was fitted to, the polynomial only rises."""
    return clamp(x * polynomial(x * x, coefficients.ODD_ERF[16]), -1, 1)


EXPANSIONS = formulas({math.ExpOp: _exp, math.ErfOp: _erf})
