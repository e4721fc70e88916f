"""Entry points: the functions that a compiled model offers, and their signatures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.dialects import func, tensor, tsm
from tensmith.compiler.frontends.builder import sizes
from tensmith.compiler.frontends.builder.dtypes import DType, element_type
from tensmith.compiler.frontends.builder.graph import Graph, emit, layer
from tensmith.compiler.frontends.builder.tensor import Tensor, constant
from tensmith.compiler.frontends.pinning import Pinned
from tensmith.compiler.ir import Attribute, Index, Location, types
from tensmith.errors import CompileError
from tensmith.formats import patterns

Dimension: TypeAlias = int | str | None
"""A fixed size, the name of a size that varies, or None for one that varies on its own."""
ShapeOverrides: TypeAlias = Mapping[str, Sequence[Dimension] | Pinned]
"""What `shapes=` and `values=` say, by the name of an input or by a pattern."""


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    dims: tuple[Dimension, ...] | None  # None where the source does not even give the rank
    value: NDArray[Any] | None = field(default=None, compare=False)
    """If it has one, it is a constant, and callers do not pass it."""


def entry_point(
    name: str, inputs: Sequence[Input], body: Callable[..., Sequence[tuple[str, Tensor]]]
) -> func.FuncOp:
    """Builds a function. `body` gets a tensor for each input, and returns the named outputs.

    It may be called twice.
    """
    graph = _build(name, inputs, body, {})
    if not graph.least:
        return graph.function
    graph.function.dispose()
    # Knowing from the start how small the sizes can be settles signs that a first pass could not.
    return _build(name, inputs, body, graph.least).function


def _build(
    name: str,
    inputs: Sequence[Input],
    body: Callable[..., Sequence[tuple[str, Tensor]]],
    least: Mapping[str, tuple[int, Location]],
) -> Graph:
    graph = Graph(name)
    named: dict[str, Index] = {}
    with graph.active():
        arguments = [_argument(graph, spec, named, least) for spec in inputs]
        outputs = body(*arguments)
        values = []
        for label, output in outputs:
            with layer(label):
                values.append(output.value)
        graph.builder.insert(func.ReturnOp(values))
    names = {size: label for label, size in named.items()}
    function = graph.function
    function.update_type()
    function.arg_attrs = tuple(
        _describe(spec.name, x, names)
        for spec, x in zip(inputs, arguments, strict=True)
        if spec.value is None
    )
    function.res_attrs = tuple(_describe(label, x, names) for label, x in outputs)
    return graph


def with_shapes(inputs: Sequence[Input], shapes: ShapeOverrides | None) -> list[Input]:
    """Applies `shapes=`. What it says of a named dimension holds wherever the name is used."""
    declared = {spec.name: spec for spec in inputs}
    values: dict[str, NDArray[Any]] = {}
    given: dict[str, tuple[Dimension, ...]] = {}
    renamed: dict[Dimension, Dimension] = {}
    for name, shape in patterns.expand(shapes or {}, declared).items():
        option = "values" if isinstance(shape, Pinned) else "shapes"
        if name not in declared:
            known = ", ".join(map(repr, declared)) or "none"
            raise CompileError(f"{option} names {name!r}, but the model's inputs are: {known}")
        if isinstance(shape, Pinned):
            values[name] = _value_of(declared[name], shape)
            shape = values[name].shape
        given[name] = _override(declared[name], shape, option)
        for old, new in zip(declared[name].dims or (), given[name], strict=False):
            if not isinstance(old, str) or new == old:
                continue
            earlier = renamed.setdefault(old, new)
            if isinstance(new, int) and isinstance(earlier, int) and earlier != new:
                raise CompileError(f"{option} makes the dimension {old!r} both {earlier} and {new}")

    def resolved(spec: Input) -> Input:
        dims = given.get(spec.name, spec.dims)
        if dims is None:
            return spec
        old = spec.dims or (None,) * len(dims)
        pairs = zip(old, dims, strict=True)
        dims = tuple(renamed.get(a, a) if a == b else b for a, b in pairs)
        return replace(spec, dims=dims, value=values.get(spec.name))

    return [resolved(spec) for spec in inputs]


def _value_of(spec: Input, pinned: Pinned) -> NDArray[Any]:
    """One number fills an input whose shape is fixed."""
    array = pinned.array(spec.name, spec.dtype)
    fixed = [size for size in spec.dims or () if isinstance(size, int)]
    return np.full(fixed, array) if not array.ndim and tuple(fixed) == spec.dims else array


def _override(spec: Input, shape: Sequence[Dimension], option: str) -> tuple[Dimension, ...]:
    name, declared = spec.name, spec.dims
    if isinstance(shape, str) or not isinstance(shape, Sequence):
        raise CompileError(f"shapes[{name!r}] must be a tuple of sizes and names, not {shape!r}")
    if declared is not None and len(declared) != len(shape):
        raise CompileError(
            f"input {name!r} has {len(declared)} dimensions, but {option} gives it {len(shape)}"
        )
    dims: list[Dimension] = []
    for axis, (old, new) in enumerate(zip(declared or [None] * len(shape), shape, strict=True)):
        if isinstance(new, Integral) and not isinstance(new, bool) and int(new) >= -1:
            new = None if new == -1 else int(new)
        elif not isinstance(new, str | None):
            raise CompileError(f"shapes[{name!r}] holds {new!r}, which is no size and no name")
        if isinstance(old, int) and isinstance(new, int) and old != new:
            raise CompileError(
                f"input {name!r} has size {old} on axis {axis}, but {option} gives it {new}"
            )
        dims.append(old if new in (None, "") else new)
    return tuple(dims)


def _argument(
    graph: Graph, spec: Input, named: dict[str, Index], least: Mapping[str, tuple[int, Location]]
) -> Tensor:
    if spec.value is not None:
        return constant(spec.value)
    if spec.dims is None:
        raise CompileError(f"input {spec.name!r} has no shape; give it one with shapes= or --shape")
    try:
        element = element_type(spec.dtype)
    except CompileError as error:
        raise CompileError(f"input {spec.name!r}: {error}") from None
    value = graph.function.body.add_argument(types.tensor_type(spec.dims, element))

    def size(axis: int, dim: Dimension) -> Index:
        if isinstance(dim, int):
            return dim
        if dim in named:
            return named[dim]
        name = f"{spec.name!r}.shape[{axis}]" if dim is None else repr(dim)
        measured = emit(tensor.DimOp(value, graph.index(axis)))
        symbol = graph.symbol(measured, name=name, from_data=False)
        graph.facts["origin", name] = f"axis {axis} of input {spec.name!r}"
        if name in least:
            low, needed_by = least[name]
            message = "the size {} must be at least {}, for the layer {}, but is {}"
            sizes.require(sizes.is_less(low - 1, symbol), message, name, low, needed_by, symbol)
            symbol = graph.symbol(measured, low, name=name, from_data=False)
        return symbol if dim is None else named.setdefault(dim, symbol)

    with layer(spec.name):
        return Tensor(value, [size(axis, dim) for axis, dim in enumerate(spec.dims)], spec.dtype)


def _describe(name: str, x: Tensor, names: Mapping[Index, str]) -> dict[str, Attribute]:
    attributes = {tsm.NAME: name, tsm.DIMS: tuple(names.get(size, "") for size in x.shape)}
    return attributes | ({tsm.DTYPE: x.dtype.name} if x.dtype.kind == "u" else {})
