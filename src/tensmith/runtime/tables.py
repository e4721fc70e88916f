"""Turns a `Program` into the tables that the virtual machine reads, for loading and for export.

Each tuple here is a structure of `core/program.h` or `core/tensmith.h`, field for field.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import LoadError
from tensmith.formats.blobs import Blobs
from tensmith.formats.bytecode import Function, Module
from tensmith.formats.manifest import (
    MOST_ROWS,
    ROWS_INPUT,
    Dimension,
    Family,
    Manifest,
    RowLengths,
    Signature,
    StateSpec,
    TensorSpec,
)
from tensmith.formats.program import Program
from tensmith.runtime.code_tables import Code, uses_state
from tensmith.runtime.image import Field, Pointer, array_of, pack

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("int2", "int4", "uint2", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"),
    *("float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn", "float8_e4m3fnuz"),
    *("float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
)
"""NumPy's name for each `tsm_dtype`, from 1 on."""

_NONE = _DYNAMIC = -1
_MOST_AXES = 64
_IN_REGISTER, _DRAFTED, _IN_PLACE = range(3)
_DRAFTED_BYTES = 64 << 10  # of small tensors in all, which lie on the host and each call copies


class Tables(NamedTuple):
    image: bytes
    weights: tuple[str, ...]
    """The keys of their blobs, in the order in which the image numbers them."""
    executables: tuple[str, ...]
    """Their names in the family, likewise."""
    needed_later: frozenset[str]
    """Those of both that may be asked for once the initializers have run."""


def tables_of(program: Program, family: str = "cpu", pointer_bytes: int = 8) -> Tables:
    manifest = program.manifest
    [code_for_device] = [each for each in manifest.families if each.name == family]
    module = Module.from_bytes(program.blobs[code_for_device.host_program].tobytes())
    code, state, failures = Code(module), manifest.state, code_for_device.failures
    entries = [_entry(each, module, code_for_device, manifest) for each in manifest.functions]
    groups = _length_groups(manifest, module)
    counted = (module.initializers, entries, state, manifest.metadata, failures, module.globals)
    root: tuple[Field, ...] = (
        code.functions,
        array_of("I", module.initializers),
        Pointer([*map(_signature, manifest.functions)]),
        Pointer(entries),
        Pointer([*map(_state_spec, state)]),
        Pointer(_state_tensors(manifest, module, code_for_device)),
        Pointer(groups),
        Pointer([*manifest.metadata.items()]),
        Pointer(failures),
        *map(len, (*counted, groups)),
        manifest.rows.count if manifest.rows else 1,
        _random_global(state, module),
        any(spec.axis is not None for spec in state),
    )
    later = (each for n, each in enumerate(module.functions) if n not in module.initializers)
    named = frozenset(each for f in later for each in f.constants if isinstance(each, str))
    return Tables(pack(root, pointer_bytes), (*code.weights,), (*code.executables,), named)


def signature_image(inputs: Sequence[TensorSpec]) -> bytes:
    """The image of a program that takes `inputs`, and has no code."""
    blobs, signature = Blobs(), Signature("main", tuple(inputs), ())
    host_program = blobs.add(Module([Function(signature.name, 0, 0, (), ())]).to_bytes())
    manifest = Manifest((signature,), (Family("cpu", host_program, {}),))
    return tables_of(Program(manifest, blobs)).image


def dtype_number(dtype: np.dtype[Any]) -> int:
    """Its `tsm_dtype`, or 0 if it has none."""
    return DTYPES.index(dtype.name) + 1 if dtype.name in DTYPES else 0


def _spec(name: str, dtype: np.dtype[Any], shape: Sequence[Dimension]) -> Field:
    if not dtype_number(dtype):
        raise LoadError(f"{name!r} has the type {dtype.name}, which the runtime does not know")
    if len(shape) > _MOST_AXES:
        raise LoadError(f"{name!r} has {len(shape)} axes, and the most are {_MOST_AXES}")
    sizes = array_of("q", [size if isinstance(size, int) else _DYNAMIC for size in shape])
    axis_names = Pointer([None if isinstance(size, int) else size for size in shape])
    return name, dtype_number(dtype), len(shape), sizes, axis_names


def _signature(signature: Signature) -> Field:
    sides = signature.inputs, signature.outputs
    specs = (Pointer([_spec(each.name, each.coded.dtype, each.shape) for each in s]) for s in sides)
    return signature.name, *specs, *map(len, sides)


