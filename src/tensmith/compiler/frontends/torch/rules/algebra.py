"""Linear algebra. A system that has no solution fails the run, as it does in PyTorch."""

import math

import numpy as np

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import (
    Tensor,
    dtypes,
    factorizations,
    matrix_transpose,
    sizes,
    solvers,
)
from tensmith.compiler.frontends.builder.reductions import require_all
from tensmith.compiler.frontends.torch.registry import rule

rule("linalg_det.default", "det")(solvers.det)
rule("_linalg_det.default")(lambda a: [solvers.det(a), None, None])


def _first(fails: Tensor) -> Tensor:
    """LAPACK's status: 0, or the position of the first failure counted from 1."""
    return tb.argmax(tb.pad(fails.astype(dtypes.int32), [(1, 0)]), -1)


def _together(a: Tensor, b: Tensor) -> list[Tensor]:
    batch = tb.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [tb.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)]


def _check(status: Tensor, cause: str) -> None:
    require_all(tb.equal(status, 0), f"the matrix is {cause}")


@rule("_linalg_slogdet.default")
def slogdet(a: Tensor) -> list[Tensor | None]:
    """The product of the pivots keeps its sign even where it overflows or underflows."""
    upper, _, product = solvers.eliminate(a, a[..., :0])
    size = tb.sum(tb.log(abs(tb.diagonal(upper))), -1)
    return [tb.where(tb.equal(size, -math.inf), 0, tb.copysign(1, product)), size, None, None]


@rule("linalg_cholesky_ex.default")
def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> list[Tensor]:
    factor = solvers.cholesky(matrix_transpose(a) if upper else a)
    status = _first(~(tb.diagonal(factor) > 0))
    if check_errors:
        _check(status, "not positive definite")
    return [matrix_transpose(factor) if upper else factor, status]


@rule("linalg_solve_triangular.default")
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if left:
        a, b = _together(a, b)
        return solvers.solve_triangular(a, b, not upper, unitriangular)
    a, b = _together(matrix_transpose(a), matrix_transpose(b))
    return matrix_transpose(solvers.solve_triangular(a, b, upper, unitriangular))


def _solved(a: Tensor, b: Tensor, check_errors: bool) -> list[Tensor]:
    upper, right, _ = solvers.eliminate(*_together(a, b))
    status = _first(tb.equal(tb.diagonal(upper), 0))
    if check_errors:
        _check(status, "singular")
    return [solvers.solve_triangular(upper, right, False, False), status]


@rule("linalg_inv_ex.default")
def inverse(a: Tensor, *, check_errors: bool = False) -> list[Tensor]:
    return _solved(a, solvers.identity(*solvers.sides_of(a), a.dtype), check_errors)


@rule("linalg_solve.default")
def solve(a: Tensor, b: Tensor, *, left: bool = True) -> Tensor:
    if not left:
        return matrix_transpose(_solved(matrix_transpose(a), matrix_transpose(b), True)[0])
    is_vector = b.rank == a.rank - 1 and all(map(sizes.known_equal, a.shape, b.shape))
    if is_vector or b.rank == 1:
        return _solved(a, b[..., None], True)[0][..., 0]
    return _solved(a, b, True)[0]


rule("linalg_inv.default", "inverse.default")(lambda a: inverse(a, check_errors=True)[0])
rule("linalg_cholesky.default")(lambda a, **given: cholesky(a, check_errors=True, **given)[0])
rule("geqrf.default")(factorizations.householder)
rule("linalg_householder_product.default")(factorizations.householder_product)


@rule("linalg_qr.default")
def qr(a: Tensor, mode: str) -> list[Tensor]:
    q, r = factorizations.qr(a, full=mode == "complete")
    return [tb.empty((0,), a.dtype) if mode == "r" else q, r]


@rule("_linalg_svd.default")
def svd(a: Tensor, full: bool, wants_vectors: bool, *, driver: object = None) -> list[Tensor]:
    values, *vectors = factorizations.svd(a, full, wants_vectors)
    u, vh = vectors or [tb.empty((0,), a.dtype)] * 2
    return [u, values, vh]


@rule("_linalg_eigh.default")
def eigh(a: Tensor, triangle: str, wants_vectors: bool) -> list[Tensor]:
    values, *vectors = factorizations.eigh(a, triangle.upper() == "L", wants_vectors)
    return [values, *(vectors or [tb.empty((0,), a.dtype)])]


@rule("linalg_pinv.atol_rtol_tensor")
def pseudoinverse(
    a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    """Without an `rtol`, rounding decides which singular values count, unless an `atol` does."""
    a = a.widened()
    if hermitian:
        values, u = factorizations.eigh(a, lower=True)
        vh = matrix_transpose(u)
    else:
        values, u, vh = factorizations.svd(a, full=False)
    least = tb.constant(0, a.dtype) if atol is None else atol.astype(a.dtype)
    rounding = tb.constant(np.finfo(a.dtype).eps) * sizes.maximum(*a.shape[-2:])
    share = tb.where(least > 0, 0, rounding) if rtol is None else rtol.astype(a.dtype)
    least = tb.maximum(least, share * tb.max(abs(values), -1))
    inverted = tb.where(abs(values) <= least[..., None], 0, 1 / values)
    return matrix_transpose((u * inverted[..., None, :]) @ vh)
