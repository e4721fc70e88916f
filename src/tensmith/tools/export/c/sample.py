"""The `main.c` of an export, which calls that model."""

from collections.abc import Iterator, Sequence
from math import prod

from tensmith.formats.manifest import Signature, TensorSpec
from tensmith.tools.export.text import commented, fill, literal

_FLOATS = {"float32": "float", "float64": "double"}
_C_TYPES = _FLOATS | {
    "bool": "uint8_t",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def main_c(name: str, functions: Sequence[Signature]) -> str:
    function = next((each for each in functions if each.name == "main"), functions[0])
    is_default = len(functions) == 1 or function.name == "main"
    return fill(
        "c",
        "main.c",
        name=name,
        function="NULL" if is_default else literal(function.name),
        inputs="".join(f"  {line}\n" for line in _inputs(function.inputs)),
        input_count=len(function.inputs),
        output_count=len(function.outputs),
        output_slots=max(1, len(function.outputs)),
        printers="\n".join(f"    {line}" for line in _printers(function.outputs)),
    )


def _inputs(specs: Sequence[TensorSpec]) -> Iterator[str]:
    """Each dynamic axis gets the size 1."""
    tensors = []
    for n, spec in enumerate(specs):
        shape = [size if isinstance(size, int) else 1 for size in spec.shape]
        # Where C lacks the type, integers hold its bits.
        bits = 8 * min(8, spec.dtype.itemsize)
        count = max(1, prod(shape)) * 8 * spec.dtype.itemsize // bits
        yield f"/* {commented(str(spec))} */"
        yield f"static {_C_TYPES.get(spec.dtype.name, f'uint{bits}_t')} data_{n}[{count}];"
        if shape:
            yield f"const int64_t shape_{n}[] = {{{', '.join(map(str, shape))}}};"
        sizes = f"shape_{n}" if shape else "NULL"
        tensors.append(f"    {{TSM_{spec.dtype.name.upper()}, {len(shape)}, {sizes}, data_{n}}},")
    if tensors:
        yield from ("const tsm_tensor inputs[] = {", *tensors, "};")
    else:
        yield "const tsm_tensor *inputs = NULL;"


def _printers(specs: Sequence[TensorSpec]) -> Iterator[str]:
    for dtype in dict.fromkeys(spec.dtype.name for spec in specs):
        if c_type := _C_TYPES.get(dtype):
            element = f"((const {c_type} *)tensor->data)[n]"
            widest = (
                '" %llu", (unsigned long long)' if dtype == "uint64" else '" %lld", (long long)'
            )
            prefix = '" %g", ' if dtype in _FLOATS else widest
            yield f"if (tensor->dtype == TSM_{dtype.upper()}) printf({prefix}{element});"
        else:
            yield f"/* C has no type for {dtype}. */"