def _entry(signature: Signature, module: Module, family: Family, manifest: Manifest) -> Field:
    number = [function.name for function in module.functions].index(signature.name)
    first_axes: dict[str, tuple[int, int]] = {}
    agreements = [
        (*first_axes[size], place, axis)
        for place, spec in enumerate(signature.inputs)
        for axis, size in enumerate(spec.shape)
        if isinstance(size, str) and first_axes.setdefault(size, (place, axis)) != (place, axis)
    ]
    sides, appended = (signature.inputs, signature.outputs), family.appends.get(signature.name, ())
    names = [spec.name for spec in signature.inputs] if manifest.rows else []
    return (
        *(Pointer([_port(spec, first_axes) for spec in side]) for side in sides),
        Pointer(agreements),
        Pointer([spec.variable in appended for spec in manifest.state]),
        Pointer([signature.name in group.replaced_by for group in _row_lengths(manifest)]),
        len(agreements),
        names.index(ROWS_INPUT) if ROWS_INPUT in names else _NONE,
        number,
        *map(_register_count, sides),
        uses_state(module, module.functions[number]),
    )


def _port(spec: TensorSpec, first_axes: dict[str, tuple[int, int]]) -> Field:
    squeezes = [
        (
            Pointer([(*first_axes[name], size) for name, size in sizes]),
            Pointer([axis in axes for axis in range(len(spec.shape))]),
            len(sizes),
        )
        for sizes, axes in spec.squeezed
        if all(name in first_axes for name, _ in sizes)
    ]
    return Pointer(squeezes), len(squeezes), bool(spec.scalar)


def _register_count(specs: Iterable[TensorSpec]) -> int:
    return sum(1 + sum(not isinstance(size, int) for size in spec.shape) for spec in specs)


def _state_spec(spec: StateSpec) -> Field:
    shape = [None if axis == spec.axis else size for axis, size in enumerate(spec.shape)]
    return _spec(spec.name, spec.dtype, shape)


def _state_tensors(manifest: Manifest, module: Module, family: Family) -> list[Field]:
    state, numbers, groups = manifest.state, _global_numbers(module), _row_lengths(manifest)
    drafted = _smallest(state, {each for names in family.appends.values() for each in names})
    drafted |= {group.variable for group in groups}
    group_numbers = {group.longest: number for number, group in enumerate(groups)}
    # An encoder's keys have lengths too, but those of the cache beside them are what callers mean.
    measured = {group.longest for group in groups if group.is_appended}
    return [
        (
            array_of("q", spec.shape),
            _IN_REGISTER if spec.scalar else _DRAFTED if spec.variable in drafted else _IN_PLACE,
            numbers[spec.variable],
            _NONE if spec.axis is None else spec.axis,
            _NONE if spec.length is None else numbers[spec.length],
            group_numbers.get(spec.length or "", _NONE),
            manifest.rows is not None and not spec.is_random_counter,
            spec.length is not None and (spec.length in measured or not measured),
        )
        for spec in state
    ]


def _row_lengths(manifest: Manifest) -> Sequence[RowLengths]:
    return manifest.rows.lengths if manifest.rows else ()


def _length_groups(manifest: Manifest, module: Module) -> list[Field]:
    if manifest.rows and not 0 < manifest.rows.count <= MOST_ROWS:
        raise LoadError(f"its state has {manifest.rows.count} rows, and the most are {MOST_ROWS}")
    variables, numbers = [spec.variable for spec in manifest.state], _global_numbers(module)
    return [
        (variables.index(group.variable), numbers[group.variable], numbers[group.longest])
        for group in _row_lengths(manifest)
    ]


def _global_numbers(module: Module) -> dict[str, int]:
    return {each.name: number for number, each in enumerate(module.globals)}


def _smallest(state: Sequence[StateSpec], appended: set[str]) -> set[str]:
    """The tensors that a draft copies. There is no need to copy one that is appended to."""
    sizes = sorted(
        (math.prod(spec.shape) * spec.dtype.itemsize, spec.variable)
        for spec in state
        if not spec.scalar and spec.variable not in appended
    )
    totals = accumulate(size for size, _ in sizes)
    return {name for (_, name), total in zip(sizes, totals, strict=True) if total <= _DRAFTED_BYTES}


def _random_global(state: Sequence[StateSpec], module: Module) -> int:
    mutable = [number for number, each in enumerate(module.globals) if each.mutable]
    is_all = len(mutable) == 1 and any(spec.is_random_counter for spec in state)
    return mutable[0] if is_all else _NONE
