"""A model's own part of its TypeScript declarations. Its names may be any text."""

import json
from collections.abc import Iterator, Sequence

from tensmith.formats.manifest import Signature, TensorSpec, describe_tensor
from tensmith.tools.export.text import commented


def of(functions: Sequence[Signature]) -> dict[str, str]:
    names = [function.name for function in functions]
    main = names[0] if len(names) == 1 else "main"
    return {
        "functions": "\n".join(line for function in functions for line in _function(function)),
        "main": f" & Functions[{json.dumps(main)}]" if main in names else "",
    }


def _function(function: Signature) -> Iterator[str]:
    yield f"  {json.dumps(function.name)}: tensmith.EntryPoint<"
    yield from _tensors(function.inputs, "Input", ",")
    yield from _tensors(function.outputs, "Tensor", "")
    yield "  >;"


def _tensors(specs: Sequence[TensorSpec], kind: str, end: str) -> Iterator[str]:
    yield "    {"
    for spec in {spec.name: spec for spec in specs}.values():
        yield f"      /** {commented(describe_tensor(spec.dtype, spec.shape))} */"
        yield f'      {json.dumps(spec.name)}: tensmith.{kind}<"{spec.dtype.name}">;'
    yield f"    }}{end}"
