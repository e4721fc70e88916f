"""Exports a JAX function as plain StableHLO."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.export import DisabledSafetyCheck, Exported
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, jaxprs_in_params
from jax.interpreters.mlir import aval_to_ir_type
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from numpy.typing import NDArray

# For a platform that it does not know, JAX emits plain StableHLO, and no calls of LAPACK.
_PLATFORM = "tensmith"
# These have rules of their own. JAX would spell `svd` out as an iteration that is meant for TPUs.
_CALLED = jax.lax.linalg.eigh_p, jax.lax.linalg.svd_p
MOST_PRINTED_ELEMENTS = 1024


def export(function: Callable[..., Any], specs: Any) -> tuple[Exported, list[NDArray[Any]]]:
    """The large arrays that the function closes over become a first argument, uncopied."""
    # JAX hashes what it jits, which a model that is a pytree of arrays does not allow.
    jitted = function if isinstance(function, jax.stages.Wrapped) else jax.jit(partial(function))
    traced = jitted.trace(*specs)
    closed, outputs = traced.jaxpr, jax.tree.structure(traced.out_info)
    avals = [variable.aval for variable in closed.jaxpr.constvars]
    large = [n for n, x in enumerate(avals) if x.size > MOST_PRINTED_ELEMENTS and not is_key(x)]
    weights = [np.asarray(closed.consts[n], avals[n].dtype) for n in large]

    def opened(given: list[Any], *arguments: Any) -> Any:
        constants = dict(enumerate(closed.consts)) | dict(zip(large, given, strict=True))
        call = jaxpr_as_fun(ClosedJaxpr(closed.jaxpr, list(constants.values())))
        return outputs.unflatten(call(*jax.tree.leaves(arguments)))

    opened.__name__ = traced.fun_name
    whole, arguments = jax.jit(opened, keep_unused=True), (_specs_of(weights), *specs)
    try:
        return _export(whole)(*arguments), weights
    except (NotImplementedError, ValueError):
        # JAX stops at the first primitive without StableHLO. As calls, all are refused together.
        lacking = _lacking(closed.jaxpr)
        return _export(whole, lacking)(*arguments), weights


def is_key(aval: Any) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def _specs_of(arrays: Any) -> list[Any]:
    return [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]


def _export(jitted: Any, lacking: Sequence[Any] = ()) -> Any:
    called = [*_CALLED, *lacking]
    return jax.export.export(
        jitted,
        platforms=[_PLATFORM],
        disabled_checks=[DisabledSafetyCheck.custom_call(p.name) for p in called],
        _override_lowering_rules=tuple((p, partial(_call, p.name)) for p in called),
    )


def _call(name: str, context: Any, *operands: Any, **parameters: Any) -> Any:
    """A primitive as a custom call of its name, whose attributes are its flags."""
    results = [aval_to_ir_type(context.module_context, aval) for aval in context.avals_out]
    op = stablehlo.CustomCallOp(results, operands, name, has_side_effect=True)
    for key, value in parameters.items():
        if isinstance(value, bool):
            op.attributes[key] = ir.BoolAttr.get(value)
    return op.results


def _lacking(jaxpr: Any) -> list[Any]:
    examples = {equation.primitive: equation for equation in _plain_equations(jaxpr)}
    return [primitive for primitive, equation in examples.items() if not _lowers(equation)]


def _plain_equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        bodies = list(jaxprs_in_params(equation.params))
        if not bodies:
            yield equation
        for body in bodies:
            yield from _plain_equations(body)


def _lowers(equation: Any) -> bool:
    alone = jax.jit(partial(equation.primitive.bind, **equation.params))
    try:
        _export(alone)(*_specs_of(operand.aval for operand in equation.invars))
    except Exception as error:  # Out of its context, an equation may also fail in other ways.
        return _PLATFORM not in str(error)
    return True
